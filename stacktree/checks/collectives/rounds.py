"""The check as one rank runs it: a roll call, pairs, then all ranks together.

Each step runs on a thread that can be left behind, and ends with a meeting at which all ranks learn how it went.
"""

from __future__ import annotations

import os
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from itertools import count
from pathlib import Path

import torch
import torch.distributed as dist

from stacktree.checks import stacks, units
from stacktree.checks.collectives import findings, launch, machine, pairs, plan
from stacktree.checks.collectives.board import STORE_SECONDS, Board, LostContact, Minutes
from stacktree.checks.collectives.communicator import Communicator
from stacktree.checks.collectives.evidence import Evidence
from stacktree.checks.collectives.pairs import Link, Pair
from stacktree.checks.collectives.plan import Case, Machine, Options, Trial
from stacktree.checks.deadline import Overdue, first_line, within
from stacktree.checks.result import Result
from stacktree.fanout import Target
from stacktree.watch import enable

_SECOND_CHANCES = 3  # for a pair that seems slow: a busy moment must not cost a host its place
_round_numbers = count()  # alike on all ranks, also over several checks in one process


class _Ended(Exception):
    """A problem, which the evidence holds, leaves nothing more to try."""


class Rounds:
    def __init__(
        self,
        store: dist.Store,
        place: launch.Place,
        options: Options,
        device: torch.device | None = None,
        progress: Callable[[str], None] = lambda doing: None,
    ) -> None:
        self._store, self._place, self._options, self._progress = store, place, options, progress
        self._rank, self._device = place.rank, device
        self._settings = machine.settings()
        self._attached = not options.attach
        self.board = Board(store, place.rank, place.world_size)
        self.evidence = Evidence(place.world_size)

    @property
    def reports(self) -> bool:
        """The lowest rank that is present speaks for all."""
        return self._rank == next(iter(self.board.present), None)

    def run(self) -> None:
        """Raises LostContact."""
        with suppress(_Ended):
            self._roll_call()
            self._describe_hosts()
            self._try_pairs()
            self._try_all()
        if self.reports:
            posts = (self.board.read(f"host/{host}", Machine) for host in pairs.ranks_by_host(self.evidence.hosts))
            self.evidence.machines = [post for post in posts if post]

    def leave(self) -> None:
        """Only after the report: launchers kill all ranks as soon as one has failed."""
        with suppress(LostContact):
            self.board.meet(Trial(), STORE_SECONDS)
            self.board.leave()

    def _step(self, doing: str, work: Callable[[], Trial]) -> Minutes:
        self._progress(doing)
        timeout = self._options.timeout
        try:
            trial = within(timeout, work)
        except Overdue:
            trial = Trial(overdue=True)
        except Exception as error:
            trial = Trial(error=first_line(error))
        minutes = self.board.meet(trial, timeout + min(timeout, STORE_SECONDS))
        self.evidence.members |= {rank: each.member for rank, each in minutes.trials.items() if each.member}
        if minutes.absent:
            self.evidence.problems.append(findings.absence(self.evidence, minutes.absent, doing, launch.step_hosts()))
        return minutes

    def _attach_if_stuck(self, minutes: Minutes) -> None:
        if not self._attached and (minutes.absent or any(trial.overdue for trial in minutes.trials.values())):
            self._attached = True
            self._progress("reading the stacks")
            enable()  # only now, since the process may be a training script that did not ask for it
            if self.reports:  # on a thread, so that this rank is seen like the others
                threading.Thread(target=self._attach, daemon=True).start()
            stuck = minutes.trials.get(self._rank, Trial()).overdue
            found = (self.board.overhear if stuck else self.board.read)("stacks", Result, stacks.SECONDS)
            self.evidence.notes += found.notes if found else ["The stacks could not be read in time."]
            if found:
                self.evidence.verdict, self.evidence.folder = found.verdict, found.folder

    def _attach(self) -> None:
        found = Result(check="", scope="", folder=self.evidence.folder)
        stacks.add_verdict(found, attach_target(self.evidence))
        with suppress(LostContact):
            self.board.post("stacks", found)

    def _insist(self, doing: str, minutes: Minutes) -> None:
        """End the check unless every rank finished the step."""
        self._attach_if_stuck(minutes)
        if not minutes.absent:  # which explains the others' errors
            self.evidence.problems += findings.failures(self.evidence, minutes.trials, doing, self._options.timeout)
        if self.evidence.problems:
            raise _Ended

    def _roll_call(self) -> None:
        def describe() -> Trial:
            self._device = self._device or machine.choose_device(self._place.local_rank)
            return Trial(member=machine.describe_rank(self._device, self._options.max_size))

        minutes = self._step("the roll call", describe)
        self._open_folder()
        self.evidence.problems += findings.misplacements(self.evidence)
        self._insist("the roll call", minutes)
        self.evidence.max_size = plan.fitting_size(self.evidence.members)
        if self.evidence.max_size < min(member.max_size for member in self.evidence.members.values()):
            self.evidence.notes.append(f"Sizes stop at {units.size(self.evidence.max_size)} to fit free memory.")

    def _open_folder(self) -> None:
        """The ranks' clocks give different default names."""
        if self.reports:
            self.board.post("folder", self._options.folder)
        if folder := self.board.read("folder", str, STORE_SECONDS):
            self.evidence.folder = folder
            with suppress(OSError):  # saving the result will say so
                Path(folder).mkdir(parents=True, exist_ok=True)
                machine.keep_nccl_log(Path(folder), self._rank)

    def _describe_hosts(self) -> None:
        host = self.evidence.hosts[self._rank]

        def describe() -> Trial:
            if self._device and self._rank == pairs.ranks_by_host(self.evidence.hosts)[host][0]:
                described = machine.describe_host(self._device, self._settings, self._options.timeout / 2)
                self.board.post(f"host/{host}", described)
            return Trial()

        self._insist("the survey of the hosts", self._step("the survey of the hosts", describe))

    def _communicator(self, number: int, members: Pair | range) -> Communicator:
        return Communicator(self._store, f"stacktree-{number}-{members[0]}", members, self._rank, self._device)

    def _close(self, communicator: Communicator, broken: bool) -> None:
        with suppress(Overdue, RuntimeError):
            within(min(self._options.timeout, STORE_SECONDS) / 2, partial(communicator.close, broken))

    def _try_pairs(self) -> None:
        """Before all ranks together, which one dead link would hang without telling which."""
        schedule = pairs.schedule(self.evidence.hosts)
        for matches in schedule:
            self._try_round(matches)
        if any(link.fault in ("error", "timeout") for link in self.evidence.links.values()):
            raise _Ended
        for matches in schedule * _SECOND_CHANCES:
            if self._slow_pairs().intersection(matches):
                self._try_round(matches)
        self.evidence.slow = self._slow_pairs()

    def _slow_pairs(self) -> set[Pair]:
        return pairs.slow(self.evidence.links, self.evidence.hosts, self.evidence.backend == "nccl")

    def _try_round(self, matches: list[Pair]) -> None:
        number = next(_round_numbers)
        case = Case("all_reduce", "float32", min(self.evidence.max_size, plan.PAIR_SIZE))
        mine = next((pair for pair in matches if self._rank in pair), None)
        communicator = self._communicator(number, mine) if mine else None
        minutes = self._step("the pairwise round", partial(communicator.measure, case) if communicator else Trial)
        self._attach_if_stuck(minutes)
        if not minutes.absent:
            for pair in matches:
                self._record(pair, [minutes.trials.get(rank, Trial()) for rank in pair])
        if mine and communicator:
            self._close(communicator, bool(minutes.absent or self.evidence.links[mine].fault))
        if minutes.absent:
            raise _Ended

    def _record(self, pair: Pair, trials: list[Trial]) -> None:
        link, timing = self.evidence.links.get(pair, Link()), trials[0].timing
        if error := trials[0].error or trials[1].error:
            link = Link(None, "error", error)
        elif any(trial.overdue for trial in trials):
            link = Link(None, "timeout", f"no result within {self._options.timeout:g} s")
        elif wrong := trials[0].wrong or trials[1].wrong:
            link = Link(None, "wrong-result", findings.describe(wrong))
        elif timing:
            rate = plan.bus_bandwidth("all_reduce", timing.bytes, timing.min_us, 2)
            link = Link(max(rate, link.gb_per_s or 0))
        self.evidence.links[pair] = link

    def _try_all(self) -> None:
        communicator = self._communicator(next(_round_numbers), range(self._place.world_size))
        members = self.evidence.members.values()
        dtypes = [dtype for dtype in plan.DTYPES if all(dtype in member.dtypes for member in members)]
        try:
            for size in plan.sizes(self.evidence.max_size):
                if self._would_take_too_long(size):
                    break
                for case in (Case(operation, dtype, size) for operation in plan.OPERATIONS for dtype in dtypes):
                    self._try_case(communicator, case)
        finally:
            self._close(communicator, bool(self.evidence.problems))

    def _would_take_too_long(self, size: int) -> bool:
        """A slow network is no hang."""
        done = max((case.size for case in self.evidence.timings), default=0)
        times = [timing.min_us / 1e6 for case, timing in self.evidence.timings.items() if case.size == done]
        if not times or max(times) * size / done * (plan.WARM_UPS + plan.MIN_RUNS) < self._options.timeout / 2:
            return False
        self.evidence.max_size = done
        self.evidence.notes.append(f"Sizes stop at {units.size(done)}: larger ones would need a longer timeout.")
        return True

    def _try_case(self, communicator: Communicator, case: Case) -> None:
        minutes = self._step(f"the {case}", partial(communicator.measure, case))
        self._insist(f"the {case}", minutes)
        if timing := minutes.trials[0].timing:
            self.evidence.timings[case] = timing
        if wrong := {rank: trial.wrong for rank, trial in minutes.trials.items() if trial.wrong}:
            self.evidence.wrong[case] = wrong


def attach_target(evidence: Evidence) -> Target:
    """Without Slurm, only this host's ranks. One that never joined can be found only through its launcher."""
    if launch.step() and (len(launch.step_hosts()) > 1 or "LOCAL_RANK" not in os.environ):
        return Target(job=launch.step())
    if len(evidence.members) < evidence.world_size and os.getppid() > 1:
        return Target(pids=(os.getppid(),))
    here = [member.pid for member in evidence.members.values() if member.host == launch.this_host()]
    return Target(pids=tuple(pid for pid in here if Path(f"/proc/{pid}").exists()) or (os.getpid(),))
