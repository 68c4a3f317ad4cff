"""The status: one function of the ranks' progress, the age of the wait, and how sure it is that they are stuck."""

from __future__ import annotations

from stacktree.analysis.facts.certainty import COMMUNICATES, HINT, INTERRUPTED, PRESUMED, SHOWN
from stacktree.analysis.facts.progress import anyone_works, job_moves, progress_of
from stacktree.analysis.facts.types import Elsewhere, Facts, Progress, Wait, cohorts_in
from stacktree.analysis.observe.case import Case
from stacktree.analysis.observe.cohorts import Cohort
from stacktree.analysis.observe.helpers import awaited
from stacktree.analysis.solve.solution import Solution
from stacktree.model.report import Status

# Seconds without movement that count as a hang by themselves. Few healthy steps wait this long.
LONG_WAIT = 120.0
_AT_WORK = (Progress.ADVANCING, Progress.WORKING, Progress.POLLING)
_MAX_TIMED_MEMBERS = 64  # of a cohort
_SAMPLES_IN_SAME_WAIT = 3  # the last ones, before a wait no longer counts as new


def status_of(case: Case, facts: Facts, solution: Solution) -> Status:
    if job_moves(case):
        return "progressing"
    if facts.timed_out or any(map(_can_never_end, facts.waits)):
        return "hung"
    # Ranks are not read at one instant, so one read of a healthy job can show anything.
    if not case.read_twice:
        return "unknown"
    if facts.waits and _are_at_work(solution.ends):
        return _status_beside_working_ranks(solution.ends)
    return "hung" if _has_stood_long_enough(case, facts, solution) else "unknown"


def _can_never_end(wait: Wait) -> bool:
    return wait.conflicts and not wait.caveats


def _are_at_work(ends: list[Elsewhere]) -> bool:
    return bool(ends) and all(end.progress in _AT_WORK for end in ends)


def _status_beside_working_ranks(ends: list[Elsewhere]) -> Status:
    """Return the status where the waits end at ranks that work.

    Ranks that communicate among themselves are a job that moves. The others wait by design, as an evaluator does.
    """
    for end in ends:
        if COMMUNICATES not in end.caveats or INTERRUPTED in end.caveats:
            return "stalled"
    if all(end.progress is Progress.ADVANCING for end in ends):
        return "progressing"
    return "unknown"


def _has_stood_long_enough(case: Case, facts: Facts, solution: Solution) -> bool:
    """Return whether the wait is old enough to be a hang. The weaker the evidence, the older it must be."""
    if _waits_are_new(case):
        return False
    if solution.stuck is HINT and not _stands_still(case, solution):
        return False
    needed_seconds = {SHOWN: 0.0, PRESUMED: case.snapshot.job.patience, HINT: LONG_WAIT}
    return stood_for(case, facts, solution) >= needed_seconds[solution.stuck]


def _waits_are_new(case: Case) -> bool:
    """Return whether a rank has only just come to its wait, or none has waited through the whole window."""
    waiting = case.having("waiting")
    arrived = [cohort for cohort in waiting if cohort.arrived]
    if not arrived:
        return False
    return len(arrived) == len(waiting) or any(_has_just_arrived(case, cohort) for cohort in arrived)


def _has_just_arrived(case: Case, cohort: Cohort) -> bool:
    for thread_sample in cohort.thread_samples[-_SAMPLES_IN_SAME_WAIT:]:
        if case.reader.activity(thread_sample.thread) != cohort.activity:
            return True
        if case.reader.place(thread_sample.thread) != cohort.place:
            return True
    return False


def _stands_still(case: Case, solution: Solution) -> bool:
    if anyone_works(case):
        return False
    return all(progress_of(case, cohort) is Progress.PARKED for cohort in cohorts_in(solution.unexplained))


def is_settled(case: Case, facts: Facts, solution: Solution, status: Status) -> bool:
    """Return whether a longer look is not worth waiting for."""
    if status in ("hung", "progressing"):
        return True
    waited = age_of_wait(case, facts) if status == "stalled" else stood_for(case, facts, solution)
    return (waited or 0) >= case.snapshot.job.patience


def age_of_wait(case: Case, facts: Facts) -> float | None:
    """Return the seconds for which all waiting ranks have waited at least, or None if there is one read."""
    if not case.read_twice:
        return None
    return _youngest(case, [_age(wait) for wait in facts.waits])


def stood_for(case: Case, facts: Facts, solution: Solution) -> float:
    """Return the seconds for which the waiting ranks have waited, and the suspects have not run either."""
    ages = [_age(wait) for wait in facts.waits]
    ages += [_parked_for(case, end.cohort) for end in solution.ends if end.cohort]
    return _youngest(case, ages)


def _youngest(case: Case, ages: list[float | None]) -> float:
    """Return the least of the known ages, but no less than the time for which the job was sampled."""
    return max(case.window, _least_known(ages) or 0.0)


def _age(wait: Wait) -> float | None:
    # A receive may be posted long before anyone waits for it.
    if wait.age is not None and not wait.is_message:
        return wait.age
    return _least_known([_asleep_for(cohort) for cohort in wait.cohorts if cohort.motion == "still"])


def _parked_for(case: Case, cohort: Cohort) -> float | None:
    """Return the seconds for which it has not run.

    A thread that waits for a worker may wake to check on it, so the worker's sleep is what counts.
    """
    thread_samples = [helper.thread_sample for helper in awaited(case, cohort, cohort.first)]
    helpers_slept = _least_known(
        [thread_sample.sample.slept_of(thread_sample.position) for thread_sample in thread_samples]
    )
    return _asleep_for(cohort) if helpers_slept is None else helpers_slept


def _asleep_for(cohort: Cohort) -> float | None:
    if not cohort.thread_samples:
        return None
    _, number, position = cohort.thread_samples[-1]
    samples = [member.process.samples[number] for member in cohort.members[:_MAX_TIMED_MEMBERS]]
    return _least_known([sample.slept_of(position) for sample in samples])


def _least_known(seconds: list[float | None]) -> float | None:
    known = [value for value in seconds if value is not None]
    return min(known, default=None)
