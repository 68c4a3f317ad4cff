"""What the steps on recorded evidence share."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import TypeVar

from msgspec.structs import replace

from stacktree.analysis.observe.case import Case, Finding
from stacktree.analysis.observe.cohorts import Group
from stacktree.model.ranks import RankSet
from stacktree.model.recorders import Event, EventKind
from stacktree.util.words import listing, subject

Key = TypeVar("Key", bound=Hashable)
HEAD_COUNT = "The smaller side is named on a head count; the larger one may be the side that is wrong."
NO_SIDE = "No side has a majority, so none is named."


def events_of(case: Case, *kinds: EventKind) -> list[Event]:
    return [event for event in case.snapshot.events if event.kind in kinds]


def timed_out(case: Case) -> bool:
    """The job itself gave up after a long wait, which proves a hang as well as any window of ours."""
    return any(event.kind == "watchdog" or event.fact("timed_out") for event in case.snapshot.events)


def outlived(case: Case, errors: Iterable[Event]) -> set[Event]:
    """The errors whose rank went on to wait for its peers, as its stack or a timeout of its own shows."""
    timeouts = {event.rank: event for event in events_of(case, "watchdog") if event.fact("timeout_ms")}
    waits = {rank: group for group in case.having("waiting") for rank in group.who.ranks}
    raised = {(event.rank, event.fact("at")) for event in events_of(case, "exception")}

    def seen_waiting(error: Event, group: Group | None) -> bool:
        """The error's own traceback only looks like a wait. But what a collective raises comes from a peer."""
        if not group or group.thread.state or not group.thread.frames:
            return group is not None
        leaf = group.thread.frames[-1]
        from_a_peer = error.kind == "exception" and group.state not in ("backward", "device")
        return from_a_peer or (error.rank, f"{leaf.function}:{leaf.line}") not in raised

    return {
        error
        for error in errors
        if error.rank is not None
        and (seen_waiting(error, waits.get(error.rank)) or _comes_before(error, timeouts.get(error.rank)))
    }


def _comes_before(one: Event, other: Event | None) -> bool:
    if other and other.file != one.file:
        return one.time is not None and one.time < (other.time or 0)
    return other is not None and one.offset < other.offset


def number(event: Event, fact: str) -> int | None:
    text = event.fact(fact)
    return int(text) if text.removeprefix("-").isdecimal() and len(text) < 22 else None


def ranks_of(events: Iterable[Event]) -> RankSet:
    return RankSet(event.rank for event in events if event.rank is not None)


def writers(events: Sequence[Event]) -> str:
    """`ranks 1-7`, or what else is known of those who wrote these lines."""
    if ranks := ranks_of(events):
        return subject(ranks)
    return f"pid {events[0].pid}" if len(events) == 1 and events[0].pid else "a process of unknown rank"


def groups_of(case: Case, ranks: RankSet) -> list[Group]:
    return [group for group in case.groups if group.who.ranks & ranks]


def blame(case: Case, ranks: RankSet, finding: Finding) -> Finding:
    """Make these ranks the suspects, whether or not there are stacks of them."""
    members = [each for group in groups_of(case, ranks) for each in group.members if each.process.rank in ranks]
    return replace(finding, suspects=members, absent=ranks - case.roll.found)


def split(keys: Iterable[tuple[int, Key]]) -> dict[Key, RankSet]:
    """Ranks by their keys, the largest side first."""
    found = defaultdict(list)
    for rank, key in keys:
        found[key].append(rank)
    sides = {key: RankSet(ranks) for key, ranks in found.items()}
    return dict(sorted(sides.items(), key=lambda side: (-len(side[1]), side[1].spans)))


def minority(sides: Iterable[RankSet]) -> RankSet:
    """All but the largest side, if that is over half."""
    largest, *rest = sorted(sides, key=len, reverse=True)
    others = RankSet.union(rest) - largest
    return others if len(largest) > len(others) else RankSet()


def contrast(sides: dict[Key, RankSet], tell: Callable[[Key], str]) -> str:
    """`all_reduce on ranks 0-1,3 and broadcast on rank 2`"""
    return listing([f"{tell(key)} on {subject(ranks)}" for key, ranks in sides.items()])
