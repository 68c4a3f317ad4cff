"""The things that can be watched: a job that the user names, or the command that we have started."""

from __future__ import annotations

import os
import re
import time
from collections.abc import Callable, Iterable
from contextlib import closing
from dataclasses import replace

from stacktree.agent import proc
from stacktree.agent.sample import threads
from stacktree.fanout import Request, Target
from stacktree.fanout.assembly import assemble
from stacktree.fanout.collector import Collector
from stacktree.fanout.targets import resolve
from stacktree.fanout.transports.base import Transport
from stacktree.fanout.transports.slurm_jobs import ask, find_job
from stacktree.model.errors import StacktreeError
from stacktree.model.snapshot import Snapshot
from stacktree.watch import evidence, family
from stacktree.watch.evidence import Evidence
from stacktree.watch.history import has_living_ranks
from stacktree.watch.watcher import Subject

_WAITING = frozenset({"PENDING", "CONFIGURING", "SUSPENDED", "REQUEUED", "REQUEUE_HOLD", "RESIZING", "STOPPED"})
_BUSY_SHARE = 0.1  # of a core


def named(target: Target, timeout: float) -> Subject:
    """Raises StacktreeError if there is no such job. One that is still in the queue will do."""
    if target.job is not None and not target.pids and (job := SlurmJob(target, timeout)).is_queued():
        return job
    transport = resolve(target, timeout)
    if target.pids:
        return Processes(transport, target.pids)
    if (found := transport.job([], alone=True)).slurm_id:
        return SlurmJob(replace(target, job=target.job or found.name.removeprefix("job ")), timeout)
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
    return {process.label for _, process in snapshot.processes() if process.rank is not None}


class SlurmJob(Subject):
    def __init__(self, target: Target, timeout: float) -> None:
        self._target, self._timeout = target, timeout
        self._id, _, self._step = str(target.job).strip().partition(".")

    def is_queued(self) -> bool:
        states = self._states() if re.fullmatch(r"[0-9_+]+", self._id) else set()
        return "RUNNING" not in states and not _WAITING.isdisjoint(states)

    def locate(self) -> Transport | None:
        return None if self.is_queued() else resolve(self._target, self._timeout)

    def has_ended(self) -> bool:
        try:
            states = self._states()
            if self._step and "RUNNING" in states:
                return self._step not in find_job(self._id, self._timeout).steps()
        except StacktreeError:
            return False  # a controller that does not answer has not ended the job
        return states.isdisjoint({"RUNNING", *_WAITING})

    def stays_put(self) -> bool:
        return True  # our step ends with the job

    def _states(self) -> set[str]:
        job = self._id.partition("+")[0]
        return set(ask(["squeue", "--noheader", "--all", f"--jobs={job}", "--format=%T"], self._timeout))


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
        before, elapsed = self._efforts, time.monotonic() - self._measured
        self._efforts, self._measured = {each.pid: _effort(each.pid) for each in self._members()}, time.monotonic()
        if not has_living_ranks(latest):
            return bool(self._sruns) or self._efforts != before
        sampled = {each.pid for _, process in latest.processes() for each in (process, *process.children)}
        others = (before.keys() & self._efforts.keys()) - sampled
        return any(self._efforts[pid][0] - before[pid][0] > max(_BUSY_SHARE * 1000 * elapsed, 20) for pid in others)

    def _find_sruns(self) -> set[int]:
        """An srun forks a helper as soon as it has its step, so this changes then too."""
        return {each.pid for each in self._members() if each.name == "srun"}

    def _step(self) -> str | None:
        """`4242.0`, or `4242` for several steps; None while srun waits for its nodes."""
        steps = [step for job in self._own_jobs() for step in self._steps_of(job)]
        return steps[0] if len(steps) == 1 else steps[0].partition(".")[0].partition("+")[0] if steps else None

    def _own_jobs(self) -> list[str]:
        inherited = os.environ.get("SLURM_JOB_ID", "")
        if inherited.isdigit():
            return [inherited]
        query = ["squeue", "--noheader", "--all", "--states=RUNNING", f"--user={os.getuid()}", "--format=%A"]
        return sorted(filter(str.isdigit, ask(query, self._timeout)), key=int, reverse=True)

    def _steps_of(self, job: str) -> list[str]:
        host = os.uname().nodename.partition(".")[0]
        lines = ask(["scontrol", "--oneliner", "show", "step", job], self._timeout)
        found = filter(None, (re.match(r"StepId=(\S+) .* SrunHost:Pid=(\S+):(\d+)", line) for line in lines))
        return [step[1] for step in found if int(step[3]) in self._sruns and step[2].partition(".")[0] == host]


def _effort(pid: int) -> tuple[int, int]:
    """CPU time in milliseconds, and bytes read and written."""
    found = list(filter(None, (threads.activity(pid, tid) for tid in proc.numbered(f"/proc/{pid}/task"))))
    return sum(each.cpu_ms for each in found), sum(each.io_bytes for each in found)
