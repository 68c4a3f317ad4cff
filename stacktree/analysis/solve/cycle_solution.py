"""The solution for a cycle whose suspects are chosen: the kind of hang, and how sure it is."""

from __future__ import annotations

from collections.abc import Sequence

from stacktree.analysis.facts import certainty
from stacktree.analysis.facts.certainty import PRESUMED, SHOWN, Caveat, Certainty, weakest
from stacktree.analysis.facts.types import Wait, all_in_rendezvous
from stacktree.analysis.observe.case import Case
from stacktree.analysis.solve.solution import Cycle, Solution
from stacktree.model.ranks import Members
from stacktree.model.report import Kind


def build(case: Case, cycle: Cycle, presumptions: Sequence[Caveat], timed_out: bool) -> Solution:
    """Return the solution. `presumptions` are what had to be assumed to close the cycle."""
    is_deadlock = _is_deadlock(cycle.waits)
    caveats = [*presumptions, *_caveats_of_waits(case, cycle.waits)]
    stuck = _how_stuck(cycle, caveats)

    # The caveats below lower the confidence, but not `stuck`.
    if not all(wait.is_message for wait in cycle.waits):
        caveats.append(certainty.SIDE_PICKED)
    if cycle.ground == "tie" and not is_deadlock:
        caveats.append(certainty.NO_SIDE)
        if len(cycle.suspects) >= case.process_count:
            cycle.suspects = Members()
    is_lasting = case.read_twice or cycle.has_conflict or timed_out
    if not is_lasting:
        caveats.append(_caveat_of_one_read(cycle, is_deadlock))
    return Solution(_kind(cycle, is_deadlock), cycle.suspects, caveats, strength=stuck, stuck=stuck, cycles=[cycle])


def _is_deadlock(waits: list[Wait]) -> bool:
    """Return whether the cycle has only sends and receives, or one whose peer is known. Others are mismatches."""
    messages = [wait for wait in waits if wait.is_message]
    return len(messages) == len(waits) or any(message.awaited for message in messages)


def _caveats_of_waits(case: Case, waits: list[Wait]) -> list[Caveat]:
    """Return the reasons why these waits may not be a true cycle."""
    caveats: list[Caveat] = []
    for wait in waits:
        caveats += wait.caveats
        peer_is_from_stack = wait.is_message and wait.awaited and not wait.call
        if peer_is_from_stack:
            caveats += _caveats_of_peer(case, wait)
    # Only a ring of receives is what a healthy loop looks like most of the time.
    if all(wait.operation.lower().startswith("recv") for wait in waits):
        return caveats
    return [caveat for caveat in caveats if caveat is not certainty.SPINS_UNSEEN]


def _caveats_of_peer(case: Case, message: Wait) -> list[Caveat]:
    """Return the reasons why a send or receive may not be waiting for the peer that its stack names."""
    caveats = []
    if any(cohort.activity.deferred for cohort in message.cohorts):
        caveats.append(certainty.POSTED_EARLIER)
    awaits_itself = message.awaited == message.who.ranks
    numbering_is_doubtful = case.partial or awaits_itself
    if message.is_open and numbering_is_doubtful:
        caveats.append(certainty.OTHER_COMMUNICATOR)
    return caveats


def _how_stuck(cycle: Cycle, caveats: list[Caveat]) -> Certainty:
    stuck = SHOWN if cycle.has_conflict else weakest(caveats)
    if any(wait.is_open for wait in cycle.waits):
        return min(stuck, PRESUMED)
    return stuck


def _caveat_of_one_read(cycle: Cycle, is_deadlock: bool) -> Caveat:
    has_shown_edge = any(wait.awaited for wait in cycle.waits)
    if is_deadlock or has_shown_edge:
        return certainty.ONE_READ
    return certainty.ONE_SAMPLE_RUNNING


def _kind(cycle: Cycle, is_deadlock: bool) -> Kind:
    if all_in_rendezvous(cycle.waits):
        return "rendezvous"
    return "deadlock" if is_deadlock else "mismatch"
