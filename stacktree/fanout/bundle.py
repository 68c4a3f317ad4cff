"""The agent, packed to travel, so that nothing need be installed on a node.

It goes on standard input, behind a short command: Slurm's accounting and Kubernetes' audit log keep every command
line, and proxies limit its length. Only where no input arrives does it go in the arguments.
"""

from __future__ import annotations

import ast
import base64
import io
import json
import os
import shlex
import shutil
import sys
import sysconfig
import tokenize
import zlib
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

import stacktree.agent

# What the short command prints before there is an agent to speak. output.py reads it.
STARTED = "started on"
NO_INPUT = "no input"

# A packed agent is two zlib streams: its modules with this loader, and its orders.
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
main(zlib.decompress(stream.unused_data).decode())
"""
_RUN_FROM_INPUT = (
    "import os,sys,zlib; stream=zlib.decompressobj(); size=int(sys.argv[2]); "
    "data=sys.stdin.buffer.read(size) if sys.stdin and not os.isatty(0) else bytes(); "
    f'exec(stream.decompress(data)) if len(data)==size else print("<{NO_INPUT}>")'
)
_RUN_FROM_ARGUMENTS = (
    "import binascii,sys,zlib; stream=zlib.decompressobj(); "
    'exec(stream.decompress(binascii.a2b_base64("".join(sys.argv[2:]))))'
)
_CODE_TOKENS = (tokenize.NAME, tokenize.NUMBER, tokenize.STRING, tokenize.OP)
_MAX_WORD = 4000  # csh takes no longer one. A multiple of 4, so that no word begins with `=`, which zsh expands

# The node's own Python comes first, since a shared file system may be what hangs. Last come those of the user's jobs.
# It is one line without `!`, since a login shell such as tcsh may have to pass it on.
_FIND_PYTHON = (
    f'echo "<{STARTED} ${{SLURMD_NODENAME:-}}>"; '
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


class Agent(NamedTuple):
    arguments: list[str]  # what follows `python -c`
    stdin: bytes


def on_stdin(orders: Mapping[str, object]) -> Agent:
    packed = _packed(orders, stripped=False)
    return Agent([_RUN_FROM_INPUT, stacktree.agent.MARK, str(len(packed))], packed)


def in_arguments(orders: Mapping[str, object]) -> Agent:
    """Return the agent as arguments alone. A shell gets them as one argument, which Linux limits to 128 KiB."""
    text = base64.b64encode(_packed(orders, stripped=True)).decode()
    words = [text[start : start + _MAX_WORD] for start in range(0, len(text), _MAX_WORD)]
    return Agent([_RUN_FROM_ARGUMENTS, stacktree.agent.MARK, *words], b"")


def with_python(python: str, arguments: Sequence[str]) -> list[str]:
    return [python, "-ISc", *arguments]


def with_any_python(arguments: Sequence[str]) -> list[str]:
    return ["/bin/sh", "-c", _FIND_PYTHON, "stacktree", sys.executable, *arguments]


def through_any_shell(arguments: Sequence[str]) -> list[str]:
    """Return a command that works both as it is, as `kubectl exec` runs it, and joined for a shell, as ssh does."""
    return ["/bin/sh", "-c", f": ; exec {shlex.join(with_any_python(arguments))}"]


def _packed(orders: Mapping[str, object], stripped: bool) -> bytes:
    """Return the agent's modules and its orders. The orders are packed too, so that no shell sees the user's text."""
    return _packed_modules(bool(orders.get("deep")), stripped) + zlib.compress(json.dumps(orders).encode())


@cache
def _packed_modules(deep: bool, stripped: bool) -> bytes:
    modules = {"stacktree": ""}
    folder = Path(stacktree.agent.__file__).parent
    for path in sorted(folder.rglob("*.py")):
        if path.parent.name == "deep" and not deep:
            continue
        name = ".".join(("stacktree.agent", *path.relative_to(folder).with_suffix("").parts))
        source = path.read_text(encoding="utf-8")
        modules[name.removesuffix(".__init__")] = _narrowly_indented(_without_prose(source)) if stripped else source
    return zlib.compress(f"modules = {modules!r}{_LOADER}".encode())


def _without_prose(source: str) -> str:
    """Return the source without comments and docstrings. `ast.unparse` could write syntax too new for a node."""
    lines = source.split("\n")
    for token in tokenize.generate_tokens(io.StringIO(source).readline):
        if token.type == tokenize.COMMENT:
            row, column = token.start
            lines[row - 1] = lines[row - 1][:column].rstrip()
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Expr) and _is_string(node.value):
            for index in range(node.lineno - 1, node.end_lineno or 0):
                lines[index] = ""
            lines[node.lineno - 1] = " " * node.col_offset + '""'
    return "\n".join(lines)


def _narrowly_indented(source: str) -> str:
    """Return the source with one space for each level of indentation. The text of long strings stays as it is."""
    lines = source.split("\n")
    for token in tokenize.generate_tokens(io.StringIO(source).readline):
        row, column = token.start
        starts_its_line = token.line[:column].isspace()
        if starts_its_line and token.type in _CODE_TOKENS:
            lines[row - 1] = " " * (column // 4) + lines[row - 1][column:]
    return "\n".join(lines)


def _is_string(node: ast.expr) -> bool:
    return isinstance(node, ast.Constant) and isinstance(node.value, str)


@cache
def py_spy_path() -> str:
    """Return the py-spy that was installed with us, even if our environment is not activated."""
    folders = [Path(sys.executable).parent, sysconfig.get_path("scripts", "posix_user"), *os.get_exec_path()]
    found = shutil.which("py-spy", path=os.pathsep.join(map(str, folders)))
    return os.path.abspath(found) if found else ""


@cache
def packed_py_spy() -> bytes:
    return zlib.compress(Path(py_spy_path()).read_bytes(), 1)
