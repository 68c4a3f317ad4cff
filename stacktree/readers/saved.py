"""Several snapshots, given together."""

from __future__ import annotations

from stacktree.model.errors import UsageError
from stacktree.model.snapshot import Snapshot, merge
from stacktree.readers import runs


def latest_run(snapshots: dict[str, Snapshot]) -> Snapshot:
    """Return one snapshot of the job's latest run. The keys are file names. Of each host, the latest counts."""
    if len(snapshots) == 1:
        return next(iter(snapshots.values()))
    _check_same_job(snapshots)
    names = sorted(snapshots, key=lambda name: snapshots[name].job.taken, reverse=True)
    parts = []
    later = _LaterSnapshots()
    for index, name in enumerate(names):
        snapshot = snapshots[name]
        if snapshot.job.origin == "files":
            parts.append(snapshot)
        elif later.contradicts(snapshot):
            parts.append(Snapshot(notes=(runs.left_out(names[index:], "an earlier run of the job"),)))
            break
        else:
            parts.append(_without_hosts(snapshot, later.hosts, name))
            later.add(snapshot)
    return merge(parts)


class _LaterSnapshots:
    """What the later snapshots show of the job."""

    def __init__(self) -> None:
        self.hosts: set[str] = set()  # that showed processes
        self._all_hosts: set[str] = set()  # empty unless a snapshot covers the whole job
        self._places: dict[int, tuple[str, int | None]] = {}  # the host and pid of each rank
        self._world_size: int | None = None

    def add(self, snapshot: Snapshot) -> None:
        self._world_size = self._world_size or snapshot.job.world_size
        if snapshot.job.whole:
            self._all_hosts.update(node.host for node in snapshot.nodes)
        for node, process in snapshot.processes():
            self.hosts.add(node.host)
            if process.rank is not None:
                self._places.setdefault(process.rank, (node.host, process.pid))

    def contradicts(self, earlier: Snapshot) -> bool:
        """Return whether the job must have been restarted since."""
        if self._world_size and earlier.job.world_size not in (None, self._world_size):
            return True
        for node, process in earlier.processes():
            place = node.host, process.pid
            if self._all_hosts and node.host not in self._all_hosts:
                return True
            if process.rank is not None and self._places.get(process.rank, place) != place:
                return True
        return False


def _without_hosts(snapshot: Snapshot, hosts: set[str], name: str) -> Snapshot:
    nodes = tuple(node for node in snapshot.nodes if node.host not in hosts)
    if len(nodes) == len(snapshot.nodes):
        return snapshot
    note = f"{name} and a later snapshot have hosts in common. For those, the later one is used."
    return Snapshot(nodes=nodes, sources=snapshot.sources, notes=(note,))


def _check_same_job(snapshots: dict[str, Snapshot]) -> None:
    jobs = {}
    for name, snapshot in snapshots.items():
        job = snapshot.job
        if job.origin != "files":
            jobs[job.slurm_id, job.name] = f"{name} is from {job.name or 'another job'}"
    if len(jobs) > 1:
        first, second, *_ = jobs.values()
        remedy = "Give the snapshots of one job only, or use `stacktree compare`."
        raise UsageError(f"The snapshots are from different jobs: {first}, and {second}.", remedy)
