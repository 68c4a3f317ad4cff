"""pytest-timeout. It prints threads as tracebacks; its signal method leaves the main one to pytest's own report."""

from __future__ import annotations

import re

from stacktree.model.stacks import Frame
from stacktree.readers.formats.tokens import Mark, Text, ThreadStart, Token
from stacktree.readers.limits import check_depth

_THREAD = re.compile(r"~* ?Stack of (.+) \((\d{1,20})\) ?~*")
_TEST = re.compile(r"_{3,} [^_ ].* _{3,}")
_PLACE = re.compile(r"(\S+\.py):(\d{1,9}):(?: in (\S+)| \w+)?")
_DEFINITION = re.compile(r"(?:async )?def (\w+)\(")
_TIMEOUT = re.compile(r"E +Failed: Timeout\b")


def parse(line: str) -> Token | None:
    if found := _THREAD.fullmatch(line):
        name, thread_id = found.groups()
        return ThreadStart("python", thread_id, name, main_is_last=True)
    return Mark("failure") if _TEST.fullmatch(line) else None


class FailureReport:
    """The report of one failed test. A frame's place comes after its source, or, if it names the function, before."""

    def __init__(self) -> None:
        self.frames: list[Frame] = []
        self.statements: dict[Frame, str] = {}
        self.timed_out = False
        self._function = ""
        self._statement = ""

    @property
    def complete(self) -> bool:
        return self.timed_out and not self._statement

    def add(self, line: Text) -> None:
        if line.quoted:
            self._statement = line.text
        elif found := _PLACE.fullmatch(line.text):
            file, number, function = found.groups()
            self._add_frame(Frame(function or self._function or "?", file, int(number)))
        elif _TIMEOUT.match(line.text):
            self.timed_out = True
        elif found := _DEFINITION.match(line.text):
            self._function = self._function or found[1]
        elif self.frames:
            self.statements.setdefault(self.frames[-1], line.text)

    def _add_frame(self, frame: Frame) -> None:
        self.frames.append(frame)
        check_depth(len(self.frames))
        if self._statement:
            self.statements[frame] = self._statement
        self._function = ""
        self._statement = ""
