"""Python's tracebacks, and the home-made dumps that `traceback.print_stack` gives."""

from __future__ import annotations

import re

from stacktree.model.stacks import Frame
from stacktree.readers.formats.tokens import ExceptionLine, Frames, Mark, ThreadStart, Token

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
        file, number, function = found.groups()
        return Frames("python", (Frame(function, file, int(number)),))
    if found := _HEADER.fullmatch(line):
        title, order = found.groups()
        if order == "first":  # gdb's py-bt
            return ThreadStart("python", upside_down=True)
        return ThreadStart("python", raised=title == "Traceback")
    if found := _HOME_MADE.fullmatch(line):
        name, thread_id = found.groups()
        return ThreadStart("python", thread_id, name)
    if found := _EXCEPTION.fullmatch(line):
        return ExceptionLine(found[1].rpartition(".")[2], line)
    return Mark("chained") if line.startswith(_CHAINED) else None
