"""The output of `pystack remote` and `pystack core`."""

from __future__ import annotations

import re

from stacktree.model.stacks import Frame
from stacktree.readers.formats.native import native_frame
from stacktree.readers.formats.tokens import Frames, ThreadStart, Token

_THREAD = re.compile(r"Traceback for thread (\d{1,20}) (?:\((.*)\) )?\[([^]]*)\] \(most recent call last\):")
_FRAME = re.compile(r'\((Python|C)\) File "([^"]*)", line (\d{1,9}), in (.+)')


def parse(line: str) -> Token | None:
    if found := _THREAD.fullmatch(line):
        thread_id, _, status = found.groups()
        return ThreadStart("pystack", thread_id, holds_gil="Has the GIL" in status, main_is_last=True)
    found = _FRAME.fullmatch(line)
    if not found:
        return None
    language, file, number, function = found.groups()
    if language == "Python":
        return Frames("pystack", (Frame(function, file, int(number)),))
    symbol, _, library = function.removesuffix(")").rpartition(" (")
    if not symbol:  # no library is named
        symbol, library = library, ""
    return Frames("pystack", (native_frame(symbol, library),))
