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
_COMPARED = 8  # sides whose stacks are compared


@dataclass(frozen=True, eq=False)
class Side:
    """Ranks that play the same part in a cycle."""

    who: Members
    waits: tuple[Wait, ...]


class Evidence:
    def __init__(self, case: Case) -> None:
        self._case = case

    def singles_out(self, candidates: list[Side], sides: list[Side]) -> tuple[Side, Ground] | None:
        if side := self._by_branch(candidates, sides):
            return side, "branch"
        if side := self._by_history(candidates, sides):
            return side, "history"
        return None

    def _by_branch(self, candidates: list[Side], sides: list[Side]) -> Side | None:
        if len(sides) > _COMPARED or not self._case.snapshot.branches:
            return None
        taken = dict(zip(sides, branches_taken(self._case, [side.who for side in sides]), strict=True))
        for tests_rank in (True, False):
            chosen: list[tuple[Side, Branch]] = []
            for side in sides:
                chosen += [(side, branch) for branch in taken[side] if branch.tests_rank == tests_rank][:1]
            if len(chosen) == 1:
                side, branch = chosen[0]
                # `if rank != 1` singles out the rank that did not take it.
                if tests_rank and len(sides) == 2 and _NEGATION.search(branch.location.source):
                    side = next(other for other in sides if other is not side)
                return side if side in candidates else None
        return None

    def _by_history(self, candidates: list[Side], sides: list[Side]) -> Side | None:
        """Return the one side whose call is not what the same group made before, or what its like make now."""
        calls = {side: side.waits[0] for side in sides}
        if not all(wait.conflicts for wait in calls.values()):
            return None
        for is_usual in (self._made_by_like_groups, self._made_before):
            unusual = [side for side in sides if not is_usual(calls[side])]
            if len(unusual) == 1 and unusual[0] in candidates:
                return unusual[0]
        return None

    def _made_by_like_groups(self, wait: Wait) -> bool:
        assert wait.group and wait.call
        makers = self._makers[wait.group.name, positions.signature(wait.call)]
        return any(group != wait.group.id and number == wait.call.number for group, number in makers)

    def _made_before(self, wait: Wait) -> bool:
        assert wait.group and wait.call
        makers = self._makers[wait.group.name, positions.signature(wait.call)]
        return any(group == wait.group.id and number < wait.call.number for group, number in makers)

    @cached_property
    def _makers(self) -> dict[tuple[str, Hashable], set[tuple[str, int]]]:
        """By a group's description and a call's signature: each group that made such a call, and its number."""
        makers = defaultdict(set)
        for group, entries in positions.by_group(self._case.snapshot.ledger, "flight-recorder"):
            for call in {call for entry in entries for call in entry.calls if not call.p2p}:
                makers[group.name, positions.signature(call)].add((group.id, call.number))
        return makers
