"""Who is at fault in a cycle of waits.

Healthy ranks cannot make a cycle among themselves, so the faulty ones are on every cycle of their component.
"""

from __future__ import annotations

from collections import defaultdict
from graphlib import CycleError, TopologicalSorter

from stacktree.analysis.facts.types import Wait, members_in
from stacktree.analysis.solve.sides import Side, SidePicker
from stacktree.analysis.solve.solution import Cycle
from stacktree.model.ranks import Members, RankSet

Node = Wait | Side
_MAX_CHECKED_SIDES = 16  # a longer row of sides is a ring, all of which is at fault


def shown(waits: list[Wait], picker: SidePicker) -> Cycle:
    """Return the cycle of waits whose awaited ranks are known."""
    awaited_by = _sides(waits)
    graph: dict[Node, list[Node]] = {wait: [] for wait in waits}
    for side, awaiting in awaited_by.items():
        graph[side] = list(side.waits)
        for wait in awaiting:
            graph[wait].append(side)
    return _pick(waits, list(awaited_by), _on_every_cycle(graph), picker)


def presumed(waits: list[Wait], picker: SidePicker) -> Cycle:
    """Return the cycle of open waits, each of which waits for the ranks of all the others."""
    by_call = defaultdict(list)
    for wait in waits:
        by_call[wait.side].append(wait)
    sides = [Side(members_in(same_call), tuple(same_call)) for same_call in by_call.values()]
    # Any two sides form a cycle, so with three or more no side is on every cycle.
    candidates = sides if len(sides) == 2 else []
    return _pick(waits, sides, candidates, picker)


def _sides(waits: list[Wait]) -> dict[Side, tuple[Wait, ...]]:
    """Return each side with the waits that await it. Its ranks are in the same calls, and awaited by the same."""
    awaiting = defaultdict(list)
    own_waits = defaultdict(list)
    for wait in waits:
        for rank in wait.awaited:
            awaiting[rank].append(wait)
        for rank in wait.who.ranks:
            own_waits[rank].append(wait)
    alike = defaultdict(list)
    for rank in sorted(awaiting.keys() & own_waits.keys()):
        alike[tuple(own_waits[rank]), tuple(awaiting[rank])].append(rank)
    awaited_by = {}
    for (calls, waiters), ranks in alike.items():
        side = Side(Members(RankSet(ranks)), calls)
        awaited_by[side] = waiters
    return awaited_by


def _on_every_cycle(graph: dict[Node, list[Node]]) -> list[Side]:
    """Return the sides without which the graph has no cycle, the smallest first."""
    candidates = [node for node in _any_cycle(graph) if isinstance(node, Side)]
    candidates.sort(key=lambda side: (len(side.who), side.who.order()))
    confirmed: list[Side] = []
    while candidates and len(confirmed) < _MAX_CHECKED_SIDES:
        side = candidates.pop(0)
        other_cycle = set(_any_cycle(graph | {side: []}))
        if other_cycle:
            candidates = [candidate for candidate in candidates if candidate in other_cycle]
        else:
            confirmed.append(side)
    return confirmed + candidates


def _any_cycle(graph: dict[Node, list[Node]]) -> list[Node]:
    try:
        TopologicalSorter(graph).prepare()
    except CycleError as error:
        _, nodes = error.args
        return list(nodes[1:])  # the first is the last too
    return []


def _pick(waits: list[Wait], sides: list[Side], candidates: list[Side], picker: SidePicker) -> Cycle:
    """Return the cycle with its suspects, which are among the smallest candidates.

    A majority that took a branch is seldom the side at fault.
    """
    if not candidates:
        return _by_majority(waits, sides)
    fewest = min(len(side.who) for side in candidates)
    smallest = [side for side in candidates if len(side.who) == fewest]
    if not all(wait.is_message for wait in waits):
        picked = picker.pick(smallest, sides)
        if picked:
            side, ground = picked
            return Cycle(waits, side.who, ground)
    if len(smallest) > 1:
        return Cycle(waits, _ranks_of(smallest), "tie")
    return Cycle(waits, smallest[0].who, "every cycle" if len(candidates) == 1 else "head count")


def _by_majority(waits: list[Wait], sides: list[Side]) -> Cycle:
    """Return the cycle where no side is on every cycle. If all wait for each other, a majority is cleared."""
    largest = max(sides, key=lambda side: len(side.who))
    all_sides = _ranks_of(sides)
    wait_for_each_other = all(wait.conflicts or not wait.awaited for wait in waits)
    if wait_for_each_other and 2 * len(largest.who) > len(all_sides):
        others = [side for side in sides if side is not largest]
        return Cycle(waits, _ranks_of(others), "head count")
    return Cycle(waits, all_sides, "tie")


def _ranks_of(sides: list[Side]) -> Members:
    return Members.union(side.who for side in sides)
