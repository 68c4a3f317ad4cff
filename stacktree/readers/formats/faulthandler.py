"""What Python's `faulthandler` prints."""

from __future__ import annotations

import re

from stacktree.model.stacks import Frame, Thread
from stacktree.readers.dumps import RawThread, sample_of
from stacktree.readers.formats.tokens import DumpStart, Frames, Mark, ThreadStart, Token

MAX_DEPTH = 100  # it leaves out the frames beyond these
_THREAD = re.compile(
    r"(?:(?:Current t|T)hread (0x[0-9a-f]{1,16})|Stack)(?: \[([^\n]{0,40})\])? \(most recent call first\):"
)
_FRAME = re.compile(r'File "([^"]*)", line (\d{1,9}|\?\?\?) in (\S+)')
_START = re.compile(r"Timeout \(\d+:\d\d:\d\d(?:\.\d+)?\)!|Fatal Python error: ")
# It writes a line in many pieces, so those of several processes mix within lines.
_GARBLED = re.compile(r'File +File |File ""|, line \d*, line |\d in +in |Thread 0x[0-9a-f]*Thread 0x|File "[^"]* File ')


def parse(line: str) -> Token | None:
    if ("File " in line or "0xT" in line or ", line " in line) and _GARBLED.search(line):
        return Mark("garbled")
    if found := _FRAME.fullmatch(line):
        return Frames("faulthandler", (Frame(found[3], found[1], int(found[2].replace("???", "0"))),))
    if found := _THREAD.fullmatch(line):
        return ThreadStart("faulthandler", found[1] or "", found[2] or "", main_is_last=True)
    return DumpStart() if _START.match(line) else None


def threads(text: str) -> tuple[Thread, ...]:
    """Of one whole dump, as the process wrote it. The main thread comes first."""
    found: list[tuple[ThreadStart, list[Frame]]] = []
    for line in text.split("\n"):
        token = parse(line.strip())
        if isinstance(token, ThreadStart):
            found.append((token, []))
        elif isinstance(token, Frames) and found:
            found[-1][1].extend(token.frames)
    raw = [RawThread(start, tuple(frames), {}, index == 0) for index, (start, frames) in enumerate(reversed(found))]
    return sample_of(raw).view.threads
