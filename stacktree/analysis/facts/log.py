"""What the sources that read a log's events share."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from stacktree.analysis.observe.case import Case
from stacktree.analysis.observe.cohorts import Cohort
from stacktree.model.ranks import RankSet
from stacktree.model.recorders import Event, EventKind
from stacktree.util.words import subject


def events_of(case: Case, *kinds: EventKind) -> list[Event]:
    return [event for event in case.snapshot.events if event.kind in kinds]


def outlived(case: Case, errors: Iterable[Event]) -> set[Event]:
    """Return the errors whose rank went on to work or to wait, as its stack or a timeout of its own shows."""
    errors = [error for error in errors if error.rank is not None]
    if not errors:
        return set()
    timeouts = {event.rank: event for event in events_of(case, "watchdog") if event.fact("timeout_ms")}
    going_on = [cohort for cohort in case.cohorts if cohort.stance == "waiting" or cohort.advanced]
    cohorts: dict[int | None, Cohort] = {rank: cohort for cohort in going_on for rank in cohort.who.ranks}
    raised = {(event.rank, event.fact("at")) for event in events_of(case, "exception")}
    found = set()
    for error in errors:
        cohort, timeout = cohorts.get(error.rank), timeouts.get(error.rank)
        if cohort and not _is_own_traceback(error, cohort, raised):
            found.add(error)
        if timeout and _comes_before(error, timeout):
            found.add(error)
    return found


def _is_own_traceback(error: Event, cohort: Cohort, raised: set[tuple[int | None, str]]) -> bool:
    """The error's own traceback only looks like a wait. But what a collective raises comes from a peer."""
    if cohort.thread.state or not cohort.thread.frames:
        return False
    leaf = cohort.thread.frames[-1]
    from_a_peer = error.kind == "exception" and cohort.state not in ("backward", "device")
    return not from_a_peer and (error.rank, f"{leaf.function}:{leaf.line}") in raised


def _comes_before(one: Event, other: Event) -> bool:
    if one.file == other.file:
        return one.offset < other.offset
    return one.time is not None and other.time is not None and one.time < other.time


def number(event: Event, fact: str) -> int | None:
    text = event.fact(fact)
    return int(text) if text.removeprefix("-").isdecimal() and len(text) < 22 else None


def ranks_of(events: Iterable[Event]) -> RankSet:
    return RankSet(event.rank for event in events if event.rank is not None)


def writers(events: Sequence[Event]) -> str:
    """Return `ranks 1-7`, or what else is known of those who wrote these lines."""
    if ranks := ranks_of(events):
        return subject(ranks)
    return f"pid {events[0].pid}" if len(events) == 1 and events[0].pid else "a process of unknown rank"
