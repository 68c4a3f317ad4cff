"""A job that the user names, as something to watch."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

from stacktree.agent import proc
from stacktree.fanout import Request, Target, collect
from stacktree.fanout.targets import check, is_slurm, resolve
from stacktree.fanout.transports.base import Transport
from stacktree.fanout.transports.slurm_client import SlurmClient
from stacktree.fanout.transports.slurm_jobs import JobId, find_job, list_rows
from stacktree.fanout.transports.slurm_states import Phase
from stacktree.model import ray
from stacktree.model.errors import StacktreeError
from stacktree.model.snapshot import Snapshot
from stacktree.watch import family
from stacktree.watch.history import has_living_ranks
from stacktree.watch.pods import WatchedPods
from stacktree.watch.watcher import Subject, without_ranks


def named(target: Target, timeout: float) -> Subject:
    """Return the job, which may still be in the queue. Raises StacktreeError if there is none."""
    check(target)
    if is_slurm(target):
        job = WatchedSlurmJob(target, timeout)
        job.locate()
        return job
    if target.pods:
        return WatchedPods(target, timeout)
    transport = resolve(target, timeout)
    if target.pids:
        return WatchedProcesses(transport, target.pids)
    first = collect(transport, Request(samples=1, timeout=timeout, gpus=False))
    return WatchedHosts(transport, first)


class WatchedProcesses(Subject):
    """Processes on this host, with their descendants."""

    def __init__(self, transport: Transport, pids: Iterable[int]) -> None:
        self._transport = transport
        self._roots = list(filter(None, map(proc.stat, pids)))

    def locate(self) -> Transport:
        return self._transport

    def has_ended(self) -> bool:
        return not any(map(family.is_alive, self._roots))

    def stays_put(self) -> bool:
        return not self.has_ended()


class WatchedHosts(Subject):
    """A job on plain hosts. No scheduler knows it, so it has ended when its ranks have."""

    def __init__(self, transport: Transport, first: Snapshot) -> None:
        self._transport = transport
        self._programs = _programs_of_ranks(first)
        self._rounds_without_ranks = 0

    def locate(self) -> Transport:
        return self._transport

    def has_ended(self) -> bool:
        return self._rounds_without_ranks >= 2  # a single one may have come while the ranks restarted

    def stays_put(self) -> bool:
        return True

    def own_part(self, latest: Snapshot) -> Snapshot:
        """Return the round if it shows the job's program. After the job, the agents find any other Python program."""
        programs = _programs_of_ranks(latest)
        self._programs = self._programs or programs
        same_program = not self._programs or bool(self._programs & programs)
        if has_living_ranks(latest) and same_program:
            self._rounds_without_ranks = 0
            return latest
        was_reached = bool(latest.nodes) or not latest.notes
        if was_reached:
            self._rounds_without_ranks += 1
        else:
            self._rounds_without_ranks = 0
        return without_ranks(latest)


def _programs_of_ranks(snapshot: Snapshot) -> set[str]:
    return {ray.program_of(process.label) for _, process in snapshot.processes() if process.rank is not None}


class WatchedSlurmJob(Subject):
    """A Slurm job or step. Watching goes on while it is queued, suspended or requeued."""

    def __init__(self, target: Target, timeout: float) -> None:
        self._client = SlurmClient(timeout, target.clusters)
        self._target = replace(target, job=target.job or find_job(self._client, None).id)
        self._id = JobId.parse(self._target.job or "")
        self._step_is_to_come = False

    def is_waiting(self) -> bool:
        """Return whether it does not run now, but may later."""
        phases = self._phases()
        return Phase.RUNNING not in phases and bool(phases - {Phase.ENDED})

    def locate(self) -> Transport | None:
        if self.is_waiting():
            return None
        return resolve(self._target, self._client.timeout)

    def has_ended(self) -> bool:
        try:
            phases = self._phases()
            if Phase.RUNNING in phases:
                return self._step_has_ended()
        except StacktreeError:
            return False  # a controller that does not answer has not ended the job
        self._step_is_to_come = True
        return phases <= {Phase.ENDED}

    def _step_has_ended(self) -> bool:
        if self._id.step is None:
            return False
        if self._id.step in find_job(self._client, self._id.without_step).steps():
            self._step_is_to_come = False
            return False
        return not self._step_is_to_come

    def stays_put(self) -> bool:
        return True  # our step ends with the job

    def _phases(self) -> set[Phase]:
        return {row.phase for row in list_rows(self._client, self._id.job)}
