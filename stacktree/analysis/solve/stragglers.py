"""The sinks of the graph: ranks that others wait for, and that wait for nobody."""

from __future__ import annotations

from collections.abc import Hashable

from stacktree.analysis.facts import certainty
from stacktree.analysis.facts.certainty import HINT, PRESUMED, Caveat, weakest
from stacktree.analysis.facts.types import Elsewhere, Progress, Wait, all_in_rendezvous, members_in
from stacktree.analysis.observe.case import Case
from stacktree.analysis.solve.solution import Solution
from stacktree.model.ranks import Members, RankSet
from stacktree.model.report import Kind
from stacktree.model.states import State

_MAY_LEAD_TO_A_RANK = (State.SOCKET_IO, State.POLL, State.SLEEP)


def restricted_to(facts: list[Elsewhere], ranks: RankSet, unranked: bool = False) -> list[Elsewhere]:
    """Return the facts, cut down to these ranks. With `unranked`, the processes of unknown rank stay too."""
    kept = []
    for fact in facts:
        who = Members(fact.who.ranks & ranks, fact.who.unranked if unranked else ())
        if who:
            kept.append(Elsewhere(who, fact.progress, fact.caveats, fact.cohort, fact.doing, fact.reason))
    return kept


def accuse(case: Case, sinks: list[Elsewhere], waits: list[Wait], presumed: bool) -> Solution:
    """Return the solution that blames the firmest of these sinks. With `presumed`, no shown edge leads to them."""
    ends = _firmest(sinks)
    accused = set(ends)
    cleared = [sink for sink in sinks if sink not in accused]
    own_caveats = [caveat for end in ends for caveat in end.caveats]
    caveats = own_caveats + _caveats_of_waits(ends, waits) + _caveats_of_job(case, ends, cleared, waits, presumed)
    own_certainty = weakest(own_caveats)
    parked = _any_parked(ends)
    return Solution(
        kind=_kind(ends, waits),
        suspects=members_in(ends),
        caveats=caveats,
        strength=own_certainty if parked else min(own_certainty, PRESUMED),
        stuck=min(own_certainty, PRESUMED) if parked else HINT,
        ends=ends,
        cleared=cleared,
    )


def _firmest(sinks: list[Elsewhere]) -> list[Elsewhere]:
    """Return the sinks that are least likely to be waiting themselves."""
    for edge in certainty.WEAK_EDGES:
        without_edge = [sink for sink in sinks if edge not in sink.caveats]
        if without_edge:
            sinks = without_edge
    return sinks


def _any_parked(ends: list[Elsewhere]) -> bool:
    return any(end.progress is Progress.PARKED for end in ends)


def _caveats_of_waits(ends: list[Elsewhere], waits: list[Wait]) -> list[Caveat]:
    caveats = {caveat: None for wait in waits for caveat in wait.caveats}
    # That the waiters might be in a healthy loop means nothing beside a suspect that stands still.
    if _any_parked(ends):
        caveats.pop(certainty.SPINS_UNSEEN, None)
    if not all(certainty.PARKED_ON_GPU in wait.caveats for wait in waits):
        caveats.pop(certainty.PARKED_ON_GPU, None)
    if _majority_may_wait(ends, waits):
        caveats[certainty.MOST_MAY_WAIT] = None
    return list(caveats)


def _majority_may_wait(ends: list[Elsewhere], waits: list[Wait]) -> bool:
    if not all(map(_may_wait_in_own_way, ends)):
        return False
    return len(members_in(ends)) > sum(len(wait.who) for wait in waits)


def _may_wait_in_own_way(end: Elsewhere) -> bool:
    if not end.cohort:
        return False
    return end.cohort.motion in ("moving", "busy") or end.cohort.state in _MAY_LEAD_TO_A_RANK


def _caveats_of_job(
    case: Case, ends: list[Elsewhere], cleared: list[Elsewhere], waits: list[Wait], presumed: bool
) -> list[Caveat]:
    caveats = []
    situations = {_situation(end) for end in ends}
    if presumed and len(situations) > 1:
        caveats.append(certainty.SEVERAL_CAUSES)
    if any(sink.is_shown_by_stack for sink in cleared):
        caveats.append(certainty.OTHERS_CLEARED)
    if _rests_on_one_read(case, ends, waits):
        caveats.append(certainty.ONE_READ)
    if presumed and case.roll.lost_nodes:
        caveats.append(certainty.NODES_LOST)
    return caveats


def _rests_on_one_read(case: Case, ends: list[Elsewhere], waits: list[Wait]) -> bool:
    if case.read_twice:
        return False
    if any(end.cohort for end in ends):
        return False  # a stack brings its own caveat for one sample
    return not any(wait.timed_out for wait in waits)


def _situation(end: Elsewhere) -> Hashable:
    """Return what is equal for ranks with the same trouble."""
    if not end.cohort:
        return end.doing
    if end.cohort.motion == "moving":
        return "running"  # its line is chance
    return end.cohort.state, end.cohort.place


def _kind(ends: list[Elsewhere], waits: list[Wait]) -> Kind:
    if all(map(_is_exiting, ends)):
        return "exiting"
    if all_in_rendezvous(waits):
        return "rendezvous"
    if all(map(_is_unseen, ends)):
        return "all-waiting"
    return "straggler"


def _is_exiting(end: Elsewhere) -> bool:
    return end.cohort is not None and end.cohort.state is State.EXITING


def _is_unseen(end: Elsewhere) -> bool:
    return certainty.UNREADABLE in end.caveats or certainty.NO_RECORD in end.caveats
