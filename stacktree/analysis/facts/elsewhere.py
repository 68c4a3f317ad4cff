"""The ranks whose stacks show no wait for a peer, and the reasons why each may be innocent all the same."""

from __future__ import annotations

from collections.abc import Iterator

from stacktree.analysis.facts import certainty
from stacktree.analysis.facts.certainty import Caveat
from stacktree.analysis.facts.progress import progress_of
from stacktree.analysis.facts.types import Elsewhere
from stacktree.analysis.observe.case import Case
from stacktree.analysis.observe.cohorts import Cohort
from stacktree.analysis.observe.helpers import waits_through_thread
from stacktree.analysis.observe.variables import shared_counters, slots, value_at
from stacktree.model.states import State

_SHARED_LOCKS = (State.FILE_LOCK, State.PROCESS_LOCK)
_AFTER_THE_STEP = (State.CHECKPOINT, State.LOGGING)


def elsewhere(case: Case, cohorts: list[Cohort], waiters: list[Cohort]) -> list[Elsewhere]:
    waiters_spin = any(cohort.motion == "busy" for cohort in waiters)
    wait_places = {cohort.place for cohort in waiters}
    ahead = _may_be_ahead(case, cohorts, waiters)
    found = []
    for cohort in cohorts:
        caveats = [*_may_wait_too(case, cohort, waiters_spin), *_may_be_healthy(case, cohort), *ahead[cohort]]
        if cohort.motion == "moving" and any(case.reader.place(seen.thread) in wait_places for seen in cohort.glimpses):
            caveats.append(certainty.INTERRUPTED)
        found.append(Elsewhere(cohort.who, progress_of(case, cohort), tuple(caveats), cohort))
    return found


def _may_wait_too(case: Case, cohort: Cohort, waiters_spin: bool) -> Iterator[Caveat]:
    if cohort.polls or cohort.only_sleeps or cohort.state in _SHARED_LOCKS:
        yield certainty.POLLS
    leaves = cohort.state is State.EXITING and not cohort.activity.block
    if leaves:
        yield certainty.SHUTS_DOWN
    if cohort.stance == "unsure" and (cohort.record.idle or not cohort.may_use_gpu):
        yield certainty.NATIVE_WAIT
    if cohort.record.idle:  # then no call of its own holds up its device or its threads
        if cohort.state is State.DEVICE:
            yield certainty.OWN_DEVICE
        return
    if cohort.stance == "unsure" and cohort.may_use_gpu:
        yield certainty.MAY_AWAIT_DEVICE
    if leaves and cohort.has_gpu:
        yield certainty.DRAINS_GPU
    if waits_through_thread(case, cohort):
        yield certainty.WAITS_FOR_THREAD
    if cohort.motion == "busy" and cohort.keeps_gil and cohort.may_use_gpu:
        yield certainty.HOLDS_GIL_ON_GPU
    if cohort.motion == "busy" and waiters_spin and not cohort.keeps_gil:
        yield certainty.SPINS_LIKE_WAITERS


def _may_be_healthy(case: Case, cohort: Cohort) -> Iterator[Caveat]:
    if cohort.keeps_communicating:
        yield certainty.COMMUNICATES
    if cohort.advanced:
        yield certainty.ADVANCES
    if cohort.streams:
        yield certainty.STREAMS
    if case.sample_count < 2:
        blocked = cohort.activity.block or cohort.state is State.EXITING
        yield certainty.ONE_SAMPLE if blocked else certainty.ONE_SAMPLE_RUNNING


def _may_be_ahead(case: Case, cohorts: list[Cohort], waiters: list[Cohort]) -> dict[Cohort, list[Caveat]]:
    """An asynchronous call returns at once, so an innocent rank goes on into a log line or a save."""
    caveats: dict[Cohort, list[Caveat]] = {cohort: [] for cohort in cohorts}
    deferred = any(cohort.activity.deferred or cohort.has_gpu for cohort in waiters)
    # A rank with no unfinished call has not run ahead of one.
    unknown = [cohort for cohort in cohorts if not cohort.record.idle]
    if not deferred or not unknown:
        for cohort in unknown:
            if cohort.state in _AFTER_THE_STEP and cohort.motion == "moving":
                caveats[cohort].append(certainty.MOVES)
        return caveats
    steps = _steps(case, unknown)
    earliest_step = min(steps.values())
    with_waiters = _steps(case, unknown + waiters)
    waiters_step = max(with_waiters[cohort] for cohort in waiters)
    earliest_line = _at_earliest_line(unknown)
    for cohort in unknown:
        holds = {
            certainty.LATER_STEP: steps[cohort] > earliest_step,
            certainty.AHEAD_OF_WAITERS: with_waiters[cohort] > waiters_step,
            certainty.AHEAD_OF_UNSEEN: case.partial,
            certainty.AFTER_THE_STEP: cohort.state in _AFTER_THE_STEP,
            certainty.LATER_LINE: cohort not in earliest_line,
            certainty.MOVES: cohort.motion == "moving",
        }
        caveats[cohort] = [caveat for caveat in holds if holds[caveat]]
    return caveats


def _steps(case: Case, cohorts: list[Cohort]) -> dict[Cohort, tuple[int, ...]]:
    """Return the values of the counters that all these cohorts show, the slowest counter first."""
    counters = shared_counters(cohorts, case.reader)
    steps = {}
    for cohort in cohorts:
        where = slots(cohort, case.reader)
        values = (value_at(cohort, cohort.first, where[counter]) for counter in counters)
        steps[cohort] = tuple(value if isinstance(value, int) else 0 for value in values)
    return steps


def _at_earliest_line(cohorts: list[Cohort]) -> set[Cohort]:
    """Where the stacks part within one function, return those on its first line. Otherwise return all."""
    for frames in zip(*(cohort.place for cohort in cohorts), strict=False):
        if len({(function, file) for function, file, _ in frames}) > 1:
            break
        if len(set(frames)) > 1:
            first = min(frames)
            return {cohort for cohort, frame in zip(cohorts, frames, strict=True) if frame == first}
    return set(cohorts)
