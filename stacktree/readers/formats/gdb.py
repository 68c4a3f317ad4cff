"""Backtraces of gdb and cuda-gdb, with the frames of the older `py-bt`."""

from __future__ import annotations

import re

from stacktree.model.stacks import Frame
from stacktree.readers.formats.native import native_frame
from stacktree.readers.formats.tokens import FrameFile, Frames, Mark, ThreadStart, Token

_THREAD = re.compile(
    r'Thread [\d.]+ \((?:Thread 0x[0-9a-f]+ \()?(?:LWP|process) (\d{1,9})\)?(?: "([^"]*)")?\)(?: "([^"]*)")?:'
)
_FRAME = re.compile(r"#(\d{1,9}) +(?:0x[0-9a-f]+ in (.+)|(\S.*? \((?:\)|\w+=).*))")
_PYTHON = re.compile(r"#\d+ +(?:Frame 0x[0-9a-f]+, for file (\S+), line (\d{1,9}), in (\S+)|file '(\S+)', in '(\S+)')")
_FILE = re.compile(r"(?:^|\) )(?:from (?P<library>\S+\.so[.\d]*)|at (?P<source>\S+):(?P<line>\d{1,9}))$")
_ARGUMENTS = re.compile(r" \((?:\w+=.*|\)(?: (?:from|at) .*)?$)")  # and the place after them
_PAGER = re.compile(r"-{2,3}Type <(?:return|RET)>.*?(?:quit---|paging--)c?")


def parse(line: str) -> Token | None:
    if pager := _PAGER.match(line):
        return _after_pager(line[pager.end() :])
    if found := _THREAD.fullmatch(line):
        thread_id, name_inside, name_after = found.groups("")
        return ThreadStart("debugger", thread_id, name_inside or name_after, main_is_last=True)
    if found := _PYTHON.match(line):
        return Frames("debugger", (_python_frame(found),))
    file, number = "", 0
    may_name_file = "from " in line or "at " in line  # quicker than the search
    place = _FILE.search(line) if may_name_file else None
    if place:
        file = place["library"] or place["source"]
        number = int(place["line"] or 0)
    if found := _FRAME.fullmatch(line):
        depth, after_address, without_address = found.groups()
        symbol = _ARGUMENTS.sub("", after_address or without_address)
        return Frames("debugger", (native_frame(symbol, file, number),), first=depth == "0")
    return FrameFile(file, number) if place else None


def _after_pager(rest: str) -> Token:
    """Return the token for what gdb printed after its prompt. Further prompts are spoilt, to bound the recursion."""
    return parse(rest[:1000].replace("Type <", "")) or Mark("filler")


def _python_frame(found: re.Match[str]) -> Frame:
    file, line, function, file_without_line, function_without_line = found.groups()
    if line:
        return Frame(function, file, int(line))
    return Frame(function_without_line, file_without_line, 0)
