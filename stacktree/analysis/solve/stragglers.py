"""The sinks of the graph: ranks that others wait for, and that wait for nobody."""

from __future__ import annotations

from collections.abc import Hashable

from stacktree.analysis.facts import certainty
from stacktree.analysis.facts.certainty import HINT, PRESUMED, SHOWN, Caveat, weakest
from stacktree.analysis.facts.types import Elsewhere, Progress, Wait, everyone
from stacktree.analysis.observe.case import Case
from stacktree.analysis.solve.solution import Solution
from stacktree.model.ranks import Members, RankSet
from stacktree.model.report import Kind
from stacktree.model.states import State

_MAY_LEAD_TO_A_RANK = (State.SOCKET_IO, State.POLL, State.SLEEP)


def only(facts: list[Elsewhere], ranks: RankSet, unranked: bool = False) -> list[Elsewhere]:
    """Return the facts, cut down to these ranks."""
    kept = []
    for fact in facts:
        who = Members(fact.who.ranks & ranks, fact.who.unranked if unranked else ())
        if who:
            kept.append(Elsewhere(who, fact.progress, fact.caveats, fact.cohort, fact.doing, fact.reason))
    return kept


def without_weak_edges(sinks: list[Elsewhere]) -> list[Elsewhere]:
    """Return the sinks that are least likely to be waiting themselves."""
    for edge in certainty.WEAK_EDGES:
        sinks = [sink for sink in sinks if edge not in sink.caveats] or sinks
    return sinks


def accuse(case: Case, sinks: list[Elsewhere], waits: list[Wait], presumed: bool) -> Solution:
    """Return the solution that blames the firmest of these sinks. With `presumed`, no shown edge leads to them."""
    ends = without_weak_edges(sinks)
    accused = set(ends)
    cleared = [sink for sink in sinks if sink not in accused]
    own = [caveat for end in ends for caveat in end.caveats]
    parked = any(end.progress is Progress.PARKED for end in ends)
    caveats = [*own, *_of_the_waits(case, ends, waits)]
    if len({_situation(end) for end in ends}) > 1 and presumed:
        caveats.append(certainty.SEVERAL_CAUSES)
    if any(sink.cohort and sink.cohort.stance == "elsewhere" for sink in cleared):
        caveats.append(certainty.OTHERS_CLEARED)
    if not (case.read_twice or any(end.cohort for end in ends) or any(wait.timed_out for wait in waits)):
        caveats.append(certainty.ONE_READ)
    if presumed and case.roll.lost_nodes:
        caveats.append(certainty.NODES_LOST)
    return Solution(
        kind=_kind(ends, waits),
        suspects=everyone(ends),
        caveats=caveats,
        strength=min(weakest(own), SHOWN if parked else PRESUMED),
        stuck=PRESUMED if parked and weakest(own) > HINT else HINT,
        ends=ends,
        cleared=cleared,
    )


def _of_the_waits(case: Case, ends: list[Elsewhere], waits: list[Wait]) -> list[Caveat]:
    caveats = {caveat: None for wait in waits for caveat in wait.caveats}
    # That the waiters might be in a healthy loop means nothing beside a suspect that stands still.
    if any(end.progress is Progress.PARKED for end in ends):
        caveats.pop(certainty.SPINS_UNSEEN, None)
    if not all(certainty.PARKED_ON_GPU in wait.caveats for wait in waits):
        caveats.pop(certainty.PARKED_ON_GPU, None)
    if all(map(_may_wait_in_own_way, ends)) and len(everyone(ends)) > sum(len(wait.who) for wait in waits):
        caveats[certainty.MOST_MAY_WAIT] = None
    return list(caveats)


def _may_wait_in_own_way(end: Elsewhere) -> bool:
    if not end.cohort:
        return False
    return end.cohort.motion in ("moving", "busy") or end.cohort.state in _MAY_LEAD_TO_A_RANK


def _situation(end: Elsewhere) -> Hashable:
    """Return what is equal for ranks with the same trouble. A running rank's line is chance."""
    if not end.cohort:
        return end.doing
    return "running" if end.cohort.motion == "moving" else (end.cohort.state, end.cohort.place)


def _kind(ends: list[Elsewhere], waits: list[Wait]) -> Kind:
    if all(end.cohort and end.cohort.state is State.EXITING for end in ends):
        return "exiting"
    if waits and all(wait.cohorts and wait.cohorts[0].state is State.RENDEZVOUS for wait in waits):
        return "rendezvous"
    if all(certainty.UNREADABLE in end.caveats or certainty.NO_RECORD in end.caveats for end in ends):
        return "all-waiting"
    return "straggler"
