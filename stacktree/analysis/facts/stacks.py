"""Facts from stacks: which ranks wait, for whom if the call says so, and which are elsewhere."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable
from typing import NamedTuple

from stacktree.analysis.facts import certainty
from stacktree.analysis.facts.certainty import Caveat
from stacktree.analysis.facts.elsewhere import elsewhere
from stacktree.analysis.facts.progress import progress_of
from stacktree.analysis.facts.types import Elsewhere, Facts, Progress, Wait, remove_ranks
from stacktree.analysis.observe.case import Case
from stacktree.analysis.observe.cohorts import Cohort, sides, size, who, who_in
from stacktree.analysis.observe.peers import argument, is_presumed, peer_of
from stacktree.analysis.observe.variables import shared_counters, split_by
from stacktree.analysis.rules.states import POINT_TO_POINT
from stacktree.model.ranks import Members, RankSet
from stacktree.model.states import State


class _Message(NamedTuple):
    cohort: Cohort
    peer: int
    tag: int | None


def facts(case: Case, placed: set[int]) -> Facts:
    """Return what the stacks show.

    The waits of the ranks in `placed` are known already, except in sends and receives, which gloo does not record.
    """
    waiting = [cohort for cohort in case.cohorts if _is_waiting(cohort)]
    messages = _messages(case, waiting)
    open_waits = remove_ranks(_open_waits(case, waiting), placed | messages.keys())
    waiting_set = set(waiting)
    others = [cohort for cohort in case.having("waiting", "unsure", "elsewhere") if cohort not in waiting_set]
    found = Facts(waits=_message_waits(case, messages) + open_waits, elsewhere=elsewhere(case, others, waiting))
    # A long transfer looks like a wait, except that the library's own threads are at work.
    for cohort in waiting:
        if progress_of(case, cohort) is Progress.WORKING:
            found.elsewhere.append(Elsewhere(cohort.who, Progress.WORKING, (certainty.COMMUNICATES,), cohort))
    return found


def _is_waiting(cohort: Cohort) -> bool:
    if cohort.record.moved:
        return False
    # With a GPU a rank waits at any line that launches a kernel, unless it is known to have no call queued.
    if cohort.wait_status == "unsure" and cohort.has_gpu:
        return not cohort.record.idle
    if cohort.state is State.DEVICE and cohort.record.idle:
        return False
    return cohort.wait_status == "waiting"


def _open_waits(case: Case, waiting: list[Cohort]) -> list[Wait]:
    """Return a wait for each call. They are open, since a stack does not show the call's group."""
    calls = sides(waiting, lambda cohort: (_side(cohort), cohort.activity.label, cohort.wait_status))
    waits = [_open_wait(cohorts) for cohorts in calls]
    if _may_be_one_collective(waits):
        return _split_by_step(case, waiting, waits[0]) or waits
    return waits


def _open_wait(cohorts: list[Cohort]) -> Wait:
    first = cohorts[0]
    caveats = {caveat: None for cohort in cohorts for caveat in _caveats(cohort)}
    return Wait(
        who_in(cohorts),
        first.activity.label,
        is_open=True,
        is_message=first.state in POINT_TO_POINT,
        side=_side(first),
        caveats=tuple(caveats),
        cohorts=cohorts,
    )


def _may_be_one_collective(waits: list[Wait]) -> bool:
    if len({wait.side for wait in waits}) != 1:
        return False
    return bool(waits[0].side) and not waits[0].is_message


def _side(cohort: Cohort) -> Hashable:
    """Return what differs between cohorts that cannot be in one call, or None if it could be in any call."""
    if cohort.state is State.DEVICE or cohort.wait_status == "unsure":
        return None  # it stands for some earlier call, which may well be the one that the others are in
    if cohort.state is State.RENDEZVOUS:
        return cohort.state  # ranks in its different stages still wait together
    return cohort.place


def _caveats(cohort: Cohort) -> list[Caveat]:
    caveats = []
    if cohort.wait_status == "unsure":
        caveats.append(certainty.PARKED_ON_GPU)
    would_show_progress = cohort.thread.variables or cohort.record.steady
    if cohort.motion == "busy" and not would_show_progress:
        caveats.append(certainty.SPINS_UNSEEN)
    return caveats


def _split_by_step(case: Case, waiting: list[Cohort], wait: Wait) -> list[Wait]:
    """Return a wait for each value of a counter, if the ranks are at one line in different steps."""
    for counter in shared_counters(waiting, case.reader):
        values = split_by(counter, waiting, case.reader)
        if len(values) < 2:
            continue
        has_majority = any(2 * len(members) > size(waiting) for members in values.values())
        # Where many values are equally common, each rank counts its own share of something.
        if len(values) == 2 or has_majority:
            return [
                Wait(who(members), wait.operation, is_open=True, side=(counter, value), cohorts=waiting)
                for value, members in values.items()
            ]
    return []


def _messages(case: Case, waiting: list[Cohort]) -> dict[int, _Message]:
    """Return the sends and receives whose peer is known, by rank."""
    world_size = case.snapshot.job.world_size
    messages = {}
    for cohort in waiting:
        if not cohort.activity.peer or cohort.wait_status != "waiting":
            continue
        for member in cohort.members:
            peer = peer_of(cohort, member, case.reader, world_size)
            if peer is not None and member.process.rank is not None:
                tag = argument(cohort, member, case.reader, ("tag",), world_size)
                messages[member.process.rank] = _Message(cohort, peer, tag)
    return dict(sorted(messages.items()))


def _message_waits(case: Case, messages: dict[int, _Message]) -> list[Wait]:
    """Return one wait for all the ranks that are in the same send or receive with the same peer."""
    alike = defaultdict(list)
    for rank, message in messages.items():
        has_met = _has_met(rank, message, messages.get(message.peer))
        alike[message, has_met].append(rank)
    waits = []
    for (message, has_met), ranks in alike.items():
        cohort = message.cohort
        operation = cohort.activity.label
        if message.tag:
            operation += f" (tag {message.tag})"
        wait = Wait(
            Members(RankSet(ranks)),
            operation,
            awaited=RankSet([message.peer]),
            is_open=is_presumed(cohort, case.reader),  # the peer may be numbered within a smaller communicator
            is_message=True,
            has_met=has_met,
            caveats=tuple(_caveats(cohort)),
            cohorts=[cohort],
        )
        waits.append(wait)
    return waits


def _has_met(rank: int, mine: _Message, theirs: _Message | None) -> bool:
    """Return whether the peer is in the other half of this rank's message. An unknown tag matches any."""
    if theirs is None or theirs.peer != rank:
        return False
    if mine.cohort.state == theirs.cohort.state:
        return False  # both send, or both receive
    return None in (mine.tag, theirs.tag) or mine.tag == theirs.tag
