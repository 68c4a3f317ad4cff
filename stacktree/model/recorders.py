"""What the job itself recorded: events in its logs, and a ledger of its collectives."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from typing import Literal

import msgspec

from stacktree.model.ranks import Rank, RankSet
from stacktree.model.stacks import Frame

MAX_CALLS = 8  # in one entry of the ledger

# readers/logs/messages.py names the `facts` of each kind.
EventKind = Literal["out-of-memory", "oom-kill", "watchdog", "store-barrier", "mismatch", "exception", "exit"]
Recorder = Literal["flight-recorder", "ras"]


class Event(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    """One line of a log."""

    kind: EventKind
    text: str  # without its prefixes, and cut if long
    facts: tuple[tuple[str, str], ...] = ()  # the figures in it, by name
    rank: Rank | None = None
    host: str = ""
    pid: int | None = None
    file: str = ""
    offset: int = 0  # in `file`: it orders the events of one file
    time: float | None = None  # seconds into the year by the writer's clock: few logs give the year or the zone

    def fact(self, name: str) -> str:
        return next((value for key, value in self.facts if key == name), "")


class Call(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    """One operation that a rank has entered."""

    number: int  # counted from 1 in its group; sends and receives are counted apart
    operation: str  # `all_reduce`
    finished: bool = False
    sizes: str = ""  # of the inputs: `[8, 2]`
    elements: int = 0  # in all inputs
    dtype: str = ""
    p2p: bool = False
    peer: int | None = None  # of a send or receive, as a rank within the group
    site: Frame | None = None  # the innermost caller outside torch


class Entry(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    """How far one rank has come in one group."""

    group: str  # a `Communicator.id`
    rank: Rank  # global
    entered: int = 0  # collectives so far; Flight Recorder's last sequence number, or the sum of `counts`
    calls: tuple[Call, ...] = ()  # oldest first: the last finished ones, then the first unfinished ones
    counts: tuple[tuple[str, int], ...] = ()  # by operation, from a recorder that has no single calls
    steady: bool = False  # two readings, some time apart, gave the same numbers
    error: str = ""  # what the library reports of this rank's communicator


class Communicator(msgspec.Struct, frozen=True, omit_defaults=True):
    id: str  # the same on every rank, and unique in the job
    recorder: Recorder
    name: str = ""  # for people: `default_pg`
    members: RankSet = RankSet()  # global ranks; empty if the recorder does not say


class LostPeer(msgspec.Struct, frozen=True, omit_defaults=True):
    """A process that the communication library no longer hears from."""

    rank: Rank | None = None
    host: str = ""
    pid: int | None = None
    dead: bool = False  # given up for good, not just silent for now


class Ledger(msgspec.Struct, frozen=True, omit_defaults=True):
    groups: tuple[Communicator, ...] = ()
    entries: tuple[Entry, ...] = ()
    recorded: RankSet = RankSet()  # ranks whose whole record is here: without an entry, they never used that group
    lost: tuple[LostPeer, ...] = ()


def merge_events(parts: Iterable[Iterable[Event]]) -> tuple[Event, ...]:
    events = {event for part in parts for event in part}
    return tuple(sorted(events, key=lambda event: (event.file, event.offset, msgspec.json.encode(event))))


def merge_ledgers(ledgers: Iterable[Ledger]) -> Ledger:
    """Of several readings of one rank and group, the latest stays."""
    parts = list(ledgers)
    groups, entries = defaultdict(set), defaultdict(set)
    for part in parts:
        for group in part.groups:
            groups[group.id].add(group)
        for entry in part.entries:
            entries[entry.group, entry.rank].add(entry)
    return Ledger(
        groups=tuple(_merge_groups(groups[key]) for key in sorted(groups)),
        entries=tuple(_latest(entries[key]) for key in sorted(entries)),
        recorded=RankSet.union(part.recorded for part in parts),
        lost=tuple(sorted({peer for part in parts for peer in part.lost}, key=repr)),
    )


def _merge_groups(views: set[Communicator]) -> Communicator:
    named = max(views, key=lambda group: (group.name, group.recorder))
    return msgspec.structs.replace(named, members=RankSet.union(group.members for group in views))


def _latest(readings: set[Entry]) -> Entry:
    def age(entry: Entry) -> tuple[int, int, bool, str]:
        return entry.entered, -sum(not call.finished for call in entry.calls), entry.steady, repr(entry)

    return max(readings, key=age) if len(readings) > 1 else readings.pop()
