"""The command that we have started, as something to watch."""

from __future__ import annotations

import os
import time
from collections.abc import Callable

from msgspec.structs import replace

from stacktree.agent import proc
from stacktree.agent.sample.others import OthersMeter
from stacktree.analysis.stall import JobState
from stacktree.fanout import Request, Target
from stacktree.fanout.targets import resolve
from stacktree.fanout.transports.base import Transport
from stacktree.fanout.transports.slurm_client import SlurmClient
from stacktree.fanout.transports.slurm_jobs import Step, list_steps, own_running_jobs
from stacktree.flow import last_look
from stacktree.flow.last_look import Capture
from stacktree.model.errors import StacktreeError
from stacktree.model.snapshot import OtherWork, Snapshot, busiest
from stacktree.watch.history import has_living_ranks
from stacktree.watch.watcher import Subject, without_ranks

_SRUN_CHECK_SECONDS = 1.0


class WatchedCommand(Subject):
    """Every descendant of this process. While one of them is `srun`, it is the Slurm steps that this has started."""

    stalls = frozenset({JobState.STALLED})  # a stall ends the command, so a stall of only a part is not enough

    def __init__(self, members: Callable[[], list[proc.Stat]], timeout: float) -> None:
        self._members = members
        self._timeout = timeout
        self._sruns: set[int] = set()
        self._sruns_checked_at = 0.0
        self._is_remote = False
        self._work_meter = OthersMeter()

    def locate(self) -> Transport:
        self._sruns = self._find_sruns()
        step = self._step() if self._sruns else None
        self._is_remote = step is not None
        if step:
            return resolve(Target(job=step), self._timeout)
        return self._this_host()

    def look(self, request: Request) -> Capture:
        """Return one look at the command. If that fails, the snapshot has only a note with the reason."""
        try:
            found = last_look.take(self.locate(), request)
        except StacktreeError as error:
            found = Capture.of_error(error)
        if self._sruns and not found.snapshot.nodes:  # its srun may not be the part that matters
            local = last_look.take(self._this_host(), request)
            if local.snapshot.nodes:
                found = local
        return found.merged()

    def has_ended(self) -> bool:
        return False  # whoever started it knows that, and stops the watcher

    def stays_put(self) -> bool:
        if time.monotonic() < self._sruns_checked_at + _SRUN_CHECK_SECONDS:
            return True
        self._sruns_checked_at = time.monotonic()
        return self._find_sruns() == self._sruns

    def own_part(self, latest: Snapshot) -> Snapshot:
        """Return the round, and with it the work of those of the command's processes that it does not show."""
        other_work = OtherWork(*self._work_meter.measure(self._not_shown(latest)))
        waits_in_queue = bool(self._sruns) and not self._is_remote
        if waits_in_queue:
            return Snapshot()
        if has_living_ranks(latest):
            return replace(latest, others=(busiest([other_work, *latest.others]),))
        look_failed = not latest.nodes and latest.notes
        if look_failed or self._sruns:
            return without_ranks(latest)
        return Snapshot(others=(other_work,))

    def _not_shown(self, latest: Snapshot) -> list[proc.Stat]:
        """Return the members that are neither ranks of this round nor their descendants."""
        members = self._members()
        ranks = {process.pid for _, process in latest.processes() if process.pid}
        shown = set(proc.ProcessTable().family(ranks))
        return [member for member in members if shown.isdisjoint((member.pid, member.parent))]

    def _this_host(self) -> Transport:
        return resolve(Target(pids=(os.getpid(),)), self._timeout)

    def _find_sruns(self) -> set[int]:
        """Return the pids of the command's sruns. An srun forks a helper once it has its step, so they change then."""
        return {member.pid for member in self._members() if member.name == "srun"}

    def _step(self) -> str | None:
        """Return `4242.0`, or `4242` for several steps; None while srun waits for its nodes."""
        client = SlurmClient(self._timeout)
        steps: set[tuple[str, str]] = set()
        for job in _own_jobs(client):
            for step in list_steps(client, job):
                if self._is_ours(step):
                    steps.add((step.job, step.number))
        if not steps:
            return None
        job, number = max(steps)
        return f"{job}.{number}" if len(steps) == 1 else job

    def _is_ours(self, step: Step) -> bool:
        """Return whether one of the command's sruns has started this step."""
        this_host = os.uname().nodename.partition(".")[0]
        return step.srun_pid in self._sruns and step.srun_host.partition(".")[0] == this_host


def _own_jobs(client: SlurmClient) -> list[str]:
    inherited = os.environ.get("SLURM_JOB_ID", "")
    if inherited.isdigit():
        return [inherited]
    return [row.raw_id for row in own_running_jobs(client)]
