"""The wait-for graph as reports show it, and the numbered calls that ranks wait in."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container, Hashable, Iterable
from itertools import chain, islice, product

from stacktree.analysis.explain.conclusion import Conclusion
from stacktree.analysis.facts.positions import group_name
from stacktree.analysis.facts.types import Wait
from stacktree.model import report
from stacktree.model.ranks import Members, RankSet

_MOST_COLLECTIVES = 200
_MOST_EDGES = 2000


def edges(conclusion: Conclusion) -> tuple[report.WaitEdge, ...]:
    """Return the shown edges, those of cycles first.

    Ranks that wait in the same way for the same nodes are one node. So a pipeline of any width has about as many
    nodes as stages.
    """
    in_cycle = _distinct_with_edges(*(cycle.waits for cycle in conclusion.solution.cycles))
    waits = _distinct_with_edges(in_cycle, conclusion.distances, conclusion.graph.waits)
    on_cycle = set(chain.from_iterable(wait.awaited for wait in in_cycle))
    node_of = _nodes(conclusion, waits, set(in_cycle), on_cycle)
    members = _members_of_nodes(node_of)
    cyclic = {node_of[rank] for rank in on_cycle}
    shown = []
    for (source, target), alike in islice(_waits_between(waits, node_of).items(), _MOST_EDGES):
        label = _label(alike[0], numbered=len(alike) == 1)
        shown.append(report.WaitEdge(members[source], members[target], label, {source, target} <= cyclic))
    return tuple(sorted(shown, key=lambda edge: (not edge.in_cycle, edge.waiter.order(), edge.awaited.order())))


def _distinct_with_edges(*lists: Iterable[Wait]) -> list[Wait]:
    """Return, in order and once each, the waits that name whom they wait for."""
    return [wait for wait in dict.fromkeys(chain(*lists)) if wait.awaited]


def _members_of_nodes(node_of: dict[int, int]) -> dict[int, Members]:
    ranks_in = defaultdict(list)
    for rank, node in node_of.items():
        ranks_in[node].append(rank)
    return {node: Members(RankSet(ranks)) for node, ranks in ranks_in.items()}


def _waits_between(waits: list[Wait], node_of: dict[int, int]) -> dict[tuple[int, int], list[Wait]]:
    """Return the waits for each pair of a waiting node and an awaited one."""
    between = defaultdict(list)
    for wait in waits:
        sources = {node_of[rank] for rank in wait.who.ranks}
        targets = {node_of[rank] for rank in wait.awaited}
        for pair in product(sources, targets):
            between[pair].append(wait)
    return between


def _nodes(conclusion: Conclusion, waits: list[Wait], in_cycle: Container[Wait], on_cycle: set[int]) -> dict[int, int]:
    """Return the number of each rank's node. `waits` has those nearest to the suspects first."""
    numbers: dict[Hashable, int] = {}
    node_of: dict[int, int] = {}

    def place(rank: int, node: Hashable) -> None:
        node_of.setdefault(rank, numbers.setdefault(node, len(numbers)))

    waiting = {rank for wait in waits for rank in wait.who.ranks}
    for rank in {*conclusion.graph.awaiting, *on_cycle} - waiting:
        place(rank, ("end", rank in conclusion.blamed.ranks))
    for wait in waits:
        targets = frozenset(node_of.get(rank) for rank in wait.awaited)
        alike = wait if wait in in_cycle or targets == {None} else (_label(wait, numbered=False), targets)
        for rank in wait.who.ranks:
            place(rank, (alike, rank in on_cycle, rank in conclusion.graph.awaiting))
    return node_of


def _label(wait: Wait, numbered: bool) -> str:
    """Return `all_reduce #4, tp`."""
    label = wait.operation
    collective = None if wait.is_message else wait.call
    if numbered and collective:
        label += f" #{collective.number}"
    if not wait.group:
        return label
    if wait.group.name:
        return f"{label}, {wait.group.name}"
    has_id = not wait.group.id.startswith(":")
    if numbered and has_id:
        return f"{label}, {group_name(wait.group)}"
    return label


def collectives(conclusion: Conclusion) -> tuple[report.Collective, ...]:
    """Return the calls, those nearest to the suspects first."""
    ordered = dict.fromkeys((*conclusion.nearest, *conclusion.distances, *conclusion.graph.waits))
    calls = []
    numbered = (wait for wait in ordered if wait.group)
    for wait in islice(numbered, _MOST_COLLECTIVES):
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
            site=conclusion.case.reader.locate(wait.call.site) if wait.call.site else None,
            age=wait.age,
        )
        calls.append(collective)
    return tuple(calls)
