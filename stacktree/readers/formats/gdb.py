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
_FILE = re.compile(r"(?:^|\) )(?:from (\S+\.so[.\d]*)|at (\S+):(\d{1,9}))$")
_ARGUMENTS = re.compile(r" \((?:\w+=.*|\)(?: (?:from|at) .*)?$)")  # and the place after them
_PAGER = re.compile(r"-{2,3}Type <(?:return|RET)>.*?(?:quit---|paging--)c?")


def parse(line: str) -> Token | None:
    if pager := _PAGER.match(line):
        return parse(line[pager.end() :][:1000].replace("Type <", "")) or Mark("filler")
    if found := _THREAD.fullmatch(line):
        return ThreadStart("debugger", found[1], found[2] or found[3] or "", main_is_last=True)
    if found := _PYTHON.match(line):
        return Frames("debugger", (Frame(found[3] or found[5], found[1] or found[4], int(found[2] or 0)),))
    place = _FILE.search(line) if "from " in line or "at " in line else None
    file = (place[1] or place[2]) if place else ""
    number = int(place[3] or 0) if place else 0
    if found := _FRAME.fullmatch(line):
        symbol = _ARGUMENTS.sub("", found[2] or found[3])
        return Frames("debugger", (native_frame(symbol, file, number),), first=found[1] == "0")
    return FrameFile(file, number) if place else None
