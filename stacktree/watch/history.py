"""Snapshots of one job, taken one after another, as one longer snapshot."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from stacktree.model import progress
from stacktree.model.snapshot import Node, Process, Snapshot, merge_by_line
from stacktree.model.stacks import USAGE_WIDTH, Sample, View


def join(snapshots: Sequence[Snapshot]) -> Snapshot:
    """The last snapshot's processes, each with its samples from all of them."""
    by_host = defaultdict(list)
    for snapshot in snapshots:
        for node in snapshot.nodes:
            by_host[node.host].append(node)
    nodes = tuple(_join_node(by_host[node.host]) for node in snapshots[-1].nodes)
    sources = merge_by_line(snapshot.sources for snapshot in snapshots)
    ledger = progress.since(snapshots[0].ledger, snapshots[-1].ledger) if len(snapshots) > 1 else snapshots[0].ledger
    return replace(snapshots[-1], nodes=nodes, sources=sources, ledger=ledger)


def newcomers(earlier: Snapshot, later: Snapshot) -> bool:
    """Whether a rank has started in between."""
    known = {(node.host, process.pid) for node, process in earlier.processes()}
    return any((node.host, process.pid) not in known for node, process in later.processes())


def has_living_ranks(snapshot: Snapshot) -> bool:
    return any(process.samples[-1].view.condition not in ("gone", "zombie") for _, process in snapshot.processes())


def without_first_sample(snapshot: Snapshot) -> Snapshot:
    """It has no usage, which in the middle of a window would read as a rank that did not run."""

    def shortened(process: Process) -> Process:
        children = tuple(map(shortened, process.children))
        return replace(process, samples=process.samples[1:] or process.samples, children=children)

    nodes = []
    for node in snapshot.nodes:
        processes, companions = tuple(map(shortened, node.processes)), tuple(map(shortened, node.companions))
        nodes.append(replace(node, times=node.times[1:] or node.times, processes=processes, companions=companions))
    return replace(snapshot, nodes=tuple(nodes))


def without_thread(snapshot: Snapshot, name: str) -> Snapshot:
    """For a thread of our own, which would pass for one that the job waits on."""

    def pruned(process: Process) -> Process:
        return replace(process, samples=tuple(_without_thread(sample, name) for sample in process.samples))

    nodes = (replace(node, processes=tuple(map(pruned, node.processes))) for node in snapshot.nodes)
    return replace(snapshot, nodes=tuple(nodes))


def _without_thread(sample: Sample, name: str) -> Sample:
    view = sample.view
    kept = [index for index, thread in enumerate(view.threads) if thread.name != name]
    if len(kept) == len(view.threads):
        return sample
    return Sample(
        View(tuple(view.threads[index] for index in kept), view.condition, view.problem),
        tuple(value for index in kept for value in sample.locals_of(index).values()),
        tuple(number for index in kept for number in sample.usage[index * USAGE_WIDTH : (index + 1) * USAGE_WIDTH]),
        slept=tuple(sample.slept[index] for index in kept if index < len(sample.slept)),
    )


def _join_node(nodes: list[Node]) -> Node:
    times = tuple(time for node in nodes for time in node.times) if nodes[-1].times else ()
    processes = _join_processes([node.processes for node in nodes])
    companions = _join_processes([node.companions for node in nodes])
    return replace(nodes[-1], times=times, processes=processes, companions=companions)


def _join_processes(generations: Sequence[Iterable[Process]]) -> tuple[Process, ...]:
    by_pid = defaultdict(list)
    for processes in generations:
        for process in processes:
            by_pid[process.pid].append(process)
    return tuple(_join_process(by_pid[process.pid]) for process in generations[-1])


def _join_process(versions: list[Process]) -> Process:
    first, *rest = (sample for version in versions for sample in version.samples)
    samples = (replace(first, usage=()), *rest)  # what it did before the window is not part of it
    return replace(versions[-1], samples=samples, children=_join_processes([each.children for each in versions]))
