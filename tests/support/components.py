"""What a test needs of the machine."""

import importlib.util
import os
import shutil

import pytest

from tests.support.commands import BIN


def require(component, available=None):
    """Skip the test without the component, or fail it in CI.

    A component is `root`, a program or a Python module. For anything else, say whether it is `available`.
    Returns the program's path if it is one.
    """
    program = shutil.which(component, path=os.pathsep.join([str(BIN), *os.get_exec_path(), "/usr/sbin", "/sbin"]))
    if available is None:
        available = os.geteuid() == 0 if component == "root" else program or _is_module(component)
    if not available:
        give_up = pytest.fail if os.environ.get("CI", "").lower() in ("true", "1") else pytest.skip
        give_up(f"This test needs {component}.")
    return program


def _is_module(name):
    return name.isidentifier() and importlib.util.find_spec(name) is not None
