"""The status report of NCCL's RAS service, in JSON: `ncclras -f json`."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import chain

import msgspec

from stacktree.model.errors import StacktreeError
from stacktree.model.ranks import Rank, RankSet
from stacktree.model.recorders import Communicator, Entry, Ledger, LostPeer, merge_ledgers
from stacktree.model.snapshot import Job, Node, Snapshot
from stacktree.readers.identity.labels import Origin
from stacktree.readers.limits import Refusal

Address = tuple[str, int]  # of a process: its host's IP address, and its pid
_MISSING_COMMA = re.compile(rb'("nvml_dev": ?-?\d+)(\s*"status")')  # as NCCL 2.28 prints a missing rank
_START_OF_FILE = re.compile(rb"\s*(?:[^\n]*\n){0,8}?\s*\{")  # a few lines may come first
_START_OF_ANSWER = re.compile(rb'(?=\{\s*"nccl_version")')
_ERRORS = {
    1: "a CUDA call failed",
    2: "a system call failed",
    3: "an internal error",
    4: "an invalid argument",
    5: "invalid usage",
    6: "a remote process exited, or the network failed",
}
_NO_ERROR = (0, 7)  # success, and "in progress"
_MAX_NODES_WITH_PID = 64  # in containers every node has the same pids, and they tell nothing


class _PeerStatus(msgspec.Struct, gc=False):
    init_state: int = 0
    async_error: int = 0
    abort_flag: bool = False
    unresponsive: bool = False
    considered_dead: bool = False


class _Peer(msgspec.Struct, gc=False):
    rank: Rank  # within the communicator
    host: str
    pid: int
    status: _PeerStatus = msgspec.field(default_factory=_PeerStatus)
    collective_counts: dict[str, int] = {}

    @property
    def address(self) -> Address:
        return self.host, self.pid


class _RasGroup(msgspec.Struct):
    hash: str
    secondary_hash: str = ""
    ranks: list[_Peer] = []
    missing_ranks: list[_Peer] = []

    @property
    def peers(self) -> list[_Peer]:
        return self.ranks + self.missing_ranks


class _Answer(msgspec.Struct):
    communicators: list[_RasGroup]


def recognises(head: bytes) -> bool:
    has_keys = b'"nccl_version"' in head and b'"communicators' in head
    return has_keys and bool(_START_OF_FILE.match(head))


def read(data: bytes, origin: Origin) -> Snapshot:
    """Return the last report in a file. The ranks are those of the communicator that spans the job."""
    readings = [_parse(answer) for answer in _answers(data)[-2:]]
    groups = readings[-1]
    processes = {peer.address for peer in _peers(groups)}
    ranks = _world_ranks(groups, len(processes))
    if not ranks:
        raise Refusal(
            "has no communicator that spans the whole job, so its ranks cannot be numbered.",
            "Use `stacktree attach --ras` while the job runs.",
        )
    return Snapshot(Job(world_size=len(ranks)), ledger=_ledger(readings, ranks, host_names={}))


def _answers(data: bytes) -> list[bytes]:
    """Return each JSON object, without the prompts and the `OK` lines around it."""
    pieces = _START_OF_ANSWER.split(data[data.index(b"{") :])
    return [piece[: piece.rfind(b"}") + 1] for piece in pieces if piece]


def ledger(answers: Sequence[str], snapshot: Snapshot) -> Ledger:
    """Return the ledger of one or two answers about the job that the snapshot shows."""
    try:
        readings = [_parse(answer.encode()) for answer in answers]
    except Refusal as error:
        raise StacktreeError(f"The answer of RAS {error.cause}") from error
    groups = readings[-1]
    ranks = _global_ranks(groups, snapshot)
    if not any(peer.address in ranks for peer in _peers(groups)):
        raise StacktreeError("The processes that RAS lists cannot be matched with the job's ranks.")
    return _ledger(readings, ranks, _host_names(ranks, snapshot))


def _parse(data: bytes) -> list[_RasGroup]:
    try:
        return msgspec.json.decode(_MISSING_COMMA.sub(rb"\1,\2", data), type=_Answer).communicators
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        remedy = "Ask again with `ncclras -f json`."
        raise Refusal(f"is cut short, or is not a RAS report in a known format ({error}).", remedy) from error


def _peers(groups: list[_RasGroup]) -> Iterator[_Peer]:
    return chain.from_iterable(group.peers for group in groups)


def _global_ranks(groups: list[_RasGroup], snapshot: Snapshot) -> dict[Address, int]:
    """Return the ranks by the snapshot's pids, and by a communicator of all ranks if that agrees with them."""
    ranks = {}
    for ip_address, node in _nodes(groups, snapshot).items():
        for process in node.processes:
            if process.pid and process.rank is not None:
                ranks[ip_address, process.pid] = process.rank
    world = _world_ranks(groups, snapshot.job.world_size or 0)
    if all(ranks.get(address, rank) == rank for address, rank in world.items()):
        ranks |= world
    return ranks


def _world_ranks(groups: list[_RasGroup], world_size: int) -> dict[Address, int]:
    """Return the numbers within a communicator of all ranks. Return none if several of those disagree."""
    numberings = []
    for group in groups:
        if len(group.peers) != world_size:
            continue
        numbering = {peer.address: peer.rank for peer in group.peers}
        if sorted(numbering.values()) == list(range(world_size)):
            numberings.append(numbering)
    if not numberings:
        return {}
    first, *others = numberings
    return first if all(other == first for other in others) else {}


def _nodes(groups: list[_RasGroup], snapshot: Snapshot) -> dict[str, Node]:
    """Return the node of each IP address. RAS has addresses where we have names, so the pids must tell."""
    pids_at = defaultdict(set)
    for peer in _peers(groups):
        pids_at[peer.host].add(peer.pid)
    nodes_with = defaultdict(list)
    for index, node in enumerate(snapshot.nodes):
        for process in node.processes:
            nodes_with[process.pid].append(index)
    found = {}
    for ip_address, pids in pids_at.items():
        best = _node_with_most(pids, nodes_with)
        if best is not None:
            found[ip_address] = snapshot.nodes[best]
    return found


def _node_with_most(pids: set[int], nodes_with: dict[int | None, list[int]]) -> int | None:
    """Return the index of the node that has more of these pids than any other, and at least half of them."""
    holders: list[int] = []
    for pid in pids:
        if len(nodes_with[pid]) < _MAX_NODES_WITH_PID:
            holders += nodes_with[pid]
    if not holders:
        return None
    (best, most), *runner_up = Counter(holders).most_common(2)
    is_tie = any(matches == most for _, matches in runner_up)
    if is_tie or 2 * most < len(pids):
        return None
    return best


def _host_names(ranks: dict[Address, int], snapshot: Snapshot) -> dict[str, str]:
    """Return the host name of each IP address."""
    host_of = {process.rank: node.host for node, process in snapshot.processes()}
    return {ip_address: host_of[rank] for (ip_address, _), rank in ranks.items() if rank in host_of}


def _ledger(readings: list[list[_RasGroup]], ranks: dict[Address, int], host_names: dict[str, str]) -> Ledger:
    """Return the ledger of the last reading. The first, if there are two, shows whether the counts move."""
    groups = readings[-1]
    earlier = _counts(readings[0]) if len(readings) > 1 else {}
    communicators = []
    entries = []
    for group in groups:
        if not all(peer.address in ranks for peer in group.ranks):
            continue
        group_id = _id(group)
        members = RankSet(ranks[peer.address] for peer in group.peers if peer.address in ranks)
        communicators.append(Communicator(group_id, "ras", group.hash, members))
        for peer in group.ranks:
            entries.append(_entry(group_id, ranks[peer.address], peer, earlier.get((group_id, peer.rank))))
    lost = tuple(_lost(groups, ranks, host_names))
    return merge_ledgers([Ledger(tuple(communicators), tuple(entries), lost=lost)])


def _counts(groups: list[_RasGroup]) -> dict[tuple[str, int], dict[str, int]]:
    """Return the counts of collectives by group id, and rank within the group."""
    return {(_id(group), peer.rank): peer.collective_counts for group in groups for peer in group.ranks}


def _id(group: _RasGroup) -> str:
    """Return an id from both hashes. Communicators that were split from one parent can share the first."""
    return f"{group.hash}:{group.secondary_hash}".rstrip(":")


def _entry(group: str, rank: int, peer: _Peer, before: dict[str, int] | None) -> Entry:
    counts = sorted((operation_name(name), number) for name, number in peer.collective_counts.items() if number)
    entered = sum(peer.collective_counts.values())
    moved = None if before is None else abs(entered - sum(before.values()))
    return Entry(group, RankSet([rank]), entered, moved=moved, counts=tuple(counts), error=_error(peer.status))


def _error(status: _PeerStatus) -> str:
    for code in (status.async_error, status.init_state):
        if code not in _NO_ERROR:
            return _ERRORS.get(code, f"NCCL error {code}")
    return "aborted" if status.abort_flag else ""


def operation_name(name: str) -> str:
    """Return `all_reduce` for `AllReduce`."""
    return re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower()


def _lost(groups: list[_RasGroup], ranks: dict[Address, int], host_names: dict[str, str]) -> Iterator[LostPeer]:
    """Yield the peers that do not answer. A rank is also missing from a group that it has not joined, or has left."""
    for group in groups:
        for peer in group.missing_ranks:
            if peer.status.unresponsive or peer.status.considered_dead:
                host = host_names.get(peer.host, peer.host)
                yield LostPeer(ranks.get(peer.address), host, peer.pid, dead=peer.status.considered_dead)
