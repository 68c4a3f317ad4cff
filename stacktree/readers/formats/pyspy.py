"""The text of `py-spy dump`, and of `ray stack`."""

from __future__ import annotations

import re
from functools import lru_cache

from stacktree.model.stacks import Frame
from stacktree.readers.formats.native import native_frame
from stacktree.readers.formats.tokens import DumpStart, Frames, Mark, Parent, ThreadStart, Token

_PROCESS = re.compile(r"(Parent )?Process (\d{1,9}): (.*)")
_THREAD = re.compile(r'Thread (\d{1,20}|0x[0-9A-Fa-f]{1,16}) \((active|idle)(\+gil)?\)(?:: "(.*)")?')
_RAY_PROCESS = re.compile(r"Stack dump for \S+ +(\d{1,9}) ")
_PYTHON = re.compile(r"([^\s(]+) \(((?:[^()]|\([^()]*\))*\.pyw?|<[^<>]*>|[^\s()]*ipy[^\s()]*)(?::(\d{1,9}))?\)")
_NATIVE_FILE = re.compile(
    r"([^\s():]+\.(?:so[.\d]*|dylib|pyx|pxi|c|cc|cpp|cxx|cu|h|hpp|rs|S)|python[\d.]*t?)(?::(\d{1,9}))?\)"
)


def parse(line: str) -> Token | None:
    if found := _THREAD.fullmatch(line):
        return ThreadStart("py-spy", found[1], found[4] or "", "R" if found[2] == "active" else "S", bool(found[3]))
    if found := _PROCESS.match(line):
        return Parent(int(found[2])) if found[1] else DumpStart(int(found[2]), program_of(found[3]))
    if line.endswith(")"):
        return _frame(line)
    if found := _RAY_PROCESS.match(line):
        return DumpStart(int(found[1]))
    return None


def _frame(line: str) -> Token | None:
    if line.startswith("Python v"):
        return Mark("filler")
    if found := _PYTHON.fullmatch(line):
        return Frames("py-spy", (Frame(found[1], found[2], int(found[3] or 0)),))
    symbol, _, file = line.rpartition(" (")
    if symbol and not symbol.startswith(("#", "(C)", "frame #")) and (found := _NATIVE_FILE.fullmatch(file)):
        return Frames("py-spy", (native_frame(symbol, found[1], int(found[2] or 0)),))
    return None


@lru_cache(maxsize=64)
def program_of(command: str) -> str:
    """The program and its script. Arguments can hold secrets."""
    program, *arguments = command.split(maxsplit=8)[:8] or [""]
    script = next((word for word in arguments if word.endswith(".py") and not word.startswith("-")), "")
    return f"{program.rpartition('/')[2]} {script.rpartition('/')[2]}".strip()[:100]
