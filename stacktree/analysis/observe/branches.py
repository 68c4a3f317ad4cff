"""The `if` and `else` blocks that some ranks are inside, and the others are not."""

from __future__ import annotations

import re
from typing import NamedTuple

from stacktree.analysis.observe.case import Case
from stacktree.model.ranks import Members
from stacktree.model.stacks import Frame
from stacktree.model.tree import Location

_TESTS_RANK = re.compile(
    r"rank|process_index|is_(\w+_)?(main|master|chief|leader|root|zero)|(main|master)_process", re.IGNORECASE
)


class Branch(NamedTuple):
    location: Location  # of the `if`, `elif` or `else`

    @property
    def tests_rank(self) -> bool:
        return bool(_TESTS_RANK.search(self.location.source))


def branches_taken(case: Case, sides: list[Members]) -> list[list[Branch]]:
    """Return, for each side, the branches that only it took where its stack parts from the others', outermost first."""
    stacks = [_stack_of(case, side) for side in sides]
    for frames in zip(*stacks, strict=False):
        keys = {case.reader.key(frame) for frame in frames}
        functions = {(function, file) for function, file, _ in keys}
        if len(functions) > 1:
            break
        if len(keys) > 1:  # different lines of one function
            return _unshared_branches(case, frames)
    return [[] for _ in sides]


def _stack_of(case: Case, side: Members) -> tuple[Frame, ...]:
    cohort = case.cohort_of(side)
    return cohort.thread.frames if cohort else ()


def _unshared_branches(case: Case, frames: tuple[Frame, ...]) -> list[list[Branch]]:
    """Return, for each frame, the branches around it that are not around all the frames."""
    around = [case.snapshot.branches.get(frame.file, {}).get(frame.line, ()) for frame in frames]
    shared = set(around[0]).intersection(*around)
    branches = []
    for frame, lines in zip(frames, around, strict=True):
        headers = [Frame(frame.function, frame.file, line) for line in lines if line not in shared]
        branches.append([Branch(case.reader.locate(header)) for header in headers])
    return branches
