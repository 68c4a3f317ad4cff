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
    may_be_garbled = "File " in line or "0xT" in line or ", line " in line  # quicker than the search
    if may_be_garbled and _GARBLED.search(line):
        return Mark("garbled")
    if found := _FRAME.fullmatch(line):
        file, number, function = found.groups()
        return Frames("faulthandler", (Frame(function, file, int(number.replace("???", "0"))),))
    if found := _THREAD.fullmatch(line):
        thread_id, name = found.groups("")
        return ThreadStart("faulthandler", thread_id, name, main_is_last=True)
    return DumpStart() if _START.match(line) else None


def threads(text: str) -> tuple[Thread, ...]:
    """Return the threads of one whole dump, as the process wrote it. The main thread comes first."""
    found: list[tuple[ThreadStart, list[Frame]]] = []
    frames: list[Frame] = []
    for line in text.split("\n"):
        token = parse(line.strip())
        if isinstance(token, ThreadStart):
            frames = []
            found.append((token, frames))
        elif isinstance(token, Frames):
            frames.extend(token.frames)
    found.reverse()  # faulthandler prints the main thread last
    raw = [RawThread(start, tuple(stack), {}, main=index == 0) for index, (start, stack) in enumerate(found)]
    return sample_of(raw).view.threads
