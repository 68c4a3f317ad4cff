"""Whether ranks are working, and whether the job as a whole moves."""

from __future__ import annotations

from stacktree.analysis.facts.types import Progress
from stacktree.analysis.observe.case import Case
from stacktree.analysis.observe.cohorts import Cohort, Place, size
from stacktree.analysis.observe.work import loop_around, sign_of_work, wakes_from_sleep
from stacktree.model.states import State

_FOLLOWED = 64  # members whose children and threads are looked at for signs of work
_FEW = 16  # one rank in so many that seems to leave a wait may have been caught in a signal handler or a finalizer
_DATA_ARRIVES = (State.SOCKET_IO, State.POLL)


def progress_of(case: Case, cohort: Cohort) -> Progress:
    if case.sample_count < 2:
        return Progress.UNKNOWN
    if cohort.gil_holder or cohort.state in (State.DEAD, State.STOPPED, State.TRACED):
        return Progress.PARKED
    if cohort.advanced:
        return Progress.ADVANCING
    if cohort.stance == "waiting":
        return _of_waiter(case, cohort)
    if cohort.stance == "out":
        return Progress.UNKNOWN
    if cohort.stance == "unsure" and cohort.may_use_gpu:
        return _of_waiter(case, cohort)
    if wakes_from_sleep(cohort):
        return Progress.POLLING
    if cohort.motion in ("moving", "busy") or _is_fed(cohort) or _helpers_work(case, cohort):
        return Progress.WORKING
    return Progress.PARKED


def _of_waiter(case: Case, cohort: Cohort) -> Progress:
    """A thread that spins may pass through one call again and again, unless a count or its source says otherwise."""
    if cohort.transfers:
        return Progress.WORKING
    if cohort.motion == "still" or (cohort.record.steady and not cohort.record.idle):
        return Progress.PARKED
    loop = loop_around(case, cohort.thread)
    if loop is None:
        stands = cohort.shows_counter or cohort.record.steady
    else:
        stands = loop == "none" or (loop == "counts" and bool(cohort.thread.variables))
    return Progress.PARKED if stands else Progress.UNKNOWN


def _is_fed(cohort: Cohort) -> bool:
    """Return whether it wakes again and again where data arrives, as in a download."""
    return cohort.activity.block in _DATA_ARRIVES and cohort.state is not State.DATA_LOADING and cohort.wakes_steadily


def _helpers_work(case: Case, cohort: Cohort) -> bool:
    return all(sign_of_work(case, cohort, member) for member in cohort.members[:_FOLLOWED])


def anyone_works(case: Case) -> bool:
    working = (Progress.ADVANCING, Progress.WORKING)
    return any(cohort.motion == "moving" or progress_of(case, cohort) in working for cohort in case.cohorts)


def job_moves(case: Case) -> bool:
    """Return whether some ranks advance and none is left behind in a wait."""
    advancing = [cohort for cohort in case.cohorts if cohort.advanced]
    if not advancing:
        return False
    left = {place for cohort in advancing for place in cohort.waits_left}
    waiting = [cohort for cohort in case.having("waiting") if not (cohort.arrived or cohort.advanced)]
    if any(_is_held_up(cohort, left) for cohort in waiting) or size(waiting) > _FEW * size(advancing):
        return False
    still = standing_still(case)
    if 2 * size(still) > size(case.cohorts):
        return False
    return not still or not all(_only_sleeps(case, cohort) for cohort in advancing)


def standing_still(case: Case) -> list[Cohort]:
    halted = (State.STOPPED, State.TRACED, State.DEAD)
    rest = [cohort for cohort in case.cohorts if not cohort.advanced]
    return [cohort for cohort in rest if cohort.motion == "still" or cohort.state in halted]


def _is_held_up(waiter: Cohort, left: set[Place]) -> bool:
    """A rank of a healthy job can be in one call in every sample. It then wakes, and others leave that call."""
    return waiter.motion == "still" or waiter.place not in left


def _only_sleeps(case: Case, cohort: Cohort) -> bool:
    """Return whether its counter may be that of a loop that polls for the ranks that did not move."""
    asleep = all(case.reader.activity(glimpse.thread).state is State.SLEEP for glimpse in cohort.glimpses)
    return asleep and not cohort.record.moved
