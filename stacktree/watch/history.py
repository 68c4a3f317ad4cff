"""Snapshots of one job, taken one after another, as one longer snapshot."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from stacktree.model import progress
from stacktree.model.snapshot import Node, OtherWork, Process, Snapshot, merge_by_line
from stacktree.model.stacks import USAGE_WIDTH, Sample, Value, View

ROUNDS_PER_STALL = 10
_FEWEST_ROUNDS = ROUNDS_PER_STALL // 2


class RecentRounds:
    """The rounds since the job last moved, and no more than cover the stall time."""

    def __init__(self, stall: float) -> None:
        self._stall = stall
        self._times: deque[float] = deque()
        self.rounds: deque[Snapshot] = deque()

    @property
    def is_sparse(self) -> bool:
        """Return whether it has too few rounds for a stall time. Then we were suspended, and perhaps the job too."""
        return len(self.rounds) < _FEWEST_ROUNDS

    def continues_with(self, latest: Snapshot) -> bool:
        """Return whether this round follows on from the last: no rank has started, and we have not lost the job."""
        if not self.rounds:
            return True
        last = self.rounds[-1]
        if last.nodes and latest.nodes:
            return not _has_new_ranks(last, latest)
        return _shows_only_other_work(last) and _shows_only_other_work(latest)

    def add(self, latest: Snapshot, now: float) -> None:
        self._times.append(now)
        self.rounds.append(latest)
        # Keep one round more than our clock asks for: the nodes' clocks decide whether the stall time is covered.
        while len(self.rounds) > _FEWEST_ROUNDS and self._times[2] <= now - self._stall:
            self._drop_first()

    def keep_last(self) -> None:
        while len(self.rounds) > 1:
            self._drop_first()

    def clear(self) -> None:
        self._times.clear()
        self.rounds.clear()

    def joined(self, *later: Snapshot, notes: tuple[str, ...] = ()) -> Snapshot:
        """Return the rounds and later looks as one snapshot, with the stall time as its patience."""
        whole = join([*self.rounds, *later])
        return replace(whole, job=replace(whole.job, patience=self._stall), notes=whole.notes + notes)

    def _drop_first(self) -> None:
        self._times.popleft()
        self.rounds.popleft()


def join(snapshots: Sequence[Snapshot]) -> Snapshot:
    """Return the last snapshot's processes, each with its samples from all of them."""
    first, last = snapshots[0], snapshots[-1]
    by_host = defaultdict(list)
    others: list[OtherWork] = []
    for snapshot in snapshots:
        others += snapshot.others
        for node in snapshot.nodes:
            by_host[node.host].append(node)
    return replace(
        last,
        nodes=tuple(_join_node(by_host[node.host]) for node in last.nodes),
        sources=merge_by_line(snapshot.sources for snapshot in snapshots),
        branches=merge_by_line(snapshot.branches for snapshot in snapshots),
        loops=merge_by_line(snapshot.loops for snapshot in snapshots),
        others=tuple(others),
        ledger=last.ledger if first is last else progress.since(first.ledger, last.ledger),
    )


def _shows_only_other_work(snapshot: Snapshot) -> bool:
    """Return whether this is a round of a command that runs no Python now."""
    return not snapshot.nodes and bool(snapshot.others)


def _has_new_ranks(earlier: Snapshot, later: Snapshot) -> bool:
    known = {(node.host, process.pid) for node, process in earlier.processes()}
    return any((node.host, process.pid) not in known for node, process in later.processes())


def has_living_ranks(snapshot: Snapshot) -> bool:
    return any(process.samples[-1].view.condition not in ("gone", "zombie") for _, process in snapshot.processes())


def without_first_sample(snapshot: Snapshot) -> Snapshot:
    """Return the snapshot without its first sample. That has no CPU usage, so it would look like an idle rank."""

    def shortened(process: Process) -> Process:
        children = tuple(map(shortened, process.children))
        return replace(process, samples=process.samples[1:] or process.samples, children=children)

    nodes = []
    for node in snapshot.nodes:
        processes = tuple(map(shortened, node.processes))
        companions = tuple(map(shortened, node.companions))
        nodes.append(replace(node, times=node.times[1:] or node.times, processes=processes, companions=companions))
    return replace(snapshot, nodes=tuple(nodes))


def without_thread(snapshot: Snapshot, name: str) -> Snapshot:
    """Return the snapshot without a thread of our own, which would look like one that the job waits for."""

    def pruned(process: Process) -> Process:
        return replace(process, samples=tuple(_without_thread(sample, name) for sample in process.samples))

    nodes = (replace(node, processes=tuple(map(pruned, node.processes))) for node in snapshot.nodes)
    return replace(snapshot, nodes=tuple(nodes))


def _without_thread(sample: Sample, name: str) -> Sample:
    view = sample.view
    kept = [index for index, thread in enumerate(view.threads) if thread.name != name]
    if len(kept) == len(view.threads):
        return sample
    values: list[Value] = []
    usage: list[int] = []
    for index in kept:
        values += sample.locals_of(index).values()
        usage += sample.usage[index * USAGE_WIDTH : (index + 1) * USAGE_WIDTH]
    threads = tuple(view.threads[index] for index in kept)
    slept = tuple(sample.slept[index] for index in kept if index < len(sample.slept))
    view = View(threads, view.condition, view.problem)
    return Sample(view, tuple(values), tuple(usage), sample.native_ms, slept, sample.background)


def _join_node(versions: list[Node]) -> Node:
    last = versions[-1]
    times: list[float] = []
    if last.times:
        for node in versions:
            times += node.times
    processes = _join_processes([node.processes for node in versions])
    companions = _join_processes([node.companions for node in versions])
    return replace(last, times=tuple(times), processes=processes, companions=companions)


def _join_processes(by_round: Sequence[Iterable[Process]]) -> tuple[Process, ...]:
    by_pid = defaultdict(list)
    for processes in by_round:
        for process in processes:
            by_pid[process.pid].append(process)
    return tuple(_join_process(by_pid[process.pid]) for process in by_round[-1])


def _join_process(versions: list[Process]) -> Process:
    first, *rest = (sample for version in versions for sample in version.samples)
    samples = (replace(first, usage=()), *rest)  # what it did before the window is not part of it
    children = _join_processes([version.children for version in versions])
    return replace(versions[-1], samples=samples, children=children)
