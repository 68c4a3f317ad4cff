"""The check as one rank runs it: a roll call, pairs, then all ranks together.

Each step runs on a thread that can be left behind, and ends with a barrier at which all ranks learn how it went.
"""

from __future__ import annotations

import os
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from itertools import count, product
from pathlib import Path

import torch
import torch.distributed as dist

from stacktree.checks import stacks, units
from stacktree.checks.collectives import findings, launcher_env, machine, pairs, plan
from stacktree.checks.collectives.coordinator import STORE_SECONDS, Coordinator, LostContact, StepOutcome
from stacktree.checks.collectives.observations import Observations
from stacktree.checks.collectives.pairs import Pair, PairResult
from stacktree.checks.collectives.plan import CollectiveCase, Machine, Options, RankStatus
from stacktree.checks.collectives.probe_group import ProbeGroup
from stacktree.checks.deadline import TimedOut, first_line, within
from stacktree.checks.result import Result
from stacktree.fanout import Target
from stacktree.watch import enable

_SLOW_RETRIES = 3  # for a pair that seems slow: one busy moment must not get a host blamed
_round_numbers = count()  # alike on all ranks, also over several checks in one process


class _Ended(Exception):
    """A problem, which the observations hold, leaves nothing more to try."""


class Rounds:
    def __init__(
        self,
        store: dist.Store,
        place: launcher_env.LaunchInfo,
        options: Options,
        device: torch.device | None = None,
        progress: Callable[[str], None] = lambda doing: None,
    ) -> None:
        self._store = store
        self._place = place
        self._options = options
        self._progress = progress
        self._rank = place.rank
        self._device = device
        self._settings = machine.settings()
        self._may_attach = options.attach
        self._coordinator = Coordinator(store, place.rank, place.world_size)
        self.observations = Observations(place.world_size)

    @property
    def is_reporter(self) -> bool:
        """Whether this rank reports for all, as the lowest one that is present."""
        return self._rank == next(iter(self._coordinator.present), None)

    def run(self) -> None:
        """Fill in `observations`. Raise `LostContact` if the store does not answer."""
        with suppress(_Ended):
            self._roll_call()
            self._describe_hosts()
            self._try_pairs()
            self._try_all()
        if self.is_reporter:
            machines = (
                self._coordinator.read(f"host/{host}", Machine) for host in pairs.ranks_by_host(self.observations.hosts)
            )
            self.observations.machines = [described for described in machines if described]

    def leave(self) -> None:
        """Wait for the others. Call it only after the report: launchers kill all ranks as soon as one has failed."""
        with suppress(LostContact):
            self._coordinator.exchange(RankStatus(), STORE_SECONDS)
            self._coordinator.leave()

    def _step(self, doing: str, work: Callable[[], RankStatus]) -> StepOutcome:
        """Do this rank's work within the timeout, and return how it went on all ranks."""
        self._progress(doing)
        timeout = self._options.timeout
        try:
            status = within(timeout, work)
        except TimedOut:
            status = RankStatus(timed_out=True)
        except Exception as error:
            status = RankStatus(error=first_line(error))

        outcome = self._coordinator.exchange(status, timeout + min(timeout, STORE_SECONDS))
        for rank, its_status in outcome.statuses.items():
            if its_status.member:
                self.observations.members[rank] = its_status.member
        if outcome.absent:
            absence = findings.absence(self.observations, outcome.absent, doing, launcher_env.step_hosts())
            self.observations.problems.append(absence)
        return outcome

    def _attach_if_stuck(self, outcome: StepOutcome) -> None:
        """Add the verdict of an attach, the first time that a rank is absent or has timed out."""
        if not self._may_attach or not outcome.is_stuck:
            return
        self._may_attach = False
        self._progress("reading the stacks")
        enable()  # only now, since the process may be a training script that did not ask for it
        if self.is_reporter:  # on a thread, so that this rank is seen like the others
            threading.Thread(target=self._attach, daemon=True).start()

        if outcome.status_of(self._rank).timed_out:
            found = self._coordinator.read_while_stuck("stacks", Result, stacks.SECONDS)
        else:
            found = self._coordinator.read("stacks", Result, stacks.SECONDS)
        if found is None:
            self.observations.notes.append("The stacks could not be read in time.")
            return
        self.observations.notes += found.notes
        self.observations.verdict = found.verdict
        self.observations.folder = found.folder

    def _attach(self) -> None:
        found = Result(check="", scope="", folder=self.observations.folder)
        stacks.add_verdict(found, attach_target(self.observations))
        with suppress(LostContact):
            self._coordinator.write("stacks", found)

    def _end_on_failure(self, doing: str, outcome: StepOutcome) -> None:
        """End the check unless every rank finished the step."""
        self._attach_if_stuck(outcome)
        if not outcome.absent:  # which explains the others' errors
            self.observations.problems += findings.failures(
                self.observations, outcome.statuses, doing, self._options.timeout
            )
        if self.observations.problems:
            raise _Ended

    def _roll_call(self) -> None:
        def describe() -> RankStatus:
            self._device = self._device or machine.choose_device(self._place.local_rank)
            return RankStatus(member=machine.describe_rank(self._device, self._options.max_size))

        outcome = self._step("the roll call", describe)
        self._open_folder()
        self.observations.problems += findings.misplacements(self.observations)
        self._end_on_failure("the roll call", outcome)
        self.observations.max_size = plan.fitting_size(self.observations.members)
        if self.observations.max_size < min(member.max_size for member in self.observations.members.values()):
            self.observations.notes.append(
                f"Sizes stop at {units.size(self.observations.max_size)} to fit free memory."
            )

    def _open_folder(self) -> None:
        """Use the reporter's folder on all ranks. Their clocks would give different default names."""
        if self.is_reporter:
            self._coordinator.write("folder", self._options.folder)
        if folder := self._coordinator.read("folder", str, STORE_SECONDS):
            self.observations.folder = folder
            with suppress(OSError):  # saving the result will say so
                Path(folder).mkdir(parents=True, exist_ok=True)
                machine.keep_nccl_log(Path(folder), self._rank)

    def _describe_hosts(self) -> None:
        host = self.observations.hosts[self._rank]

        def describe() -> RankStatus:
            first_on_host = pairs.ranks_by_host(self.observations.hosts)[host][0]
            if self._device and self._rank == first_on_host:
                described = machine.describe_host(self._device, self._settings, self._options.timeout / 2)
                self._coordinator.write(f"host/{host}", described)
            return RankStatus()

        doing = "the query of host versions and topology"
        self._end_on_failure(doing, self._step(doing, describe))

    def _new_group(self, number: int, members: Pair | range) -> ProbeGroup:
        return ProbeGroup(self._store, f"stacktree-{number}-{members[0]}", members, self._rank, self._device)

    def _close(self, group: ProbeGroup, broken: bool) -> None:
        with suppress(TimedOut, RuntimeError):
            within(min(self._options.timeout, STORE_SECONDS) / 2, partial(group.close, broken))

    def _try_pairs(self) -> None:
        """Try pairs first: with all ranks together, one dead link would hang them without showing which it is."""
        schedule = pairs.schedule(self.observations.hosts)
        for matches in schedule:
            self._try_round(matches)
        if any(link.failed for link in self.observations.links.values()):
            raise _Ended
        for matches in schedule * _SLOW_RETRIES:
            if self._slow_pairs().intersection(matches):
                self._try_round(matches)
        self.observations.slow = self._slow_pairs()

    def _slow_pairs(self) -> set[Pair]:
        return pairs.slow(self.observations.links, self.observations.hosts, self.observations.backend == "nccl")

    def _try_round(self, matches: list[Pair]) -> None:
        number = next(_round_numbers)
        my_pair = self._my_pair(matches)
        if my_pair is None:
            outcome = self._pair_step(matches, RankStatus)  # nothing to do but hear from the others
        else:
            case = CollectiveCase("all_reduce", "float32", min(self.observations.max_size, plan.PAIR_SIZE))
            group = self._new_group(number, my_pair)
            outcome = self._pair_step(matches, partial(group.measure, case))
            self._close(group, broken=bool(outcome.absent or self.observations.links[my_pair].fault))
        if outcome.absent:
            raise _Ended

    def _my_pair(self, matches: list[Pair]) -> Pair | None:
        for pair in matches:
            if self._rank in pair:
                return pair
        return None

    def _pair_step(self, matches: list[Pair], work: Callable[[], RankStatus]) -> StepOutcome:
        outcome = self._step("the pairwise round", work)
        self._attach_if_stuck(outcome)
        if not outcome.absent:
            for pair in matches:
                self.observations.links[pair] = self._pair_result(pair, outcome)
        return outcome

    def _pair_result(self, pair: Pair, outcome: StepOutcome) -> PairResult:
        """Return the pair's fault in this round, or else its best rate so far."""
        first, second = map(outcome.status_of, pair)
        if error := first.error or second.error:
            return PairResult(None, "error", error)
        if first.timed_out or second.timed_out:
            return PairResult(None, "timeout", f"no result within {self._options.timeout:g} s")
        if wrong := first.wrong or second.wrong:
            return PairResult(None, "wrong-result", findings.describe(wrong))
        earlier = self.observations.links.get(pair, PairResult())
        if first.timing is None:
            return earlier
        rate = plan.bus_bandwidth("all_reduce", first.timing.bytes, first.timing.min_us, 2)
        return PairResult(max(rate, earlier.gb_per_s or 0))

    def _try_all(self) -> None:
        group = self._new_group(next(_round_numbers), range(self._place.world_size))
        dtypes = plan.common_dtypes(self.observations.members)
        try:
            for size in plan.sizes(self.observations.max_size):
                if self._would_take_too_long(size):
                    self._note_last_size()
                    break
                for operation, dtype in product(plan.OPERATIONS, dtypes):
                    self._try_case(group, CollectiveCase(operation, dtype, size))
        finally:
            self._close(group, broken=bool(self.observations.problems))

    def _last_size(self) -> int:
        return max(case.size for case in self.observations.timings)

    def _would_take_too_long(self, size: int) -> bool:
        """Return whether a case of this size would need half the timeout. A slow network must not pass for a hang."""
        timings = self.observations.timings
        if not timings:
            return False
        last_size = self._last_size()
        microseconds = max(timing.min_us for case, timing in timings.items() if case.size == last_size)
        seconds_per_run = microseconds / 1e6 * size / last_size
        return seconds_per_run * (plan.WARM_UPS + plan.MIN_RUNS) >= self._options.timeout / 2

    def _note_last_size(self) -> None:
        size = self._last_size()
        self.observations.max_size = size
        self.observations.notes.append(f"Sizes stop at {units.size(size)}. Larger ones need a longer timeout.")

    def _try_case(self, group: ProbeGroup, case: CollectiveCase) -> None:
        outcome = self._step(f"the {case}", partial(group.measure, case))
        self._end_on_failure(f"the {case}", outcome)
        if timing := outcome.statuses[0].timing:
            self.observations.timings[case] = timing
        wrong = {rank: status.wrong for rank, status in outcome.statuses.items() if status.wrong}
        if wrong:
            self.observations.wrong[case] = wrong


def attach_target(observations: Observations) -> Target:
    """Return what to attach to: the Slurm step, or without Slurm only this host's ranks."""
    if step := launcher_env.step():
        srun_started_ranks = "LOCAL_RANK" not in os.environ
        if srun_started_ranks or len(launcher_env.step_hosts()) > 1:
            return Target(job=step)

    # A rank that never joined can be found only through its launcher.
    if len(observations.members) < observations.world_size and os.getppid() > 1:
        return Target(pids=(os.getppid(),))
    return Target(pids=_live_pids_here(observations) or (os.getpid(),))


def _live_pids_here(observations: Observations) -> tuple[int, ...]:
    pids = [member.pid for member in observations.members.values() if member.host == launcher_env.this_host()]
    return tuple(pid for pid in pids if Path(f"/proc/{pid}").exists())
