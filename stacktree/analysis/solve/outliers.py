"""What can be said when no rank is shown to hold up another."""

from __future__ import annotations

from stacktree.analysis.facts import certainty
from stacktree.analysis.facts.certainty import HINT, PRESUMED
from stacktree.analysis.facts.types import Elsewhere, Progress, Wait, cohorts_in
from stacktree.analysis.observe.case import Case
from stacktree.analysis.observe.cohorts import Cohort, sides, size, who_in
from stacktree.analysis.observe.helpers import awaited
from stacktree.analysis.solve.solution import Solution
from stacktree.model.report import Kind
from stacktree.model.states import State

_BLOCKS_WITHOUT_TIMEOUT = {State.PIPE, State.FILE_IO, State.FILE_LOCK, State.DISK_WAIT, State.PROCESS_LOCK}


def all_waiting(waits: list[Wait]) -> Solution:
    """Return the solution where everyone waits, perhaps in one call. A few ranks that stand apart are a hint."""
    cohorts = cohorts_in(waits)
    # The stages of a rendezvous differ in any case, and so do those of a pipeline.
    if {cohort.state for cohort in cohorts} == {State.RENDEZVOUS}:
        return Solution("rendezvous", caveats=[certainty.OUTLIER], unexplained=waits)
    outliers = []
    if not any(wait.is_message for wait in waits):
        outliers = _minority(cohorts) or _asleep_among_spinners(cohorts)
    return Solution("all-waiting", who_in(outliers), [certainty.OUTLIER], unexplained=waits)


def nobody_waiting(case: Case, sinks: list[Elsewhere]) -> Solution:
    """Return the solution where no rank waits for a peer.

    All ranks are named if all are blocked in one way. Otherwise those that stand apart are a hint.
    """
    sink_of = {sink.cohort: sink for sink in sinks if sink.cohort}
    cohorts = list(sink_of)
    if _are_blocked_alike(sink_of):
        return _all_blocked(case, list(sink_of.values()), cohorts)
    outliers = _standing_apart(cohorts)
    if not outliers:
        return Solution("none", caveats=[certainty.OUTLIER])
    ends = [sink_of.pop(cohort) for cohort in outliers]
    others = list(sink_of.values())
    return Solution("straggler", who_in(outliers), [certainty.OUTLIER], ends=ends, cleared=others)


def _are_blocked_alike(sink_of: dict[Cohort, Elsewhere]) -> bool:
    ways = set()
    for cohort, sink in sink_of.items():
        runs = cohort.motion in ("moving", "busy") or sink.progress in (Progress.WORKING, Progress.ADVANCING)
        if runs or cohort.wait_status != "elsewhere":
            return False
        ways.add((cohort.state, cohort.activity.block, cohort.polls))
    return len(ways) == 1


def _all_blocked(case: Case, ends: list[Elsewhere], cohorts: list[Cohort]) -> Solution:
    kind: Kind = "exiting" if cohorts[0].state is State.EXITING else "all-blocked"
    suspects = who_in(cohorts)
    # A healthy job may sleep, and polling may be a wait for something outside it.
    sleeps = any(cohort.activity.block is State.SLEEP for cohort in cohorts)
    well_observed = case.sample_count > 1 and not case.partial
    if sleeps or not well_observed:
        return Solution(kind, suspects, [certainty.OUTLIER], strength=HINT, stuck=HINT, ends=ends)
    may_end = any(_may_end_by_itself(case, cohort) for cohort in cohorts)
    stuck = HINT if may_end else PRESUMED
    return Solution(kind, suspects, [certainty.NO_WAITER], strength=PRESUMED, stuck=stuck, ends=ends)


def _may_end_by_itself(case: Case, cohort: Cohort) -> bool:
    """Return whether its wait may end without help, as a sleep does, or a wait for a server's answer."""
    helpers = awaited(case, cohort, cohort.first)
    if not helpers:
        return cohort.activity.block not in _BLOCKS_WITHOUT_TIMEOUT
    return any(helper.activity.block not in _BLOCKS_WITHOUT_TIMEOUT for helper in helpers)


def _standing_apart(cohorts: list[Cohort]) -> list[Cohort]:
    """Return the blocked cohorts if only some are, or else a minority. Return none while any cohort moves on."""
    not_polling = [cohort for cohort in cohorts if not cohort.polls]
    if any(cohort.motion == "moving" for cohort in not_polling):
        return []
    blocked = [cohort for cohort in not_polling if cohort.activity.block]
    if blocked and len(blocked) < len(cohorts):
        return blocked
    return _minority(cohorts)


def _minority(cohorts: list[Cohort]) -> list[Cohort]:
    """Return the cohorts that are not where most ranks are. Return none if no place has a majority."""
    if not cohorts:
        return []
    largest, *others = sides(cohorts)
    if 2 * size(largest) <= size(cohorts):
        return []
    return [cohort for side in others for cohort in side]


def _asleep_among_spinners(cohorts: list[Cohort]) -> list[Cohort]:
    """Return the few that sleep at a line where the others spin. They may be in another call of that line."""
    if len(sides(cohorts)) != 1:
        return []
    asleep = [cohort for cohort in cohorts if cohort.motion == "still"]
    spinning = [cohort for cohort in cohorts if cohort.motion == "busy"]
    return asleep if size(asleep) < size(spinning) else []
