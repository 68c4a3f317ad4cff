"""The command that we have started, as something to watch."""

from __future__ import annotations

import os
import time
from collections.abc import Callable

from msgspec.structs import replace

from stacktree.agent import proc
from stacktree.agent.sample.others import OthersMeter
from stacktree.analysis.stall import State
from stacktree.fanout import Request, Target
from stacktree.fanout.targets import resolve
from stacktree.fanout.transports.base import Transport
from stacktree.fanout.transports.slurm_client import SlurmClient
from stacktree.fanout.transports.slurm_jobs import Step, list_steps, own_running_jobs
from stacktree.flow import last_look
from stacktree.flow.last_look import Evidence
from stacktree.model.errors import StacktreeError
from stacktree.model.snapshot import OtherWork, Snapshot, busiest
from stacktree.watch.history import has_living_ranks
from stacktree.watch.watcher import Subject, without_ranks

_SRUN_CHECK_SECONDS = 1.0


class Command(Subject):
    """All that descends from this process; or, while some of that is `srun`, the steps that it has started."""

    stalls = frozenset({State.STALLED})  # it will be ended, so all of it must be seen

    def __init__(self, members: Callable[[], list[proc.Stat]], timeout: float) -> None:
        self._members = members
        self._timeout = timeout
        self._sruns: set[int] = set()
        self._checked = 0.0
        self._is_remote = False
        self._meter = OthersMeter()

    def locate(self) -> Transport:
        self._sruns = self._find_sruns()
        step = self._step() if self._sruns else None
        self._is_remote = step is not None
        return resolve(Target(job=step), self._timeout) if step else self._here()

    def look(self, request: Request) -> Evidence:
        """Return one look at it. If that fails, the evidence has only the reason."""
        try:
            found = last_look.take(self.locate(), request)
        except StacktreeError as error:
            found = Evidence.of_error(error)
        if self._sruns and not found.snapshot.nodes:  # its srun may not be the part that matters
            local = last_look.take(self._here(), request)
            found = local if local.snapshot.nodes else found
        return found.merged()

    def has_ended(self) -> bool:
        return False  # whoever started it knows that, and stops the watcher

    def stays_put(self) -> bool:
        if time.monotonic() < self._checked + _SRUN_CHECK_SECONDS:
            return True
        self._checked = time.monotonic()
        return self._find_sruns() == self._sruns

    def own_part(self, latest: Snapshot) -> Snapshot:
        """Return the round with the work of the command's processes that it does not show."""
        spent = OtherWork(*self._meter.measure(self._not_shown(latest)))
        in_queue = bool(self._sruns) and not self._is_remote
        if in_queue:
            return Snapshot()
        if has_living_ranks(latest):
            return replace(latest, others=(busiest([spent, *latest.others]),))
        has_failed = not latest.nodes and latest.notes
        return without_ranks(latest) if has_failed or self._sruns else Snapshot(others=(spent,))

    def _not_shown(self, latest: Snapshot) -> list[proc.Stat]:
        """Return the members that are neither ranks of this round nor their descendants."""
        members = self._members()
        ranks = {process.pid for _, process in latest.processes() if process.pid}
        shown = set(proc.Table().family(ranks))
        return [member for member in members if member.pid not in shown and member.parent not in shown]

    def _here(self) -> Transport:
        return resolve(Target(pids=(os.getpid(),)), self._timeout)

    def _find_sruns(self) -> set[int]:
        """Return their pids. An srun forks a helper as soon as it has its step, so this changes then too."""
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
