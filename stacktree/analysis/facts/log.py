"""What the sources that read a log's events share."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from stacktree.analysis.observe.case import Case
from stacktree.analysis.observe.cohorts import Cohort
from stacktree.model.ranks import RankSet
from stacktree.model.recorders import Event, EventKind
from stacktree.model.states import State
from stacktree.util.words import brief_hosts, subject

_QUOTED = 200  # characters
_LOGGER_HEAD = re.compile(r"^\[?[IWEF].{0,200}?\.(?:cpp|cc|h):\d+\] ")


def events_of(case: Case, *kinds: EventKind) -> list[Event]:
    return [event for event in case.snapshot.events if event.kind in kinds]


def timeouts_of(case: Case) -> list[Event]:
    """Return the lines that say that a call timed out. The watchdog also gives a call's number after other failures."""
    return [event for event in events_of(case, "watchdog") if is_timeout(event)]


def is_timeout(event: Event) -> bool:
    return event.facts.timed_out or event.facts.timeout_ms is not None


def outlived(case: Case, errors: Iterable[Event]) -> set[Event]:
    """Return the errors whose rank went on to work or to wait, as its stack or a timeout of its own shows."""
    errors = [error for error in errors if error.rank is not None]
    if not errors:
        return set()
    timeouts = {event.rank: event for event in timeouts_of(case)}
    going_on = [cohort for cohort in case.cohorts if cohort.stance == "waiting" or cohort.advanced]
    cohorts: dict[int | None, Cohort] = {rank: cohort for cohort in going_on for rank in cohort.who.ranks}
    raised = {(event.rank, event.facts.at) for event in events_of(case, "exception")}
    found = set()
    for error in errors:
        cohort, timeout = cohorts.get(error.rank), timeouts.get(error.rank)
        if cohort and not _is_own_traceback(error, cohort, raised):
            found.add(error)
        if timeout and comes_before(error, timeout):
            found.add(error)
    return found


def _is_own_traceback(error: Event, cohort: Cohort, raised: set[tuple[int | None, str]]) -> bool:
    """Return whether the rank's stack is the error's traceback, which only looks like a wait."""
    if cohort.thread.state or not cohort.thread.frames:
        return False
    leaf = cohort.thread.frames[-1]
    # What a collective raises comes from a peer.
    from_a_peer = error.kind == "exception" and cohort.state not in (State.BACKWARD, State.DEVICE)
    return not from_a_peer and (error.rank, f"{leaf.function}:{leaf.line}") in raised


def comes_before(one: Event, other: Event) -> bool:
    """Return whether the input shows that order. Clocks count first, since a file may be several logs joined."""
    if one.time is not None and other.time is not None and one.time != other.time:
        return one.time < other.time
    return one.file == other.file and one.offset < other.offset


def earliest(events: Sequence[Event]) -> list[Event]:
    """Return the earliest by the clock where all have one, or else the first of each file."""
    times = [event.time for event in events if event.time is not None]
    if len(times) == len(events):
        start = min(times, default=None)
        events = [event for event in events if event.time == start]
    by_file: dict[str, Event] = {}
    for event in events:
        by_file.setdefault(event.file, event)
    return list(by_file.values())


def after_timeouts(case: Case, events: Iterable[Event]) -> set[Event]:
    """Return the events that came after the job's first timeout. The aborts that follow one cause many errors."""
    firsts = earliest(timeouts_of(case))
    return {event for event in events if any(comes_before(first, event) for first in firsts)}


def with_ranks(case: Case, events: list[Event]) -> list[Event]:
    """Return the events with the ranks of their pids, as stacks and a launcher's summary give them."""
    if not any(event.pid and event.rank is None for event in events):
        return events
    owners = defaultdict(list)
    for event in case.snapshot.events:
        if event.rank is not None:
            owners[event.pid].append((event.host, event.rank))
    for node, process in case.snapshot.processes():
        if process.rank is not None:
            for relative in (process, *process.children):
                owners[relative.pid].append((node.host, process.rank))
    return [_with_rank(event, owners[event.pid]) for event in events]


def _with_rank(event: Event, owners: list[tuple[str, int]]) -> Event:
    if event.rank is not None or not event.pid:
        return event
    ranks = {rank for host, rank in owners if _may_be_one_host(host, event.host)}
    return replace(event, rank=ranks.pop()) if len(ranks) == 1 else event


def _may_be_one_host(one: str, other: str) -> bool:
    if not one or not other:
        return True
    return one == other or one.startswith(f"{other}.") or other.startswith(f"{one}.")


def hosts_of(case: Case, events: Sequence[Event]) -> list[str]:
    """Return the hosts of these events. Another line of the same rank may be the one that names its host."""
    ranks = {event.rank for event in events if not event.host} - {None}
    others = [event for event in case.snapshot.events if event.rank in ranks]
    return sorted({event.host for event in (*events, *others)} - {""})


def ranks_of(events: Iterable[Event]) -> RankSet:
    return RankSet(event.rank for event in events if event.rank is not None)


def writers(events: Sequence[Event]) -> str:
    """Return `ranks 1-7`, or what else is known of those who wrote these lines."""
    if ranks := ranks_of(events):
        return subject(ranks)
    pids = {event.pid for event in events}
    if len(pids) == 1 and events[0].pid:
        return f"pid {events[0].pid}"
    return "a process of unknown rank" if len(pids) == 1 else f"{len(pids):,} processes"


def on_hosts(hosts: Iterable[str]) -> str:
    """Return ` on gpu[01-02]`, or nothing."""
    names = brief_hosts(hosts)
    return f" on {names}" if names else ""


def quote(event: Event) -> str:
    """Return `train.log: ...`, without the time and the source file that a C++ logger puts first."""
    text = _LOGGER_HEAD.sub("", event.text)
    if len(text) > _QUOTED:
        text = text[:_QUOTED].rpartition(" ")[0] + " ..."
    return f"{event.file}: {text}"
