"""The status: one function of the ranks' progress, the age of the wait, and how sure it is that they are stuck."""

from __future__ import annotations

from stacktree.analysis.facts.certainty import COMMUNICATES, HINT, INTERRUPTED, PRESUMED, SHOWN
from stacktree.analysis.facts.progress import anyone_works, job_moves, progress_of
from stacktree.analysis.facts.types import Elsewhere, Facts, Progress, Wait
from stacktree.analysis.observe.case import Case
from stacktree.analysis.observe.cohorts import Cohort
from stacktree.analysis.observe.helpers import awaited
from stacktree.analysis.solve.solution import Solution
from stacktree.model.report import Status

# Seconds without movement that count as a hang by themselves. Few healthy steps wait this long.
LONG_WAIT = 120.0
_AT_WORK = (Progress.ADVANCING, Progress.WORKING, Progress.POLLING)
_COMPARED = 64  # members of a cohort whose sleep is looked at


def status_of(case: Case, facts: Facts, solution: Solution) -> Status:
    if job_moves(case):
        return "progressing"
    cannot_meet = any(wait.conflicts and not wait.caveats for wait in facts.waits)
    if facts.timed_out or cannot_meet:
        return "hung"
    # Ranks are not read at one instant, so one read of a healthy job can show anything.
    if not case.read_twice:
        return "unknown"
    if facts.waits and solution.ends and all(end.progress in _AT_WORK for end in solution.ends):
        return _beside_working_ranks(solution.ends)
    if _waits_are_new(case):
        return "unknown"
    if solution.stuck is HINT and not _stands_still(case, solution):
        return "unknown"
    needed = {SHOWN: 0.0, PRESUMED: case.snapshot.job.patience, HINT: LONG_WAIT}[solution.stuck]
    return "hung" if stood_for(case, facts, solution) >= needed else "unknown"


def _beside_working_ranks(ends: list[Elsewhere]) -> Status:
    """Ranks that communicate among themselves are a job that moves. The others wait by design, as an evaluator does."""
    if not all(COMMUNICATES in end.caveats and INTERRUPTED not in end.caveats for end in ends):
        return "stalled"
    return "progressing" if all(end.progress is Progress.ADVANCING for end in ends) else "unknown"


def _waits_are_new(case: Case) -> bool:
    """Return whether a rank has only just come to its wait, or none has waited through the whole window."""
    waiting = case.having("waiting")
    arrived = [cohort for cohort in waiting if cohort.arrived]
    for cohort in arrived:
        if any(case.reader.activity(glimpse.thread) != cohort.activity for glimpse in cohort.glimpses[-3:]):
            return True
        if any(case.reader.place(glimpse.thread) != cohort.place for glimpse in cohort.glimpses[-3:]):
            return True
    return bool(arrived) and len(arrived) == len(waiting)


def _stands_still(case: Case, solution: Solution) -> bool:
    if anyone_works(case):
        return False
    waiting = [cohort for wait in solution.unexplained for cohort in wait.cohorts]
    return all(progress_of(case, cohort) is Progress.PARKED for cohort in waiting)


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
    ages = [age for wait in facts.waits if (age := _age(case, wait)) is not None]
    return max(case.window, min(ages, default=0.0))


def stood_for(case: Case, facts: Facts, solution: Solution) -> float:
    """Return the seconds for which the waiting ranks have waited, and the suspects have not run either."""
    known = [age for wait in facts.waits if (age := _age(case, wait)) is not None]
    for end in solution.ends:
        if end.cohort and (parked := _parked_for(case, end.cohort)) is not None:
            known.append(parked)
    return max(case.window, min(known, default=0.0))


def _age(case: Case, wait: Wait) -> float | None:
    # A receive may be posted long before anyone waits for it.
    if wait.age is not None and not wait.is_message:
        return wait.age
    cohorts = [cohort for cohort in wait.cohorts if cohort.motion == "still"]
    return min((slept for cohort in cohorts if (slept := _slept(cohort)) is not None), default=None)


def _parked_for(case: Case, cohort: Cohort) -> float | None:
    """A thread that waits for a worker may wake to check on it, so the worker's sleep is what counts."""
    helpers = awaited(case, cohort, cohort.first)
    slept = [helper.glimpse.sample.slept_of(helper.glimpse.position) for helper in helpers]
    known = [seconds for seconds in slept if seconds is not None]
    return min(known) if known else _slept(cohort)


def _slept(cohort: Cohort) -> float | None:
    if not cohort.glimpses:
        return None
    _, number, position = cohort.glimpses[-1]
    slept = (member.process.samples[number].slept_of(position) for member in cohort.members[:_COMPARED])
    return min((seconds for seconds in slept if seconds is not None), default=None)
