"""What the picture's wait graph and the page's share. Both start from the root, where the waits end."""

from __future__ import annotations

import textwrap
from collections import defaultdict, deque
from collections.abc import Iterable

from stacktree.model.ranks import Members
from stacktree.model.report import Report, WaitEdge
from stacktree.render.safe import clip

LINE_WIDTH = 30


def nodes_of(waits: Iterable[WaitEdge]) -> list[Members]:
    """Return each waiter and each awaited set once, in the order of `waits`."""
    nodes = []
    for wait in waits:
        nodes += [wait.awaited, wait.waiter]
    return list(dict.fromkeys(nodes))


def suspect_nodes(report: Report) -> list[Members]:
    """Return the nodes of the wait graph that hold only suspects, the lowest rank first."""
    names: set[str] = set()  # of the suspects of unknown rank
    for rank_class in report.classes:
        if rank_class.suspect:
            names.update(rank_class.members.unranked)
    suspects = []
    for node in nodes_of(report.waits):
        if node.ranks <= report.verdict.suspects and names.issuperset(node.unranked):
            suspects.append(node)
    return sorted(suspects, key=Members.order)


def operation_lines(waits: Iterable[WaitEdge]) -> dict[Members, list[str]]:
    """Return what each waiter waits in, as one or two short lines for its box."""
    names: dict[Members, dict[str, None]] = defaultdict(dict)
    for wait in waits:
        names[wait.waiter][wait.operation] = None
    return {waiter: short_lines(", ".join(filter(None, operations))) for waiter, operations in names.items()}


def short_lines(text: str) -> list[str]:
    """Return the text in at most two lines, cut if need be."""
    lines = textwrap.wrap(clip(text, 200), LINE_WIDTH, break_long_words=False, break_on_hyphens=False)
    if len(lines) > 2:
        lines[1:] = [" ".join(lines[1:])]
    return [clip(line.rstrip(","), LINE_WIDTH) for line in lines]


def decisive_waits(report: Report) -> set[WaitEdge]:
    """Return the waits that stand out: those of a cycle, or else those for a suspect."""
    cycle = {wait for wait in report.waits if wait.in_cycle}
    if cycle:
        return cycle
    suspects = set(suspect_nodes(report))
    return {wait for wait in report.waits if wait.awaited in suspects}


def waits_from_the_root(report: Report) -> list[WaitEdge]:
    """Return all waits, those nearest to the suspects first, so that any first few are a connected graph.

    A cycle is followed all the way round before the ranks that only wait for it.
    """
    waits_for: dict[Members, list[WaitEdge]] = defaultdict(list)
    for wait in report.waits:
        waits_for[wait.awaited].append(wait)
    waiters = {wait.waiter for wait in report.waits}
    cycles = [wait.awaited for wait in report.waits if wait.in_cycle]
    cycles.sort(key=Members.order)
    ends = [node for node in nodes_of(report.waits) if node not in waiters]

    ordered: dict[WaitEdge, None] = {}
    for start in cycles:
        _walk_back([start], waits_for, ordered, only_cycles=True)
    roots = suspect_nodes(report) + cycles
    for starts in (roots, ends, list(waits_for)):
        _walk_back(starts, waits_for, ordered, only_cycles=False)
    return list(ordered)


def _walk_back(
    starts: list[Members], waits_for: dict[Members, list[WaitEdge]], ordered: dict[WaitEdge, None], only_cycles: bool
) -> None:
    """Add to `ordered` the waits that lead to `starts`, breadth first."""
    queue = deque(starts)
    while queue:
        for wait in waits_for.get(queue.popleft(), ()):
            if only_cycles and not wait.in_cycle:
                continue
            if wait not in ordered:
                ordered[wait] = None
                queue.append(wait.waiter)


def links_to_the_rest(shown: list[WaitEdge], hidden: list[WaitEdge]) -> tuple[list[Members], list[Members]]:
    """Return the shown nodes that hidden waits lead to, and those where a hidden part of a cycle begins.

    One box stands for all hidden waits. With these links, a long ring still closes.
    """
    nodes = set(nodes_of(shown))
    hidden_cycle = [wait for wait in hidden if wait.in_cycle]
    waiters = [wait.waiter for wait in hidden_cycle if wait.waiter in nodes]
    awaited = []
    for wait in hidden_cycle or hidden:
        if wait.awaited in nodes and wait.waiter not in nodes:
            awaited.append(wait.awaited)
    return list(dict.fromkeys(awaited)), list(dict.fromkeys(waiters))
