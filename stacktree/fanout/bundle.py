"""The agent as a command line, so that nothing need be installed on a node."""

from __future__ import annotations

import base64
import json
import os
import shlex
import shutil
import sys
import sysconfig
import zlib
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path

import stacktree.agent

# Follows a line that defines `modules`.
_LOADER = """
import importlib.machinery
class Bundle:
    def find_spec(self, name, *_):
        return importlib.machinery.ModuleSpec(name, self, is_package=True) if name in modules else None
    def create_module(self, spec):
        return None
    def exec_module(self, module):
        exec(compile(modules[module.__name__], module.__name__, "exec"), vars(module))
sys.meta_path.insert(0, Bundle())
from stacktree.agent.main import main
main(unpack(1).decode())
"""
_UNPACK = (
    "import binascii,sys,zlib; "
    'unpack=lambda n:zlib.decompress(binascii.a2b_base64("".join(sys.argv[2:]).split(",")[n])); exec(unpack(0))'
)
_MAX_WORD = 4000  # csh takes no longer one. A multiple of 4, so that no word begins with `=`, which zsh expands

# The node's own Python comes first, since a shared file system may be what hangs. Last come those of the user's jobs.
# It is one line without `!`, since a login shell such as tcsh may have to pass it on.
_FIND_PYTHON = (
    "ours=$1; shift; "
    'try() { python=$1; shift; "$python" -ISc "import sys,zlib; sys.exit(sys.version_info<(3,9))" '
    '</dev/null >/dev/null 2>&1 && exec "$python" -ISc "$@"; }; '
    'for python in /usr/bin/python3 python3 "$ours"; do try "$python" "$@"; done; '
    "for python in /proc/[0-9]*/exe; do "
    '[ -O "${python%/exe}" ] && python=$(readlink "$python") && '
    'case ${python##*/} in python*) try "$python" "$@";; esac; '
    "done 2>/dev/null; "
    'echo "<?${SLURMD_NODENAME:-}?it has no Python 3.9 or newer on PATH>"'
)


def agent_arguments(orders: Mapping[str, object]) -> list[str]:
    """What follows `python -c`. The orders are packed too, so that no shell can see the user's text."""
    modules = _packed_modules(deep=bool(orders.get("deep")))
    return [_UNPACK, stacktree.agent.MARK, *modules, ",", *_packed(json.dumps(orders))]


def with_python(python: str, agent: Sequence[str]) -> list[str]:
    return [python, "-ISc", *agent]


def with_any_python(agent: Sequence[str]) -> list[str]:
    return ["/bin/sh", "-c", _FIND_PYTHON, "stacktree", sys.executable, *agent]


def through_any_shell(agent: Sequence[str]) -> list[str]:
    """Does the same whether it is run as it is, as by `kubectl exec`, or joined and given to a shell, as by ssh."""
    return ["/bin/sh", "-c", f": ; exec {shlex.join(with_any_python(agent))}"]


def _packed(text: str) -> list[str]:
    packed = base64.b64encode(zlib.compress(text.encode())).decode()
    return [packed[start : start + _MAX_WORD] for start in range(0, len(packed), _MAX_WORD)]


@cache
def _packed_modules(deep: bool) -> list[str]:
    modules = {"stacktree": ""}
    folder = Path(stacktree.agent.__file__).parent
    for path in sorted(folder.rglob("*.py")):
        if path.parent.name == "deep" and not deep:
            continue
        name = ".".join(("stacktree.agent", *path.relative_to(folder).with_suffix("").parts))
        modules[name.removesuffix(".__init__")] = path.read_text(encoding="utf-8")
    return _packed(f"modules = {modules!r}{_LOADER}")


@cache
def py_spy_path() -> str:
    """The py-spy that was installed with us, even if our environment is not activated."""
    folders = [Path(sys.executable).parent, sysconfig.get_path("scripts", "posix_user"), *os.get_exec_path()]
    found = shutil.which("py-spy", path=os.pathsep.join(map(str, folders)))
    return os.path.abspath(found) if found else ""


@cache
def packed_py_spy() -> bytes:
    return zlib.compress(Path(py_spy_path()).read_bytes(), 1)
