"""Whether ranks are working, and whether the job as a whole moves."""

from __future__ import annotations

from stacktree.analysis.facts.types import Progress
from stacktree.analysis.observe.case import Case
from stacktree.analysis.observe.cohorts import Cohort, Place, size
from stacktree.analysis.observe.work import loop_around, sign_of_work, wakes_from_sleep
from stacktree.model.states import State

_MAX_FOLLOWED = 64  # members whose children and threads are looked at for signs of work
# Among more waiting ranks, one that seems to leave its wait may have been caught in a signal handler or a finalizer.
_MAX_WAITING_PER_ADVANCING = 16
_HALTED = (State.STOPPED, State.TRACED, State.DEAD)
_DATA_ARRIVES = (State.SOCKET_IO, State.POLL)


def progress_of(case: Case, cohort: Cohort) -> Progress:
    if case.sample_count < 2:
        return Progress.UNKNOWN
    if cohort.gil_holder or cohort.state in _HALTED:
        return Progress.PARKED
    if cohort.advanced:
        return Progress.ADVANCING
    if cohort.wait_status == "out":
        return Progress.UNKNOWN
    may_wait_for_device = cohort.wait_status == "unsure" and cohort.may_use_gpu
    if cohort.wait_status == "waiting" or may_wait_for_device:
        return _progress_in_wait(case, cohort)
    return _progress_elsewhere(case, cohort)


def _progress_in_wait(case: Case, cohort: Cohort) -> Progress:
    if cohort.transfers:
        return Progress.WORKING
    call_stays_unfinished = cohort.record.steady and not cohort.record.idle
    if cohort.motion == "still" or call_stays_unfinished:
        return Progress.PARKED
    return Progress.PARKED if _spins_in_one_call(case, cohort) else Progress.UNKNOWN


def _spins_in_one_call(case: Case, cohort: Cohort) -> bool:
    """Return whether a counter or the source rules out that it passes through the call again and again."""
    loop = loop_around(case, cohort.thread)
    if loop is None:
        return cohort.shows_counter or cohort.record.steady
    if loop == "counts":
        return bool(cohort.thread.variables)
    return loop == "none"


def _progress_elsewhere(case: Case, cohort: Cohort) -> Progress:
    if wakes_from_sleep(cohort):
        return Progress.POLLING
    if cohort.motion in ("moving", "busy"):
        return Progress.WORKING
    if _receives_data(cohort) or _helpers_work(case, cohort):
        return Progress.WORKING
    return Progress.PARKED


def _receives_data(cohort: Cohort) -> bool:
    """Return whether it wakes again and again where data arrives, as in a download."""
    if cohort.state is State.DATA_LOADING:
        return False
    return cohort.activity.block in _DATA_ARRIVES and cohort.wakes_steadily


def _helpers_work(case: Case, cohort: Cohort) -> bool:
    return all(sign_of_work(case, cohort, member) for member in cohort.members[:_MAX_FOLLOWED])


def anyone_works(case: Case) -> bool:
    working = (Progress.ADVANCING, Progress.WORKING)
    return any(cohort.motion == "moving" or progress_of(case, cohort) in working for cohort in case.cohorts)


def job_moves(case: Case) -> bool:
    """Return whether some ranks advance and none is left behind in a wait."""
    advancing = [cohort for cohort in case.cohorts if cohort.advanced]
    if not advancing or _some_are_left_waiting(case, advancing):
        return False
    still = standing_still(case)
    if not still:
        return True
    if 2 * size(still) > size(case.cohorts):
        return False
    return not all(_may_count_polls(case, cohort) for cohort in advancing)


def standing_still(case: Case) -> list[Cohort]:
    return [cohort for cohort in case.cohorts if _stands_still(cohort)]


def _stands_still(cohort: Cohort) -> bool:
    if cohort.advanced:
        return False
    return cohort.motion == "still" or cohort.state in _HALTED


def _some_are_left_waiting(case: Case, advancing: list[Cohort]) -> bool:
    waiting = [cohort for cohort in case.having("waiting") if _waited_throughout(cohort)]
    if size(waiting) > _MAX_WAITING_PER_ADVANCING * size(advancing):
        return True
    ended_waits = {place for cohort in advancing for place in cohort.waits_left}
    return any(_is_held_up(cohort, ended_waits) for cohort in waiting)


def _waited_throughout(waiter: Cohort) -> bool:
    return not waiter.arrived and not waiter.advanced


def _is_held_up(waiter: Cohort, ended_waits: set[Place]) -> bool:
    """Return whether it really stays in its wait.

    A rank of a healthy job can be in one call in every sample. It then wakes, and others leave that call.
    """
    return waiter.motion == "still" or waiter.place not in ended_waits


def _may_count_polls(case: Case, cohort: Cohort) -> bool:
    """Return whether its counter may be that of a loop that polls for the ranks that did not move."""
    asleep = all(
        case.reader.activity(thread_sample.thread).state is State.SLEEP for thread_sample in cohort.thread_samples
    )
    return asleep and not cohort.record.moved
