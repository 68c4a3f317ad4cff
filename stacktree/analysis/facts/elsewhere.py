"""The ranks whose stacks show no wait for a peer, and the reasons why each may be innocent all the same."""

from __future__ import annotations

from collections.abc import Iterator

from stacktree.analysis.facts import certainty
from stacktree.analysis.facts.certainty import Caveat
from stacktree.analysis.facts.progress import progress_of
from stacktree.analysis.facts.types import Elsewhere
from stacktree.analysis.observe.case import Case
from stacktree.analysis.observe.cohorts import Cohort, Place
from stacktree.analysis.observe.helpers import waits_through_thread
from stacktree.analysis.observe.variables import shared_counters, slots, value_at
from stacktree.model.states import State

_SHARED_LOCKS = (State.FILE_LOCK, State.PROCESS_LOCK)
_AFTER_THE_STEP = (State.CHECKPOINT, State.LOGGING)


def elsewhere(case: Case, cohorts: list[Cohort], waiters: list[Cohort]) -> list[Elsewhere]:
    """Return a fact for each of these cohorts, which do not wait. `waiters` are those that do."""
    waiters_spin = any(cohort.motion == "busy" for cohort in waiters)
    wait_places = {cohort.place for cohort in waiters}
    ahead = _may_be_ahead(case, cohorts, waiters)
    found = []
    for cohort in cohorts:
        caveats = list(_may_wait_too(case, cohort, waiters_spin))
        caveats += _may_be_healthy(case, cohort)
        caveats += ahead.get(cohort, [])
        if _passed_through(case, cohort, wait_places):
            caveats.append(certainty.INTERRUPTED)
        found.append(Elsewhere(cohort.who, progress_of(case, cohort), tuple(caveats), cohort))
    return found


def _passed_through(case: Case, cohort: Cohort, places: set[Place]) -> bool:
    if cohort.motion != "moving":
        return False
    return any(case.reader.place(thread_sample.thread) in places for thread_sample in cohort.thread_samples)


def _may_wait_too(case: Case, cohort: Cohort, waiters_spin: bool) -> Iterator[Caveat]:
    if _polls_or_locks(cohort):
        yield certainty.POLLS
    if _shuts_down(cohort):
        yield certainty.SHUTS_DOWN
    if not cohort.record.idle:
        yield from _may_wait_for_own_call(case, cohort, waiters_spin)
        return
    # It has no unfinished call, so none holds up its device or its threads.
    if cohort.wait_status == "unsure":
        yield certainty.NATIVE_WAIT
    if cohort.state is State.DEVICE:
        yield certainty.OWN_DEVICE


def _may_wait_for_own_call(case: Case, cohort: Cohort, waiters_spin: bool) -> Iterator[Caveat]:
    """Yield the ways in which it may be waiting for an unfinished call that its stack does not show."""
    if cohort.wait_status == "unsure":
        yield certainty.MAY_AWAIT_DEVICE if cohort.may_use_gpu else certainty.NATIVE_WAIT
    if _shuts_down(cohort) and cohort.has_gpu:
        yield certainty.DRAINS_GPU
    if waits_through_thread(case, cohort):
        yield certainty.WAITS_FOR_THREAD
    if cohort.motion != "busy":
        return
    if cohort.keeps_gil:
        if cohort.may_use_gpu:
            yield certainty.HOLDS_GIL_ON_GPU
    elif waiters_spin:
        yield certainty.SPINS_LIKE_WAITERS


def _polls_or_locks(cohort: Cohort) -> bool:
    return cohort.polls or cohort.only_sleeps or cohort.state in _SHARED_LOCKS


def _shuts_down(cohort: Cohort) -> bool:
    return cohort.state is State.EXITING and not cohort.activity.block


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
    """Return the signs that cohorts have only run ahead of the others.

    An asynchronous call returns at once, so an innocent rank goes on into a log line or a save.
    """
    # A rank with no unfinished call has not run ahead of one.
    candidates = [cohort for cohort in cohorts if not cohort.record.idle]
    if candidates and _calls_are_asynchronous(waiters):
        return _signs_of_being_ahead(case, candidates, waiters)
    moving = [cohort for cohort in candidates if cohort.motion == "moving"]
    return {cohort: [certainty.MOVES] for cohort in moving if cohort.state in _AFTER_THE_STEP}


def _calls_are_asynchronous(waiters: list[Cohort]) -> bool:
    return any(cohort.activity.deferred or cohort.has_gpu for cohort in waiters)


def _signs_of_being_ahead(case: Case, cohorts: list[Cohort], waiters: list[Cohort]) -> dict[Cohort, list[Caveat]]:
    steps = _steps(case, cohorts)
    earliest_step = min(steps.values())
    steps_with_waiters = _steps(case, cohorts + waiters)  # by fewer counters, since the waiters must show them too
    waiters_step = max(steps_with_waiters[cohort] for cohort in waiters)
    at_earliest_line = _at_earliest_line(cohorts)
    caveats = {}
    for cohort in cohorts:
        signs = {
            certainty.LATER_STEP: steps[cohort] > earliest_step,
            certainty.AHEAD_OF_WAITERS: steps_with_waiters[cohort] > waiters_step,
            certainty.AHEAD_OF_UNSEEN: case.partial,
            certainty.AFTER_THE_STEP: cohort.state in _AFTER_THE_STEP,
            certainty.LATER_LINE: cohort not in at_earliest_line,
            certainty.MOVES: cohort.motion == "moving",
        }
        caveats[cohort] = [caveat for caveat, applies in signs.items() if applies]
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
    """Return the cohorts on the earliest line, if the stacks part within one function. Otherwise return all."""
    stacks = [cohort.place for cohort in cohorts]
    for frames in zip(*stacks, strict=False):
        functions = {(function, file) for function, file, _ in frames}
        if len(functions) > 1:
            break
        if len(set(frames)) > 1:
            earliest = min(frames)
            return {cohort for cohort, frame in zip(cohorts, frames, strict=True) if frame == earliest}
    return set(cohorts)
