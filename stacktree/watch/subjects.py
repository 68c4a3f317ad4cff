"""The things that can be watched: a job that the user names, or the command that we have started."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Iterable
from contextlib import closing
from dataclasses import replace

from stacktree.agent import proc
from stacktree.agent.sample import threads
from stacktree.fanout import Request, Target
from stacktree.fanout.assembly import assemble
from stacktree.fanout.collector import Collector
from stacktree.fanout.targets import check, is_slurm, resolve
from stacktree.fanout.transports.base import Transport
from stacktree.fanout.transports.slurm_client import SlurmClient
from stacktree.fanout.transports.slurm_jobs import JobId, Step, find_job, list_rows, list_steps, own_running_jobs
from stacktree.fanout.transports.slurm_states import Phase
from stacktree.model import ray
from stacktree.model.errors import StacktreeError
from stacktree.model.snapshot import Snapshot
from stacktree.watch import evidence, family
from stacktree.watch.evidence import Evidence
from stacktree.watch.history import has_living_ranks
from stacktree.watch.pods import Pods
from stacktree.watch.watcher import Subject

_BUSY_SHARE = 0.1  # of a core


def named(target: Target, timeout: float) -> Subject:
    """Raises StacktreeError if there is no such job. One that is still in the queue will do."""
    check(target)
    if is_slurm(target):
        job = SlurmJob(target, timeout)
        job.locate()
        return job
    if target.pods:
        return Pods(target, timeout)
    transport = resolve(target, timeout)
    if target.pids:
        return Processes(transport, target.pids)
    with closing(Collector(transport, Request(samples=1, timeout=timeout, gpus=False)).stream()) as records:
        return Hosts(transport, assemble(transport, records))


class Processes(Subject):
    def __init__(self, transport: Transport, pids: Iterable[int]) -> None:
        self._transport = transport
        self._roots = list(filter(None, map(proc.stat, pids)))

    def locate(self) -> Transport:
        return self._transport

    def has_ended(self) -> bool:
        return not any(map(family.lives, self._roots))

    def stays_put(self) -> bool:
        return not self.has_ended()


class Hosts(Subject):
    """Nothing but its ranks tells of a job on plain hosts, so it has ended when they have."""

    def __init__(self, transport: Transport, first: Snapshot) -> None:
        self._transport = transport
        self._programs = _ranks_programs(first)
        self._rounds_without = 0

    def locate(self) -> Transport:
        return self._transport

    def has_ended(self) -> bool:
        return self._rounds_without >= 2  # one may fall into a restart of its ranks

    def stays_put(self) -> bool:
        return True

    def works_unseen(self, latest: Snapshot) -> bool:
        """Once it has ended, the agents find whatever other Python program the user has there."""
        self._programs = self._programs or _ranks_programs(latest)
        ours = has_living_ranks(latest) and (not self._programs or bool(self._programs & _ranks_programs(latest)))
        reached = bool(latest.nodes or not latest.notes)
        self._rounds_without = self._rounds_without + 1 if reached and not ours else 0
        return not ours


def _ranks_programs(snapshot: Snapshot) -> set[str]:
    return {ray.program_of(process.label) for _, process in snapshot.processes() if process.rank is not None}


class SlurmJob(Subject):
    """It lasts through the queue, suspensions and requeues."""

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
        return None if self.is_waiting() else resolve(self._target, self._client.timeout)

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


class Command(Subject):
    """All that descends from this process; or, while some of that is `srun`, the steps that it has started."""

    def __init__(self, members: Callable[[], list[proc.Stat]], timeout: float) -> None:
        self._members, self._timeout = members, timeout
        self._sruns: set[int] = set()
        self._checked = 0.0
        self._efforts: dict[int, tuple[int, int]] = {}
        self._measured = time.monotonic()

    def locate(self) -> Transport:
        self._sruns = self._find_sruns()
        step = self._step() if self._sruns else None
        return resolve(Target(job=step) if step else Target(pids=(os.getpid(),)), self._timeout)

    def look(self, request: Request) -> Evidence:
        try:
            found = evidence.take(self.locate(), request)
        except StacktreeError as error:
            found = evidence.lacking(error)
        if self._sruns and not found.snapshot.nodes:  # its srun may be a side show
            local = evidence.take(resolve(Target(pids=(os.getpid(),)), self._timeout), request)
            return local if local.snapshot.nodes else found
        return found

    def has_ended(self) -> bool:
        return False  # whoever started it knows that, and stops the watcher

    def stays_put(self) -> bool:
        if time.monotonic() < self._checked + 1:
            return True
        self._checked = time.monotonic()
        return self._find_sruns() == self._sruns

    def works_unseen(self, latest: Snapshot) -> bool:
        """Beside ranks, only CPU time counts: a launcher relays their heartbeats."""
        before = self._efforts
        elapsed = time.monotonic() - self._measured
        self._efforts = {member.pid: _effort(member.pid) for member in self._members()}
        self._measured = time.monotonic()
        if not has_living_ranks(latest):
            return bool(self._sruns) or self._efforts != before
        sampled = {member.pid for _, rank in latest.processes() for member in (rank, *rank.children)}
        others = (before.keys() & self._efforts.keys()) - sampled
        busy_ms = max(_BUSY_SHARE * 1000 * elapsed, 20)
        return any(self._efforts[pid][0] - before[pid][0] > busy_ms for pid in others)

    def _find_sruns(self) -> set[int]:
        """An srun forks a helper as soon as it has its step, so this changes then too."""
        return {member.pid for member in self._members() if member.name == "srun"}

    def _step(self) -> str | None:
        """Return `4242.0`, or `4242` for several steps; None while srun waits for its nodes."""
        client = SlurmClient(self._timeout)
        steps: set[tuple[str, str]] = set()
        for job in _own_jobs(client):
            steps.update((step.job, step.number) for step in list_steps(client, job) if self._has_started(step))
        if not steps:
            return None
        job, number = max(steps)
        return f"{job}.{number}" if len(steps) == 1 else job

    def _has_started(self, step: Step) -> bool:
        this_host = os.uname().nodename.partition(".")[0]
        return step.srun_pid in self._sruns and step.srun_host.partition(".")[0] == this_host


def _own_jobs(client: SlurmClient) -> list[str]:
    inherited = os.environ.get("SLURM_JOB_ID", "")
    if inherited.isdigit():
        return [inherited]
    return [row.raw_id for row in own_running_jobs(client)]


def _effort(pid: int) -> tuple[int, int]:
    """Return the CPU time in milliseconds, and the bytes read and written."""
    found = list(filter(None, (threads.activity(pid, tid) for tid in proc.numbered(f"/proc/{pid}/task"))))
    return sum(thread.cpu_ms for thread in found), sum(thread.io_bytes for thread in found)
