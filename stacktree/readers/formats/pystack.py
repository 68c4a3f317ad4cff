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
        return ThreadStart("pystack", found[1], holds_gil="Has the GIL" in found[3], main_is_last=True)
    if not (found := _FRAME.fullmatch(line)):
        return None
    if found[1] == "Python":
        return Frames("pystack", (Frame(found[4], found[2], int(found[3])),))
    symbol, _, library = found[4].removesuffix(")").rpartition(" (")
    return Frames("pystack", (native_frame(symbol or library, library if symbol else ""),))
