"""How far each rank had come in each group, from the numbers in the lines of PyTorch's watchdog."""

from __future__ import annotations

from collections import defaultdict

from stacktree.analysis.facts import certainty, positions
from stacktree.analysis.facts.log import events_of, is_timeout
from stacktree.analysis.facts.types import Elsewhere, Facts
from stacktree.analysis.observe.case import Case
from stacktree.model.ranks import Members, RankSet
from stacktree.model.recorders import UNKNOWN_OPERATION, Call, Communicator, Entry, Event
from stacktree.model.stacks import Frame
from stacktree.util.words import count

_POINT_TO_POINT = ("SEND", "RECV", "COALESCED")
_UNNAMED = ":"  # begins the id of a group that the log does not name in the same way on every rank
_REAL_SIZES = range(1 << 62)  # in elements. torch prints -1 for an unknown size, or that as an unsigned number


def facts(case: Case, events: list[Event]) -> Facts:
    """Return who waits for whom, by the watchdog's lines of the ranks that have no Flight Recorder dump."""
    entries = _entries_by_group(case, events)
    _join_unnamed_group(entries)
    names = {_group_of(event): event.facts.group_name for event in events if event.facts.group_name}
    groups = [(Communicator(group, "watchdog", names.get(group, "")), entries[group]) for group in sorted(entries)]
    found = positions.facts(groups, set(), set())
    for wait in found.waits:
        wait.timed_out = True
        if wait.group and wait.group.id.startswith(_UNNAMED):
            wait.caveats = (certainty.GROUP_ASSUMED,)
    if unplaced := _awaited_and_unplaced(found) - case.roll.found:
        doing = "in no call of that group"
        found.elsewhere.append(Elsewhere(Members(unplaced), caveats=(certainty.ONE_GROUP_ONLY,), doing=doing))
    return found


def is_failed_call(event: Event) -> bool:
    return is_timeout(event) or event.facts.number is not None


def failed_call(failure: Event, site: Frame | None = None) -> Call:
    line = failure.facts
    is_numbered = line.number is not None
    default_name = UNKNOWN_OPERATION if is_numbered else "a wait for peers"
    elements, sizes = 0, ""
    if line.elements is not None and line.elements in _REAL_SIZES:
        elements, sizes = line.elements, count(line.elements, "element")
    return Call(
        number=line.number or 0,
        operation=line.operation or default_name,
        sizes=sizes,
        elements=elements,
        p2p=line.operation in _POINT_TO_POINT or not is_numbered,
        site=site,
        oldest=True,
    )


def has_unfinished_calls(line: Event) -> bool:
    entered, finished = _counts(line)
    return entered > finished


def _entries_by_group(case: Case, events: list[Event]) -> dict[str, list[Entry]]:
    by_rank = defaultdict(list)
    for event in events:
        if event.rank is not None and event.rank not in case.records.recorded:
            by_rank[event.rank].append(event)
    sites = {event.rank: _site(event) for event in events_of(case, "recorder") if event.facts.file}
    entries = defaultdict(list)
    for rank, lines in by_rank.items():
        for entry in _entries_of_rank(rank, lines, sites.get(rank)):
            entries[entry.group].append(entry)
    return entries


def _join_unnamed_group(entries: dict[str, list[Entry]]) -> None:
    """Move the entries that name no group to the one group with unfinished calls, if there is just one.

    A paste may have only the line that names the operation, and not the one that names the group.
    """
    with_calls = []
    for group in entries.keys() - {_UNNAMED}:
        if any(entry.calls for entry in entries[group]):
            with_calls.append(group)
    if len(with_calls) == 1:
        entries[with_calls[0]] += entries.pop(_UNNAMED, [])


def _awaited_and_unplaced(found: Facts) -> RankSet:
    """Return the ranks that others wait for, and of which no fact says where they are."""
    awaited = RankSet.union(wait.awaited for wait in found.waits)
    waiting = RankSet.union(wait.who.ranks for wait in found.waits)
    elsewhere = RankSet.union(fact.who.ranks for fact in found.elsewhere)
    return awaited - waiting - elsewhere


def _site(event: Event) -> Frame:
    return Frame(event.facts.function, event.facts.file, event.facts.line or 0)


def _entries_of_rank(rank: int, lines: list[Event], site: Frame | None) -> list[Entry]:
    """Return one rank's position in each group. One line names the call that failed, and another its group."""
    counts: dict[str, Event] = {}
    for line in lines:
        if line.facts.entered is not None:
            counts.setdefault(_group_of(line), line)
    failures = sorted(filter(is_failed_call, lines), key=_vagueness)
    if not failures:
        return [_entry(group, rank, line, _oldest_unfinished(line)) for group, line in counts.items()]
    failed_in = _group_of_call(failures[0].facts.number, failures)
    failed = _entry(failed_in, rank, counts.pop(failed_in, None), (failed_call(failures[0], site),))
    others = [_entry(group, rank, line, ()) for group, line in counts.items()]
    return [*others, failed]


def _vagueness(failure: Event) -> tuple[bool, bool]:
    """Return a sort key that puts first the lines with an operation, and then those with a number."""
    return not failure.facts.operation, failure.facts.number is None


def _group_of_call(number: int | None, failures: list[Event]) -> str:
    for line in failures:
        group = _group_of(line)
        if line.facts.number == number and group != _UNNAMED:
            return group
    return _UNNAMED


def _entry(group: str, rank: int, counts: Event | None, calls: tuple[Call, ...]) -> Entry:
    # A bare timeout does not prove that earlier calls finished.
    entered, finished = _counts(counts) if counts else (0, 0)
    return Entry(group, RankSet([rank]), entered, finished, calls, rough=True)


def _counts(line: Event) -> tuple[int, int]:
    """Return how many collectives were entered and finished. torch prints -1 for none."""
    entered = line.facts.entered or 0
    finished = line.facts.finished or 0
    return max(entered, 0), max(finished, 0)


def _oldest_unfinished(line: Event) -> tuple[Call, ...]:
    if not has_unfinished_calls(line):
        return ()
    _, finished = _counts(line)
    return (Call(finished + 1, UNKNOWN_OPERATION, oldest=True),)


def _group_of(event: Event) -> str:
    """Return the group's id. Older releases give only its number within the process, which is not unique."""
    if event.facts.group:
        return event.facts.group
    if event.facts.local_group is None:
        return _UNNAMED
    if event.facts.local_group == 0:  # the default group on every rank
        return "0"
    return f"{_UNNAMED}{event.facts.local_group}"
