"""The wait-for graph. Its nodes are calls, so its cost follows the distinct calls and not the ranks."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container, Iterable

from stacktree.analysis.facts.types import Wait


class WaitGraph:
    """Only shown edges are kept. An open wait has a presumed edge to everyone, which needs no storing."""

    def __init__(self, waits: list[Wait]) -> None:
        self.waits = waits
        self.has_open_wait = any(wait.is_open for wait in waits)
        self.awaiting: dict[int, list[Wait]] = defaultdict(list)  # by the rank that they wait for
        self._waits_of: dict[int, tuple[Wait, ...]] = {}
        for wait in waits:
            for rank in wait.awaited:
                self.awaiting[rank].append(wait)
            alone = (wait,)  # shared, since most ranks have one wait
            for rank in wait.who.ranks:
                earlier = self._waits_of.get(rank)
                self._waits_of[rank] = earlier + alone if earlier else alone

    def waits_of(self, rank: int) -> tuple[Wait, ...]:
        return self._waits_of.get(rank, ())

    def successors(self, wait: Wait) -> list[Wait]:
        return list({later: None for rank in wait.awaited for later in self.waits_of(rank)})

    def distances(self, ranks: Container[int]) -> dict[Wait, int]:
        """Return the waits that lead to these ranks, nearest first, each with the number of edges between."""
        found: dict[Wait, int] = {}
        reached = sorted(rank for rank in self.awaiting if rank in ranks)  # millions of ranks may be missing
        distance = 1
        while reached:
            nearest = {wait: distance for rank in reached for wait in self.awaiting.get(rank, ()) if wait not in found}
            found |= nearest
            reached = [rank for wait in nearest for rank in wait.who.ranks]
            distance += 1
        return found

    def terminal_components(self, without: Iterable[Wait]) -> list[list[Wait]]:
        """Return the cycles, and the calls that all members are in, from which no shown edge leads to another."""
        left_out = set(without)
        waits = [wait for wait in self.waits if wait not in left_out and (wait.awaited or not wait.is_open)]
        if not waits:
            return []
        import networkx

        order = {wait: index for index, wait in enumerate(waits)}
        graph: networkx.DiGraph[Wait] = networkx.DiGraph()
        graph.add_nodes_from(waits)
        graph.add_edges_from((wait, later) for wait in waits for later in self.successors(wait) if later in order)
        terminal = []
        explained: set[Wait] = set()
        for component in networkx.strongly_connected_components(graph):  # each comes after those that it reaches
            successors = {later for wait in component for later in graph[wait]}
            is_cycle = bool(successors & component)
            if successors & explained:
                explained |= component
            elif is_cycle or not any(wait.awaited for wait in component):
                terminal.append(sorted(component, key=order.__getitem__))
                explained |= component
        return sorted(terminal, key=lambda component: order[component[0]])
