"""The agent as a command line, so that nothing need be installed on a node."""

from __future__ import annotations

import base64
import json
import os
import shutil
import sys
import sysconfig
import zlib
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path

import stacktree.agent

# Serves the agent's modules from the first argument, and passes it the second.
_LOADER = f"""{stacktree.agent.MARK}
import binascii, importlib.machinery, json, sys, zlib
modules = json.loads(zlib.decompress(binascii.a2b_base64(sys.argv[1])))
class Bundle:
    def find_spec(self, name, *_):
        return importlib.machinery.ModuleSpec(name, self, is_package=True) if name in modules else None
    def create_module(self, spec):
        return None
    def exec_module(self, module):
        exec(compile(modules[module.__name__], module.__name__, "exec"), vars(module))
sys.meta_path.insert(0, Bundle())
from stacktree.agent.main import main
main(sys.argv[2])
"""

# The node's own Python comes first, since a shared file system may be what hangs. Last come those of the user's jobs.
_FIND_PYTHON = f"""{stacktree.agent.MARK}
ours=$1; shift
try() {{
    python=$1; shift
    "$python" -ISc 'import sys, zlib; sys.exit(sys.version_info < (3, 9))' </dev/null >/dev/null 2>&1 &&
        exec "$python" -ISc "$@"
}}
for python in /usr/bin/python3 python3 "$ours"; do try "$python" "$@"; done
for python in $(find /proc/[0-9]*/exe -user "$(id -u)" -lname '*/python*' -printf '%l\\n' 2>/dev/null | sort -u); do
    try "$python" "$@"
done
echo "<!${{SLURMD_NODENAME:-}}!it has no Python 3.9 or newer on PATH>"
"""


def agent_arguments(orders: Mapping[str, object]) -> list[str]:
    """What follows `python -c`."""
    return [_LOADER, _packed_modules(), json.dumps(orders)]


def with_python(python: str, agent: Sequence[str]) -> list[str]:
    return [python, "-ISc", *agent]


def with_any_python(agent: Sequence[str]) -> list[str]:
    return ["/bin/sh", "-c", _FIND_PYTHON, "stacktree", sys.executable, *agent]


@cache
def _packed_modules() -> str:
    modules = {"stacktree": ""}
    folder = Path(stacktree.agent.__file__).parent
    for path in sorted(folder.rglob("*.py")):
        name = ".".join(("stacktree.agent", *path.relative_to(folder).with_suffix("").parts))
        modules[name.removesuffix(".__init__")] = path.read_text(encoding="utf-8")
    return base64.b64encode(zlib.compress(json.dumps(modules).encode())).decode()


@cache
def py_spy_path() -> str:
    """The py-spy that was installed with us, even if our environment is not activated."""
    folders = [Path(sys.executable).parent, sysconfig.get_path("scripts", "posix_user"), *os.get_exec_path()]
    found = shutil.which("py-spy", path=os.pathsep.join(map(str, folders)))
    return os.path.abspath(found) if found else ""


@cache
def packed_py_spy() -> bytes:
    return zlib.compress(Path(py_spy_path()).read_bytes(), 1)
