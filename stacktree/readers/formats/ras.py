"""The status report of NCCL's RAS service, in JSON: `ncclras -f json`."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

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
_IN_PROGRESS = 7


class _Status(msgspec.Struct, gc=False):
    init_state: int = 0
    async_error: int = 0
    abort_flag: bool = False
    unresponsive: bool = False
    considered_dead: bool = False


class _Peer(msgspec.Struct, gc=False):
    rank: Rank  # within the communicator
    host: str
    pid: int
    status: _Status = msgspec.field(default_factory=_Status)
    collective_counts: dict[str, int] = {}

    @property
    def address(self) -> Address:
        return self.host, self.pid


class _Group(msgspec.Struct):
    hash: str
    secondary_hash: str = ""
    ranks: list[_Peer] = []
    missing_ranks: list[_Peer] = []

    @property
    def peers(self) -> list[_Peer]:
        return self.ranks + self.missing_ranks


class _Answer(msgspec.Struct):
    communicators: list[_Group]


def recognises(head: bytes) -> bool:
    return bool(_START_OF_FILE.match(head)) and b'"nccl_version"' in head and b'"communicators' in head


def read(data: bytes, origin: Origin) -> Snapshot:
    """Return the last report in a file. The ranks are those of the communicator that spans the job."""
    readings = [_parse(answer) for answer in _answers(data)[-2:]]
    groups = readings[-1]
    before = readings[0] if len(readings) > 1 else []
    ranks = _by_world(groups, len({peer.address for group in groups for peer in group.peers}))
    if not ranks:
        raise Refusal(
            "has no communicator that spans the whole job, so its ranks cannot be numbered.",
            "Use `stacktree attach --ras` while the job runs.",
        )
    return Snapshot(Job(world_size=len(ranks)), ledger=_ledger(groups, before, ranks, {}))


def _answers(data: bytes) -> list[bytes]:
    """Return each JSON object, without the prompts and the `OK` lines around it."""
    pieces = _START_OF_ANSWER.split(data[data.index(b"{") :])
    return [piece[: piece.rfind(b"}") + 1] for piece in pieces if piece]


def ledger(answers: Sequence[str], snapshot: Snapshot) -> Ledger:
    """From one or two readings of the job that the snapshot shows."""
    try:
        readings = [_parse(answer.encode()) for answer in answers]
    except Refusal as error:
        raise StacktreeError(f"The answer of RAS {error.cause}") from error
    groups = readings[-1]
    nodes = _nodes(groups, snapshot)
    ranks = {
        (address, process.pid): process.rank
        for address, node in nodes.items()
        for process in node.processes
        if process.pid and process.rank is not None
    }
    world = _by_world(groups, snapshot.job.world_size or 0)
    if all(ranks.get(address, rank) == rank for address, rank in world.items()):
        ranks |= world
    if not any(peer.address in ranks for group in groups for peer in group.peers):
        raise StacktreeError("The processes that RAS lists cannot be matched with the job's ranks.")
    hosts = {process.rank: node.host for node, process in snapshot.processes()}
    names = {address: hosts[rank] for (address, _), rank in ranks.items() if rank in hosts}
    return _ledger(groups, readings[0] if readings[1:] else [], ranks, names)


def _parse(data: bytes) -> list[_Group]:
    try:
        return msgspec.json.decode(_MISSING_COMMA.sub(rb"\1,\2", data), type=_Answer).communicators
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        remedy = "Ask again with `ncclras -f json`."
        raise Refusal(f"is cut short, or no RAS report that we know ({error}).", remedy) from error


def _by_world(groups: list[_Group], size: int) -> dict[Address, int]:
    """Within a communicator of all ranks, their numbers are the global ones, unless several disagree."""
    numberings = [{peer.address: peer.rank for peer in group.peers} for group in groups if len(group.peers) == size]
    valid = [each for each in numberings if sorted(each.values()) == list(range(size))]
    return valid[0] if valid and all(each == valid[0] for each in valid) else {}


def _nodes(groups: list[_Group], snapshot: Snapshot) -> dict[str, Node]:
    """RAS has addresses where we have names: an address is the one node that has most of its pids."""
    pids, holders = defaultdict(set), defaultdict(list)
    for peer in (peer for group in groups for peer in group.peers):
        pids[peer.host].add(peer.pid)
    for index, node in enumerate(snapshot.nodes):
        for process in node.processes:
            holders[process.pid].append(index)
    found = {}
    for address, some in pids.items():
        # In containers every node has the same pids, and they tell nothing.
        votes = Counter(index for pid in some if len(holders[pid]) < 64 for index in holders[pid]).most_common(2)
        if votes and 2 * votes[0][1] >= len(some) and (len(votes) == 1 or votes[1][1] < votes[0][1]):
            found[address] = snapshot.nodes[votes[0][0]]
    return found


def _ledger(groups: list[_Group], before: list[_Group], ranks: dict[Address, int], names: dict[str, str]) -> Ledger:
    earlier = {(_id(group), peer.rank): peer.collective_counts for group in before for peer in group.ranks}
    known = [group for group in groups if all(peer.address in ranks for peer in group.ranks)]
    communicators = (
        Communicator(
            _id(group), "ras", group.hash, RankSet(ranks[p.address] for p in group.peers if p.address in ranks)
        )
        for group in known
    )
    entries = (
        _entry(_id(group), ranks[peer.address], peer, earlier.get((_id(group), peer.rank)))
        for group in known
        for peer in group.ranks
    )
    return merge_ledgers([Ledger(tuple(communicators), tuple(entries), lost=tuple(_lost(groups, ranks, names)))])


def _id(group: _Group) -> str:
    """Communicators that were split from one parent can share the first hash."""
    return f"{group.hash}:{group.secondary_hash}".rstrip(":")


def _entry(group: str, rank: int, peer: _Peer, before: dict[str, int] | None) -> Entry:
    counts = sorted((operation_name(name), number) for name, number in peer.collective_counts.items() if number)
    code = next(
        (code for code in (peer.status.async_error, peer.status.init_state) if code not in (0, _IN_PROGRESS)), 0
    )
    error = "aborted" if peer.status.abort_flag else ""
    if code:
        error = _ERRORS.get(code, f"NCCL error {code}")
    entered = sum(peer.collective_counts.values())
    moved = None if before is None else abs(entered - sum(before.values()))
    return Entry(group, RankSet([rank]), entered, moved=moved, counts=tuple(counts), error=error)


def operation_name(name: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower()


def _lost(groups: list[_Group], ranks: dict[Address, int], names: dict[str, str]) -> Iterator[LostPeer]:
    """A rank is also missing from a communicator that it has not joined yet, or has left."""
    for peer in (peer for group in groups for peer in group.missing_ranks):
        if peer.status.unresponsive or peer.status.considered_dead:
            yield LostPeer(
                ranks.get(peer.address), names.get(peer.host, peer.host), peer.pid, peer.status.considered_dead
            )
