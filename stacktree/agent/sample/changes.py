"""Floats and strings stay on the node. How often they change does not, since a loop may have no other counter."""

from __future__ import annotations

import re

from stacktree.agent.sample import variables
from stacktree.agent.sample.pyspy import Stack

NAME = "<changes>"  # of the variable that carries the count
_FLOAT_OR_STRING = re.compile(r'"|-?\d+\.\d')
# A loop that only waits changes these too.
_CLOCK = re.compile(r"time|now|start|last|elapsed|deadline|remaining|left|wait|delay|backoff|^t\d$|msg|message|err")

_Values = dict[tuple[int, str, str], str]  # by depth, function and name


class ChangeCounter:
    """Counts the changes in each thread of one process."""

    def __init__(self) -> None:
        self._last: dict[int | None, tuple[_Values, int]] = {}

    def count(self, stacks: list[Stack]) -> list[int | None]:
        """Return, for each thread, in how many looks so far a float or string had changed. None if it has none."""
        earlier, self._last = self._last, {}
        counts: list[int | None] = []
        for stack in stacks:
            before, count = earlier.get(stack.inner_tid, ({}, 0))
            now = _values(stack)
            if any(before.get(key, value) != value for key, value in now.items()):
                count += 1
            self._last[stack.inner_tid] = now, count
            counts.append(count if now else None)
        return counts


def _values(stack: Stack) -> _Values:
    values = {}
    for depth, frame in enumerate(stack.frames):
        if variables.in_library(frame.file):
            continue
        for name, text in frame.locals.items():
            if _FLOAT_OR_STRING.match(text) and not _CLOCK.search(name.lower()):
                values[depth, frame.function, name] = text
    return values
