"""Selecting, ordering and quoting the events of logs, for all the files that turn them into facts."""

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
_PYTHON_PROGRAM = re.compile(r"python|pt_|ray::|VLLM|sglang|torch")  # as the kernel names processes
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
    errors = ranked(errors)
    if not errors:
        return set()
    timeouts = last_of_each_rank(timeouts_of(case))
    cohorts = _cohorts_that_go_on(case)
    raised = {(event.rank, event.facts.at) for event in events_of(case, "exception")}
    found = set()
    for error in errors:
        cohort = cohorts.get(error.rank)
        if cohort and not _is_own_traceback(error, cohort, raised):
            found.add(error)
        timeout = timeouts.get(error.rank)
        if timeout and comes_before(error, timeout):
            found.add(error)
    return found


def _cohorts_that_go_on(case: Case) -> dict[int | None, Cohort]:
    """Return, by rank, the cohorts that wait for a peer or have advanced."""
    by_rank: dict[int | None, Cohort] = {}
    for cohort in case.cohorts:
        if cohort.wait_status == "waiting" or cohort.advanced:
            by_rank.update(dict.fromkeys(cohort.who.ranks, cohort))
    return by_rank


def _is_own_traceback(error: Event, cohort: Cohort, raised: set[tuple[int | None, str]]) -> bool:
    """Return whether the rank's stack is the error's traceback, which only looks like a wait."""
    if cohort.thread.state or not cohort.thread.frames:
        return False
    leaf = cohort.thread.frames[-1]
    # What a collective raises comes from a peer.
    if error.kind == "exception" and cohort.state not in (State.BACKWARD, State.DEVICE):
        return False
    return (error.rank, f"{leaf.function}:{leaf.line}") in raised


def comes_before(one: Event, other: Event) -> bool:
    """Return whether the input shows that order. Clocks count first, since a file may be several logs joined."""
    if one.time is None or other.time is None:
        return _is_earlier_in_file(one, other)
    if one.time == other.time:
        return _is_earlier_in_file(one, other)
    return one.time < other.time


def _is_earlier_in_file(one: Event, other: Event) -> bool:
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


def not_after_timeouts(case: Case, events: Iterable[Event]) -> list[Event]:
    """Return the events, without those after the job's first timeout. The aborts that follow one cause many errors."""
    first_timeouts = earliest(timeouts_of(case))

    def is_late(event: Event) -> bool:
        return any(comes_before(timeout, event) for timeout in first_timeouts)

    return [event for event in events if not is_late(event)]


def with_ranks(case: Case, events: list[Event]) -> list[Event]:
    """Return the events with the ranks of their pids, as stacks and a launcher's summary give them."""
    if not any(map(_has_only_a_pid, events)):
        return events
    owners = _owners_of_pids(case)
    return [_with_rank(event, owners[event.pid]) for event in events]


def _has_only_a_pid(event: Event) -> bool:
    return event.rank is None and bool(event.pid)


def _owners_of_pids(case: Case) -> dict[int | None, list[tuple[str, int]]]:
    """Return, for each pid, the host and rank of every process that has it or has a child with it."""
    owners = defaultdict(list)
    for event in case.snapshot.events:
        if event.rank is not None:
            owners[event.pid].append((event.host, event.rank))
    for node, process in case.snapshot.processes():
        if process.rank is None:
            continue
        for relative in (process, *process.children):
            owners[relative.pid].append((node.host, process.rank))
    return owners


def _with_rank(event: Event, owners: list[tuple[str, int]]) -> Event:
    if not _has_only_a_pid(event):
        return event
    ranks = {rank for host, rank in owners if _may_be_one_host(host, event.host)}
    if len(ranks) != 1:
        return event
    return replace(event, rank=ranks.pop())


def _may_be_one_host(one: str, other: str) -> bool:
    """Return whether a name is missing, or the two are equal but for a domain."""
    if not one or not other:
        return True
    short, full = sorted((one, other), key=len)
    return short == full or full.startswith(f"{short}.")


def is_rank_or_python(event: Event) -> bool:
    """Return whether a kernel's line may be about this job. A kernel log tells of every process of its host."""
    return event.rank is not None or bool(_PYTHON_PROGRAM.match(event.facts.program))


def hosts_of(case: Case, events: Sequence[Event]) -> list[str]:
    """Return the hosts of these events. Another line of the same rank may be the one that names its host."""
    ranks = {event.rank for event in events if not event.host} - {None}
    others = [event for event in case.snapshot.events if event.rank in ranks]
    return sorted({event.host for event in (*events, *others)} - {""})


def ranked(events: Iterable[Event]) -> list[Event]:
    return [event for event in events if event.rank is not None]


def unranked(events: Iterable[Event]) -> list[Event]:
    return [event for event in events if event.rank is None]


def first_of_each_rank(events: Sequence[Event]) -> dict[int | None, Event]:
    return last_of_each_rank(reversed(events))


def last_of_each_rank(events: Iterable[Event]) -> dict[int | None, Event]:
    return {event.rank: event for event in events}


def ranks_of(events: Iterable[Event]) -> RankSet:
    return RankSet(event.rank for event in events if event.rank is not None)


def writers(events: Sequence[Event]) -> str:
    """Return `ranks 1-7`, or what else is known of those who wrote these lines."""
    if ranks := ranks_of(events):
        return subject(ranks)
    pids = {event.pid for event in events}
    if len(pids) != 1:
        return f"{len(pids):,} processes"
    pid = pids.pop()
    return f"pid {pid}" if pid else "a process of unknown rank"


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
