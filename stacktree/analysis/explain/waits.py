"""The wait-for graph as reports show it, and the numbered calls that ranks wait in."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container, Hashable
from itertools import islice

from stacktree.analysis.explain.conclusion import Conclusion
from stacktree.analysis.facts.positions import group_name
from stacktree.analysis.facts.types import Wait
from stacktree.model import report
from stacktree.model.ranks import Members, RankSet

_MOST_COLLECTIVES = 200
_MOST_EDGES = 2000


def edges(found: Conclusion) -> tuple[report.Wait, ...]:
    """Return the shown edges, those of cycles first.

    Ranks that wait in the same way for the same nodes are one node. So a pipeline of any width has about as many
    nodes as stages.
    """
    in_cycle = {wait: None for cycle in found.solution.cycles for wait in cycle.waits if wait.awaited}
    waits = [wait for wait in {**in_cycle, **found.distances, **dict.fromkeys(found.graph.waits)} if wait.awaited]
    on_cycle = {rank for wait in in_cycle for rank in wait.awaited}
    node_of = _nodes(found, waits, in_cycle.keys(), on_cycle)
    ranks_in = defaultdict(list)
    for rank, node in node_of.items():
        ranks_in[node].append(rank)
    members = {node: Members(RankSet(ranks)) for node, ranks in ranks_in.items()}
    between: dict[tuple[int, int], list[Wait]] = defaultdict(list)
    for wait in waits:
        targets = {node_of[rank] for rank in wait.awaited}
        for source in {node_of[rank] for rank in wait.who.ranks}:
            for target in targets:
                between[source, target].append(wait)
    cyclic = {node_of[rank] for rank in on_cycle}
    shown = []
    for (source, target), alike in islice(between.items(), _MOST_EDGES):
        label = _label(alike[0], numbered=len(alike) == 1)
        shown.append(report.Wait(members[source], members[target], label, {source, target} <= cyclic))
    return tuple(sorted(shown, key=lambda edge: (not edge.in_cycle, edge.waiter.order(), edge.awaited.order())))


def _nodes(found: Conclusion, waits: list[Wait], in_cycle: Container[Wait], on_cycle: set[int]) -> dict[int, int]:
    """Return the number of each rank's node. `waits` has those nearest to the suspects first."""
    numbers: dict[Hashable, int] = {}
    node_of: dict[int, int] = {}

    def place(rank: int, node: Hashable) -> None:
        node_of.setdefault(rank, numbers.setdefault(node, len(numbers)))

    waiting = {rank for wait in waits for rank in wait.who.ranks}
    for rank in {*found.graph.awaiting, *on_cycle} - waiting:
        place(rank, ("end", rank in found.blamed.ranks))
    for wait in waits:
        targets = frozenset(node_of.get(rank) for rank in wait.awaited)
        alike = wait if wait in in_cycle or targets == {None} else (_label(wait, numbered=False), targets)
        for rank in wait.who.ranks:
            place(rank, (alike, rank in on_cycle, rank in found.graph.awaiting))
    return node_of


def _label(wait: Wait, numbered: bool) -> str:
    """`all_reduce #4, tp`"""
    label = wait.operation
    if numbered and wait.call and not wait.is_message:
        label += f" #{wait.call.number}"
    if wait.group and wait.group.name:
        return f"{label}, {wait.group.name}"
    return f"{label}, {group_name(wait.group)}" if numbered and wait.group and wait.group.id[0] != ":" else label


def collectives(found: Conclusion) -> tuple[report.Collective, ...]:
    """Return the calls, those nearest to the suspects first."""
    ordered = dict.fromkeys((*found.nearest, *found.distances, *found.graph.waits))
    calls = []
    for wait in islice((wait for wait in ordered if wait.group), _MOST_COLLECTIVES):
        assert wait.group and wait.call
        entered = wait.who.ranks
        collective = report.Collective(
            group=wait.group.id.partition(":")[0],
            description=wait.group.name,
            members=wait.group.members or entered | wait.awaited,
            number=wait.call.number if wait.call.number > 0 else None,
            operation=wait.operation,
            entered=entered,
            missing=RankSet() if wait.has_met else wait.awaited,
            site=found.case.reader.locate(wait.call.site) if wait.call.site else None,
            age=wait.age,
        )
        calls.append(collective)
    return tuple(calls)
