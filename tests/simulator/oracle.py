"""What the dumps of a hung job can tell apart, worked out from the simulator's own state.

A rank waits in its oldest unfinished call, for the members that are not at that call. Each place where the waits end is
a *root*, and the verdict must name a faulty rank of every root. With all dumps at hand:

host-stops
    The rank is idle and is waited for. It is told exactly.
device-stops-inside
    Its peers have finished its oldest call. In a collective it is told exactly: where a peer's entry is gone, its
    pg_status has the number, and lists the groups in the order of their names. In a send or receive it seems to be in a
    cycle with its peer, since the numbers of a pair's transfers differ between the two.
device-stops-before
    All members are at one call, and their dumps are alike. The smallest group is those members.
skips, other-group, other-size, other-operation
    The waits form cycles. The healthy ranks cannot make a cycle among themselves, so the faulty rank is on every one.
    The smallest group is the ranks that are on every cycle. In a group of three or more that is usually one rank.
a tie
    Two ranks with different calls under one number are symmetric, unless the dumps show which call is the usual one:
    the pair has finished only that one before, or the other groups of that kind have that one under that number.
two faults
    A fault that was never reached, whose rank waits for another root, or whose idle rank nobody waits for, is hidden.
    The verdict may name it and need not. If both faults are in one root, the smallest group is the whole root.
"""

from typing import NamedTuple

import networkx as nx

from tests.simulator import dumps


class Root(NamedTuple):
    group: set[int]  # the smallest group that is known to hold a faulty rank
    tie_broken: bool = False  # history or sibling groups single out the faulty one of a pair


def roots(ranks, now, style):
    graph = _waits(ranks)
    faulty = {rank.number for rank in ranks if rank.fault}
    found = []
    for component in nx.attracting_components(graph):
        members = {node for node in component if isinstance(node, int)}
        if len(members & faulty) == 1:
            members = _on_every_cycle(graph.subgraph(component)) or members
        tie_broken = len(members) == 2 and _is_tie_broken(ranks, members, now, style)
        found.append(Root(members, tie_broken))
    return found


def _waits(ranks):
    """A graph from ranks to their oldest calls, and from those to the members that have not come."""
    finished = {work.key for rank in ranks for work in rank.issued[: rank.done]}
    graph = nx.DiGraph()
    for rank in ranks:
        work = rank.oldest
        if work is None:
            continue
        if work.key in finished:
            if work.call.operation == "p2p":
                graph.add_edge(rank.number, work.members[1])
            continue
        if work.key not in graph:
            absent = [member for member in work.members if not _is_at(ranks[member], work)]
            graph.add_edges_from((work.key, member) for member in absent or work.members)
        graph.add_edge(rank.number, work.key)
    return graph


def _is_at(rank, work):
    return rank.oldest is not None and rank.oldest.key == work.key


def _on_every_cycle(graph):
    """The ranks without which the graph has no cycle. There are none if its ranks are all at one call."""
    if len(graph) == 1:
        return set(graph)
    on_one_cycle = {node for node, _ in nx.find_cycle(graph) if isinstance(node, int)}
    return {rank for rank in on_one_cycle if nx.is_directed_acyclic_graph(graph.subgraph(set(graph) - {rank}))}


def _is_tie_broken(ranks, pair, now, style):
    healthy, faulty = sorted((ranks[number] for number in pair), key=lambda rank: rank.fault is not None)
    right, wrong = healthy.oldest, faulty.oldest
    if healthy.fault or right.call.operation == "p2p":
        return False
    if (right.group, right.number) != (wrong.group, wrong.number) or right.key == wrong.key:
        return False
    history, siblings = set(), set()
    for rank in ranks:
        for work, _ in dumps.records(rank, now, style):
            if work.group == right.group and work.number < right.number:
                history.add(work.call)
            if work.group != right.group and (work.group.kind, work.number) == (right.group.kind, right.number):
                siblings.add(work.call)
    return siblings == {right.call} or (right.call in history and wrong.call not in history)
