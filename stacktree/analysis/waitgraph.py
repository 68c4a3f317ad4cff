"""Who waits for whom. Only sends and receives with a known peer make edges: no stack shows a collective's group."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from stacktree.analysis.observe.case import Case
from stacktree.analysis.observe.cohorts import Group, Member
from stacktree.analysis.observe.peers import argument, peer_of
from stacktree.model.ranks import Members, RankSet
from stacktree.model.report import Wait
from stacktree.util.words import listing


class Edge(NamedTuple):
    member: Member
    group: Group
    peer: int
    tag: int | None


class WaitGraph:
    def __init__(self, case: Case) -> None:
        self.edges: dict[int, Edge] = {}
        world_size = case.snapshot.job.world_size
        for group in case.having("waiting"):
            for member in group.members if group.activity.peer else ():
                peer = peer_of(group, member, case.reader, world_size)
                if peer is not None and member.process.rank is not None:
                    tag = argument(group, member, case.reader, ("tag",), world_size)
                    self.edges[member.process.rank] = Edge(member, group, peer, tag)
        self.edges = dict(sorted(self.edges.items()))

    def cycles(self) -> list[list[int]]:
        """Each from its lowest rank. A send that meets its receive is a transfer, not a cycle."""
        if not self.edges:
            return []
        import networkx

        graph: networkx.DiGraph[int] = networkx.DiGraph()
        graph.add_edges_from((rank, edge.peer) for rank, edge in self.edges.items() if not self.meets(rank))
        knots = [knot for knot in networkx.strongly_connected_components(graph) if self._loops(knot)]
        return sorted(self.chain(min(knot)) for knot in knots)

    def _loops(self, knot: set[int]) -> bool:
        edge = self.edges.get(min(knot))
        return edge is not None and edge.peer in knot

    def meets(self, rank: int) -> bool:
        mine, theirs = self.edges[rank], self.edges.get(self.edges[rank].peer)
        if theirs is None or theirs.peer != rank or mine.group.state == theirs.group.state:
            return False
        return None in (mine.tag, theirs.tag) or mine.tag == theirs.tag

    def chain(self, start: int) -> list[int]:
        """From `start` along the edges, until they end or come round."""
        seen = {start: None}
        while start in self.edges and (start := self.edges[start].peer) not in seen:
            seen[start] = None
        return list(seen)

    def ends(self) -> set[int]:
        """The ranks that are waited for, and wait for no known rank."""
        return {edge.peer for edge in self.edges.values()} - self.edges.keys()

    def tell(self, ranks: Iterable[int]) -> str:
        """`rank 0 waits in recv for rank 1, and rank 1 in send for rank 2`"""
        links = [
            f"rank {rank} waits in {self._operation(rank)} for rank {self.edges[rank].peer}"
            for rank in ranks
            if rank in self.edges
        ]
        return listing(links, 4, "; ")

    def waits(self, cycle: Iterable[int] = ()) -> list[Wait]:
        """The edges to draw: those of cycles first, and ranks that wait alike for one peer as one."""
        in_cycle = set(cycle)
        fan_in = Counter(edge.peer for edge in self.edges.values())
        waiters: dict[tuple[int, str, int], list[int]] = {}
        for rank in sorted(self.edges, key=lambda rank: rank not in in_cycle):
            alone = rank if rank in fan_in else -1
            waiters.setdefault((self.edges[rank].peer, self._operation(rank), alone), []).append(rank)
        return [
            Wait(Members(RankSet(ranks)), Members(RankSet([peer])), operation, ranks[0] in in_cycle)
            for (peer, operation, _), ranks in waiters.items()
        ]

    def _operation(self, rank: int) -> str:
        edge = self.edges[rank]
        return edge.group.activity.label + (f" (tag {edge.tag})" if edge.tag else "")
