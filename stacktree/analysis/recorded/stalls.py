"""The unfinished operations in Flight Recorder dumps, and whom each waits for."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from stacktree.model.ranks import RankSet
from stacktree.model.recorders import Call, Communicator, Entry, Ledger


@dataclass(eq=False)
class Stall:
    group: Communicator
    call: Call  # as its lowest waiter made it
    waiters: RankSet
    awaited: RankSet  # the members that have not come this far
    passed: RankSet  # those that have finished it

    @property
    def operation(self) -> str:
        """`all_reduce #4`"""
        return self.call.operation if self.call.p2p else f"{self.call.operation} #{self.call.number}"

    @property
    def is_lone(self) -> bool:
        """Nothing tells who else belongs in it: gloo lists no members, and only these ranks have used the group."""
        return not (self.group.members or self.awaited or self.passed) and self.call.number <= 1

    def __str__(self) -> str:
        site = self.call.site
        at = f" at {site.file.rpartition('/')[2]}:{site.line}" if site else ""
        return f"{self.operation} of {group_name(self.group)}{at}"


def group_name(group: Communicator) -> str:
    key = group.id.partition(":")[0]
    return f"group {key} ({group.name})" if group.name not in ("", key) else f"group {key}"


def entries_by_group(ledger: Ledger, recorder: str) -> Iterator[tuple[Communicator, list[Entry]]]:
    entries = defaultdict(list)
    for entry in sorted(ledger.entries, key=lambda entry: entry.rank):
        entries[entry.group].append(entry)
    return ((group, entries[group.id]) for group in ledger.groups if group.recorder == recorder and entries[group.id])


def unfinished(entry: Entry, p2p: bool = False) -> Call | None:
    return next((call for call in entry.calls if not call.finished and call.p2p == p2p), None)


def find_stalls(ledger: Ledger) -> list[Stall]:
    """The largest first."""
    groups = list(entries_by_group(ledger, "flight-recorder"))
    found = [stall for each in groups for stall in (*_collectives(*each), *_messages(*each))]
    return sorted(found, key=lambda stall: (-len(stall.waiters), stall.waiters.spans))


def _collectives(group: Communicator, entries: list[Entry]) -> Iterator[Stall]:
    calls: dict[int, Call] = {}
    waiting, idle = defaultdict(list), defaultdict(list)
    for entry in entries:
        if call := unfinished(entry):
            calls.setdefault(call.number, call)
            waiting[call.number].append(entry.rank)
        else:
            idle[entry.entered].append(entry.rank)
    members = group.members | RankSet(entry.rank for entry in entries)
    waiters = {number: RankSet(ranks) for number, ranks in waiting.items()}
    done = {number: RankSet(ranks) for number, ranks in idle.items()}
    passed = RankSet()
    for number in sorted({*waiters, *done}, reverse=True):
        passed |= done.get(number, RankSet())
        if number in waiters:
            yield Stall(group, calls[number], waiters[number], members - waiters[number] - passed, passed)
            passed |= waiters[number]


def _messages(group: Communicator, entries: list[Entry]) -> Iterator[Stall]:
    """A send that has met its receive waits for nobody."""
    pending = [(entry.rank, call) for entry in entries for call in entry.calls if call.p2p and not call.finished]
    members = list(group.members) if pending else []
    known = range(len(members))
    posted = [
        (rank, members[call.peer], call) for rank, call in pending if call.peer is not None and call.peer in known
    ]
    offers = {(rank, peer, call.operation) for rank, peer, call in posted}
    for rank, peer, call in posted:
        met = (peer, rank, "send" if call.operation == "recv" else "recv") in offers
        yield Stall(group, call, RankSet([rank]), RankSet([] if met else [peer]), RankSet())


def knots(stalls: list[Stall]) -> list[list[Stall]]:
    """The sets of stalls that wait for one another."""
    import networkx

    graph: networkx.DiGraph[int | Stall] = networkx.DiGraph()
    waiting = RankSet.union(stall.waiters for stall in stalls)
    for stall in stalls:
        graph.add_edges_from((rank, stall) for rank in stall.waiters)
        graph.add_edges_from((stall, rank) for rank in stall.awaited if rank in waiting)
    order = {stall: place for place, stall in enumerate(stalls)}
    found = [
        sorted((node for node in part if isinstance(node, Stall)), key=order.__getitem__)
        for part in networkx.strongly_connected_components(graph)
    ]
    return sorted((knot for knot in found if len(knot) > 1), key=lambda knot: order[knot[0]])
