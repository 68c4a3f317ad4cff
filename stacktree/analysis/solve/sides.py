"""The evidence that picks one side of a mismatch: a branch that only it took, or a call that only it made."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property

from stacktree.analysis.facts import positions
from stacktree.analysis.facts.types import Wait
from stacktree.analysis.observe.branches import Branch, branches_taken
from stacktree.analysis.observe.case import Case
from stacktree.analysis.solve.solution import Ground
from stacktree.model.ranks import Members

_NEGATION = re.compile(r"!=|\bnot\b")
_MAX_COMPARED_SIDES = 8


@dataclass(frozen=True, eq=False)
class Side:
    """Ranks that play the same part in a cycle."""

    who: Members
    waits: tuple[Wait, ...]


class SidePicker:
    def __init__(self, case: Case) -> None:
        self._case = case

    def pick(self, candidates: list[Side], sides: list[Side]) -> tuple[Side, Ground] | None:
        """Return the candidate that the evidence singles out among all the sides, and what did so."""
        side = self._by_branch(sides)
        if side and side in candidates:
            return side, "branch"
        if side := self._by_history(candidates, sides):
            return side, "history"
        return None

    def _by_branch(self, sides: list[Side]) -> Side | None:
        """Return the side that a branch singles out. A branch that tests the rank counts before any other."""
        if len(sides) > _MAX_COMPARED_SIDES or not self._case.snapshot.branches:
            return None
        branches = branches_taken(self._case, [side.who for side in sides])
        taken = dict(zip(sides, branches, strict=True))
        if found := _only_side_in_branch(taken, tests_rank=True):
            side, branch = found
            # `if rank != 1` singles out the rank that did not take it.
            if len(sides) == 2 and _NEGATION.search(branch.location.source):
                return sides[1] if side is sides[0] else sides[0]
            return side
        if found := _only_side_in_branch(taken, tests_rank=False):
            side, _ = found
            return side
        return None

    def _by_history(self, candidates: list[Side], sides: list[Side]) -> Side | None:
        """Return the one side whose call is not what similar groups make now, or what the same group made before."""
        if not all(side.waits[0].conflicts for side in sides):
            return None
        for is_usual in (self._made_by_similar_groups, self._made_before):
            unusual = [side for side in sides if not is_usual(side.waits[0])]
            if len(unusual) == 1 and unusual[0] in candidates:
                return unusual[0]
        return None

    def _made_by_similar_groups(self, wait: Wait) -> bool:
        assert wait.group and wait.call
        history = self._history[wait.group.name, positions.signature(wait.call)]
        return any(group != wait.group.id and number == wait.call.number for group, number in history)

    def _made_before(self, wait: Wait) -> bool:
        assert wait.group and wait.call
        history = self._history[wait.group.name, positions.signature(wait.call)]
        return any(group == wait.group.id and number < wait.call.number for group, number in history)

    @cached_property
    def _history(self) -> dict[tuple[str, Hashable], set[tuple[str, int]]]:
        """Return (group id, call number) of each collective, by the group's description and the call's signature."""
        history = defaultdict(set)
        for group, entries in positions.by_group(self._case.snapshot.ledger, "flight-recorder"):
            calls = {call for entry in entries for call in entry.calls}
            for call in calls:
                if not call.p2p:
                    history[group.name, positions.signature(call)].add((group.id, call.number))
        return history


def _only_side_in_branch(taken: dict[Side, list[Branch]], tests_rank: bool) -> tuple[Side, Branch] | None:
    """Return the side that took a branch of this sort, with its first such branch, if no other side took one."""
    found = []
    for side, branches in taken.items():
        matching = [branch for branch in branches if branch.tests_rank == tests_rank]
        if matching:
            found.append((side, matching[0]))
    return found[0] if len(found) == 1 else None
