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
_FRAMES_OF_OTHER_TOOLS = ("#", "(C)", "frame #")
_MAX_WORDS = 8  # of a command, in which its script is looked for


def parse(line: str) -> Token | None:
    if found := _THREAD.fullmatch(line):
        thread_id, activity, gil, name = found.groups("")
        state = "R" if activity == "active" else "S"
        return ThreadStart("py-spy", thread_id, name, state, holds_gil=bool(gil))
    if found := _PROCESS.match(line):
        is_parent, pid, command = found.groups()
        return Parent(int(pid)) if is_parent else DumpStart(int(pid), program_of(command))
    if line.endswith(")"):
        return _frame(line)
    if found := _RAY_PROCESS.match(line):
        return DumpStart(int(found[1]))
    return None


def _frame(line: str) -> Token | None:
    if line.startswith("Python v"):
        return Mark("filler")
    if found := _PYTHON.fullmatch(line):
        function, file, number = found.groups("0")
        return Frames("py-spy", (Frame(function, file, int(number)),))
    symbol, _, place = line.rpartition(" (")
    if not symbol or symbol.startswith(_FRAMES_OF_OTHER_TOOLS):
        return None
    if found := _NATIVE_FILE.fullmatch(place):
        file, number = found.groups("0")
        return Frames("py-spy", (native_frame(symbol, file, int(number)),))
    return None


@lru_cache(maxsize=64)
def program_of(command: str) -> str:
    """Return the names of the program and its script. The other arguments can hold secrets."""
    words = command.split(maxsplit=_MAX_WORDS)[:_MAX_WORDS]
    scripts = [word for word in words[1:] if _is_script(word)]
    names = [path.rpartition("/")[2] for path in words[:1] + scripts[:1]]
    return " ".join(names).strip()[:100]


def _is_script(word: str) -> bool:
    return word.endswith(".py") and not word.startswith("-")
