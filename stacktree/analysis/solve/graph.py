"""The wait-for graph. Its nodes are calls, so its cost follows the distinct calls and not the ranks."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container, Iterable
from typing import TYPE_CHECKING

from stacktree.analysis.facts.types import Wait

if TYPE_CHECKING:
    import networkx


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
        """Return the waits of the ranks that this one awaits, each once."""
        return list({later: None for rank in wait.awaited for later in self.waits_of(rank)})

    def predecessors(self, wait: Wait) -> list[Wait]:
        """Return the waits that await the ranks of this one, each once."""
        return list({earlier: None for rank in wait.who.ranks for earlier in self.awaiting.get(rank, ())})

    def distances(self, ranks: Container[int]) -> dict[Wait, int]:
        """Return the waits that lead to these ranks, nearest first, each with the number of edges between."""
        found: dict[Wait, int] = {}
        reached = sorted(rank for rank in self.awaiting if rank in ranks)  # millions of ranks may be missing
        distance = 1
        while reached:
            reached_next: list[int] = []
            for rank in reached:
                for wait in self.awaiting.get(rank, ()):
                    if wait not in found:
                        found[wait] = distance
                        reached_next += wait.who.ranks
            reached = reached_next
            distance += 1
        return found

    def terminal_components(self, without: Iterable[Wait]) -> list[list[Wait]]:
        """Return the cycles, and the calls that all members are in, from which no shown edge leads to another."""
        left_out = set(without)
        left_out.update(wait for wait in self.waits if wait.is_blind)
        waits = [wait for wait in self.waits if wait not in left_out]
        if not waits:
            return []
        order = {wait: index for index, wait in enumerate(waits)}
        components = [sorted(component, key=order.__getitem__) for component in _terminal(self._subgraph(waits))]
        return sorted(components, key=lambda component: order[component[0]])

    def _subgraph(self, waits: list[Wait]) -> networkx.DiGraph[Wait]:
        import networkx

        graph: networkx.DiGraph[Wait] = networkx.DiGraph()
        graph.add_nodes_from(waits)
        included = set(waits)
        edges = []
        for wait in waits:
            for later in self.successors(wait):
                if later in included:
                    edges.append((wait, later))
        graph.add_edges_from(edges)
        return graph


def _terminal(graph: networkx.DiGraph[Wait]) -> list[set[Wait]]:
    import networkx

    terminal = []
    explained: set[Wait] = set()  # the terminal components, and the waits that lead to one
    for component in networkx.strongly_connected_components(graph):  # each comes after those that it reaches
        successors = {later for wait in component for later in graph[wait]}
        if successors & explained:
            explained |= component
            continue
        is_cycle = bool(successors & component)
        awaits_nobody = not any(wait.awaited for wait in component)
        if is_cycle or awaits_nobody:
            terminal.append(component)
            explained |= component
    return terminal
