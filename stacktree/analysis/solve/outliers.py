"""What can be said when no rank is shown to hold up another."""

from __future__ import annotations

from stacktree.analysis.facts import certainty
from stacktree.analysis.facts.certainty import HINT, PRESUMED
from stacktree.analysis.facts.types import Elsewhere, Progress, Wait
from stacktree.analysis.observe.case import Case
from stacktree.analysis.observe.cohorts import Cohort, sides, size, who_in
from stacktree.analysis.observe.helpers import awaited
from stacktree.analysis.solve.solution import Solution
from stacktree.model.report import Kind
from stacktree.model.states import State


def all_waiting(waits: list[Wait]) -> Solution:
    """Everyone waits, perhaps in one call. A few ranks that stand apart are a hint."""
    cohorts = list({cohort: None for wait in waits for cohort in wait.cohorts})
    in_rendezvous = bool(cohorts) and all(cohort.state is State.RENDEZVOUS for cohort in cohorts)
    odd = []
    # The stages of a pipeline differ in any case, and so do those of a rendezvous.
    if not in_rendezvous and not any(wait.is_message for wait in waits):
        odd = _minority(cohorts) or _asleep_among_spinners(cohorts)
    kind: Kind = "rendezvous" if in_rendezvous else "all-waiting"
    return Solution(kind, who_in(odd), [certainty.OUTLIER], unexplained=waits)


def nobody_waiting(case: Case, sinks: list[Elsewhere]) -> Solution:
    """All ranks are named if all are blocked in one way. Otherwise those that stand apart are a hint."""
    seen = {sink.cohort: sink for sink in sinks if sink.cohort}
    cohorts = list(seen)
    at_work = (Progress.WORKING, Progress.ADVANCING)
    blocked = [cohort for cohort in cohorts if _is_blocked(cohort) and seen[cohort].progress not in at_work]
    ways = {(cohort.state, cohort.activity.block, cohort.polls) for cohort in cohorts}
    if cohorts and blocked == cohorts and len(ways) == 1:
        return _all_blocked(case, list(seen.values()), cohorts)
    if any(cohort.motion == "moving" and not cohort.polls for cohort in cohorts):
        return Solution("none", caveats=[certainty.OUTLIER])
    parked = [cohort for cohort in cohorts if cohort.activity.block and not cohort.polls]
    odd = parked if 0 < len(parked) < len(cohorts) else _minority(cohorts)
    if not odd:
        return Solution("none", caveats=[certainty.OUTLIER])
    apart = set(odd)
    ends = [seen[cohort] for cohort in odd]
    rest = [seen[cohort] for cohort in cohorts if cohort not in apart]
    return Solution("straggler", who_in(odd), [certainty.OUTLIER], ends=ends, cleared=rest)


def _is_blocked(cohort: Cohort) -> bool:
    return cohort.stance == "elsewhere" and cohort.motion not in ("moving", "busy")


def _all_blocked(case: Case, ends: list[Elsewhere], cohorts: list[Cohort]) -> Solution:
    # A healthy job may sleep, and polling may be a wait for something outside it.
    sleeps = any(cohort.activity.block is State.SLEEP for cohort in cohorts)
    weak = sleeps or case.sample_count < 2 or case.partial
    return Solution(
        kind="exiting" if cohorts[0].state is State.EXITING else "all-blocked",
        suspects=who_in(cohorts),
        caveats=[certainty.OUTLIER if weak else certainty.NO_WAITER],
        strength=HINT if weak else PRESUMED,
        stuck=HINT if weak or any(_has_timer(case, cohort) for cohort in cohorts) else PRESUMED,
        ends=ends,
    )


def _has_timer(case: Case, cohort: Cohort) -> bool:
    """Return whether its wait may end by itself, as a sleep does, or one for a server's answer."""
    helpers = awaited(case, cohort, cohort.first)
    blocks = {helper.activity.block for helper in helpers} or {cohort.activity.block}
    return not blocks <= {State.PIPE, State.FILE_IO, State.FILE_LOCK, State.DISK_WAIT, State.PROCESS_LOCK}


def _minority(cohorts: list[Cohort]) -> list[Cohort]:
    largest, *rest = sides(cohorts) or [[]]
    if 2 * size(largest) <= size(cohorts):
        return []
    return [cohort for side in rest for cohort in side]


def _asleep_among_spinners(cohorts: list[Cohort]) -> list[Cohort]:
    """They may be in another call of the same line."""
    asleep = [cohort for cohort in cohorts if cohort.motion == "still"]
    spinning = [cohort for cohort in cohorts if cohort.motion == "busy"]
    return asleep if size(asleep) < size(spinning) and len(sides(cohorts)) == 1 else []
