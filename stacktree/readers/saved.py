"""Several snapshots, given together."""

from __future__ import annotations

from stacktree.model.errors import UsageError
from stacktree.model.snapshot import Snapshot, merge


def one_job(snapshots: dict[str, Snapshot]) -> Snapshot:
    """By the names of their files. Of a host that several of them saw, the latest counts."""
    if len(snapshots) == 1:
        return next(iter(snapshots.values()))
    _check_same_job(snapshots)
    parts, seen = [], set[str]()
    for name, snapshot in sorted(snapshots.items(), key=lambda each: each[1].job.taken, reverse=True):
        nodes = tuple(node for node in snapshot.nodes if node.host not in seen)
        seen |= {node.host for node in nodes if node.processes and snapshot.job.origin != "files"}
        if len(nodes) == len(snapshot.nodes):
            parts.append(snapshot)
        else:
            note = f"Where {name} and a later snapshot saw the same host, the later one is used."
            parts.append(Snapshot(nodes=nodes, sources=snapshot.sources, notes=(note,)))
    return merge(parts)


def _check_same_job(snapshots: dict[str, Snapshot]) -> None:
    jobs = {
        (each.job.slurm_id, each.job.name): f"{name} is of {each.job.name or 'another job'}"
        for name, each in snapshots.items()
        if each.job.origin != "files"
    }
    if len(jobs) > 1:
        first, second, *_ = jobs.values()
        raise UsageError(f"The snapshots are of different jobs: {first}, and {second}.", "Give one job's at a time.")
