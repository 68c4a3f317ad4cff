"""Python's tracebacks, and the home-made dumps that `traceback.print_stack` gives."""

from __future__ import annotations

import re

from stacktree.model.stacks import Frame
from stacktree.readers.formats.tokens import Frames, Mark, Raised, ThreadStart, Token

_FRAME = re.compile(r'File:? "([^"]*)", line (\d{1,9}), in (\S+)')
_HEADER = re.compile(r"(Traceback|Stack) \(most recent call (last|first)\):")
_HOME_MADE = re.compile(r"[-#=* ]{2,40}(?:Process ?ID=\d+, )?Thread(?: ?ID)?[:=] ?([^\s(]*?) ?\(?(\d{1,20})\)?[-#=* ]*")
_EXCEPTION = re.compile(
    r"((?:\w+\.)*(?:[A-Z]\w*)?(?:Error|Exception|Interrupt|Exit|Timeout)|(?:[a-z_]\w*\.)+[A-Z]\w*(?=:))"
    r"(?:\(\w+\)(?=:))?(?::.*)?"  # Ray has `RayTaskError(ValueError): `
)
_CHAINED = ("During handling of the above exception", "The above exception was the direct cause")


def parse(line: str) -> Token | None:
    if found := _FRAME.fullmatch(line):
        return Frames("python", (Frame(found[3], found[1], int(found[2])),))
    if found := _HEADER.fullmatch(line):
        by_gdb = found[2] == "first"  # its py-bt
        return ThreadStart("python", raised=found[1] == "Traceback" and not by_gdb, upside_down=by_gdb)
    if found := _HOME_MADE.fullmatch(line):
        return ThreadStart("python", found[2], found[1])
    if found := _EXCEPTION.fullmatch(line):
        return Raised(found[1].rpartition(".")[2], line)
    return Mark("chained") if line.startswith(_CHAINED) else None
