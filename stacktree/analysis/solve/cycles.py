"""Who is at fault in a cycle of waits.

Healthy ranks cannot make a cycle among themselves, so the faulty ones are on every cycle of their component.
"""

from __future__ import annotations

from collections import defaultdict
from graphlib import CycleError, TopologicalSorter

from stacktree.analysis.facts.types import Wait
from stacktree.analysis.solve.sides import Evidence, Side
from stacktree.analysis.solve.solution import Cycle
from stacktree.model.ranks import Members, RankSet

Node = Wait | Side
_CHECKED = 16  # sides; a longer row of them is a ring, all of which is at fault


def shown(waits: list[Wait], evidence: Evidence) -> Cycle:
    """Return the cycle of waits whose awaited ranks are known."""
    sides, awaited_by = _sides(waits)
    graph: dict[Node, list[Node]] = {wait: [] for wait in waits}
    for side in sides:
        graph[side] = list(side.waits)
        for wait in awaited_by[side]:
            graph[wait].append(side)
    return _pick(waits, sides, _on_every_cycle(graph), evidence)


def presumed(waits: list[Wait], evidence: Evidence) -> Cycle:
    """Return the cycle of open waits, each of which waits for the ranks of all the others."""
    by_call = defaultdict(list)
    for wait in waits:
        by_call[wait.side].append(wait)
    sides = [Side(Members.union(wait.who for wait in same), tuple(same)) for same in by_call.values()]
    return _pick(waits, sides, sides if len(sides) == 2 else [], evidence)


def _sides(waits: list[Wait]) -> tuple[list[Side], dict[Side, list[Wait]]]:
    """Return the sets of ranks that are in the same calls and are awaited by the same, with those that await them."""
    awaiting, own = defaultdict(list), defaultdict(list)
    for wait in waits:
        for rank in wait.awaited:
            awaiting[rank].append(wait)
        for rank in wait.who.ranks:
            own[rank].append(wait)
    alike = defaultdict(list)
    for rank in sorted(awaiting.keys() & own.keys()):
        alike[tuple(own[rank]), tuple(awaiting[rank])].append(rank)
    awaited_by = {Side(Members(RankSet(ranks)), calls): list(by) for (calls, by), ranks in alike.items()}
    return list(awaited_by), awaited_by


def _on_every_cycle(graph: dict[Node, list[Node]]) -> list[Side]:
    candidates = [node for node in _a_cycle(graph) if isinstance(node, Side)]
    candidates.sort(key=lambda side: (len(side.who), side.who.order()))
    confirmed: list[Side] = []
    while candidates and len(confirmed) < _CHECKED:
        side = candidates.pop(0)
        other_cycle = set(_a_cycle(graph | {side: []}))
        if other_cycle:
            candidates = [candidate for candidate in candidates if candidate in other_cycle]
        else:
            confirmed.append(side)
    return confirmed + candidates


def _a_cycle(graph: dict[Node, list[Node]]) -> list[Node]:
    try:
        TopologicalSorter(graph).prepare()
    except CycleError as error:
        return list(error.args[1][1:])
    return []


def _pick(waits: list[Wait], sides: list[Side], candidates: list[Side], evidence: Evidence) -> Cycle:
    """Evidence decides among the smallest candidates. A majority that took a branch is seldom the side at fault."""
    if not candidates:
        return _by_majority(waits, sides)
    fewest = min(len(side.who) for side in candidates)
    smallest = [side for side in candidates if len(side.who) == fewest]
    if not all(wait.is_message for wait in waits) and (found := evidence.singles_out(smallest, sides)):
        side, ground = found
        return Cycle(waits, side.who, ground)
    suspects = Members.union(side.who for side in smallest)
    if len(smallest) > 1:
        return Cycle(waits, suspects, "tie")
    return Cycle(waits, suspects, "every cycle" if len(candidates) == 1 else "head count")


def _by_majority(waits: list[Wait], sides: list[Side]) -> Cycle:
    """With three calls or more, all but the commonest are suspected, if all sides wait for each other."""
    largest = max(sides, key=lambda side: len(side.who))
    everyone = Members.union(side.who for side in sides)
    mutual = all(wait.conflicts or not wait.awaited for wait in waits)
    if mutual and 2 * len(largest.who) > len(everyone):
        return Cycle(waits, Members.union(side.who for side in sides if side is not largest), "head count")
    return Cycle(waits, everyone, "tie")
