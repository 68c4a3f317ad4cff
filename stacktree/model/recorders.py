"""What the job itself recorded: events in its logs, and a ledger of its collectives."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from typing import Literal

import msgspec
from msgspec.structs import replace

from stacktree.model.event_facts import NO_FACTS, EventFacts
from stacktree.model.ranks import Rank, RankSet
from stacktree.model.stacks import Frame

KEPT_CALLS = 4  # an entry keeps this many finished calls, as many unfinished ones, and the whole oldest batch
UNKNOWN_OPERATION = "collective"
GLOO = ":gloo"  # ends the id of a gloo group, since a group with two backends has a count for each

# docs/rules.md lists the main `facts` of the common kinds.
EventKind = Literal[
    "out-of-memory",
    "oom-kill",
    "gpu-error",
    "blocked-task",  # the kernel's hung-task warning
    "link-error",
    "lost-peer",  # the other end closed a connection
    "dead-peer",  # a coordinator has given up on a process or a node
    "absent",  # names the ranks that did not come to a call
    "watchdog",
    "store-barrier",
    "mismatch",
    "recorder",  # about the Flight Recorder, or from it
    "ras",
    "exception",
    "exit",
    "task-end",  # srun's
    "cancelled",  # by Slurm
]
Recorder = Literal["flight-recorder", "ras", "watchdog"]  # torch's counters for each group count as its recorder


class Event(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    """One line of a log."""

    kind: EventKind
    text: str  # without its prefixes, and cut if long
    facts: EventFacts = NO_FACTS
    rank: Rank | None = None
    host: str = ""
    pid: int | None = None
    file: str = ""
    offset: int = 0  # in `file`: it orders the events of one file
    time: float | None = None  # seconds into the year by the writer's clock: few logs give the year or the zone


class Call(msgspec.Struct, frozen=True, omit_defaults=True, cache_hash=True, gc=False):
    """One operation that a rank has issued."""

    number: int  # counted from 1 in its group; sends and receives are counted apart
    operation: str  # `all_reduce`; UNKNOWN_OPERATION if the recorder only counts
    finished: bool = False
    sizes: str = ""  # of the inputs: `[8, 2]`; empty if unknown
    elements: int = 0  # in all inputs
    dtype: str = ""
    p2p: bool = False
    peer: int | None = None  # of a send or receive, as a global rank
    site: Frame | None = None  # the innermost caller outside torch
    # No unfinished call of the rank, in any group, is older. All parts of a batch have this mark.
    # Where the order is unknown, the first unfinished call of each group has it.
    oldest: bool = False
    started: bool = False  # the device is known to have begun it; few recorders can tell


class Entry(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    """How far some ranks have come in one group. Ranks at the same position share an entry."""

    group: str  # a `Communicator.id`
    ranks: RankSet  # global
    entered: int = 0  # collectives issued so far: the last sequence number, or the sum of `counts`
    finished: int = 0  # all collectives up to this number have finished
    calls: tuple[Call, ...] = ()  # oldest first: the last finished ones, then the first unfinished ones
    rough: bool = False  # `entered` and `finished` may count sends and receives instead, as torch's status does
    moved: int | None = None  # calls that finished between the first and the last read; None with one read
    age: float | None = None  # of the `oldest` call at the last read, in seconds; the least among the ranks
    counts: tuple[tuple[str, int], ...] = ()  # by operation, from a recorder that has no single calls
    error: str = ""  # what the library reports of these ranks' communicator


class Communicator(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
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
    recorded: RankSet = RankSet()  # the ranks of which every unfinished call, in any group, shows in `entries`
    lost: tuple[LostPeer, ...] = ()


def merge_events(parts: Iterable[Iterable[Event]]) -> tuple[Event, ...]:
    events = {event for part in parts for event in part}
    return tuple(sorted(events, key=_order_of_event))


def _order_of_event(event: Event) -> tuple[str, int, bytes]:
    return event.file, event.offset, msgspec.json.encode(event, enc_hook=str)


def merge_ledgers(ledgers: Iterable[Ledger]) -> Ledger:
    """Return one ledger for all. Of several reads of one rank and group, the latest stays."""
    parts = list(ledgers)
    groups = defaultdict(set)
    entries = defaultdict(list)
    lost: set[LostPeer] = set()
    for part in parts:
        for group in part.groups:
            groups[group.id].add(group)
        for entry in part.entries:
            entries[entry.group].append(entry)
        lost.update(part.lost)
    merged_entries = []
    for group_id in sorted(entries):
        merged_entries += _merge_entries(entries[group_id])
    return Ledger(
        groups=tuple(_merge_groups(groups[group_id]) for group_id in sorted(groups)),
        entries=tuple(merged_entries),
        recorded=RankSet.union(part.recorded for part in parts),
        lost=tuple(sorted(lost, key=repr)),
    )


def _merge_groups(reads: set[Communicator]) -> Communicator:
    if len(reads) == 1:
        return reads.pop()
    named = max(reads, key=lambda group: (group.name, group.recorder))
    return replace(named, members=RankSet.union(group.members for group in reads))


def _merge_entries(entries: list[Entry]) -> list[Entry]:
    """Return one entry for each position in one group, in the order of their ranks."""
    if len(entries) == 1:
        return entries
    alike = defaultdict(list)
    for entry in entries:
        position = entry.entered, entry.finished, entry.calls, entry.rough, entry.moved, entry.counts, entry.error
        alike[position].append(entry)
    joined = [_join(same) for same in alike.values()]
    everyone = RankSet.union(entry.ranks for entry in joined)
    if len(everyone) < sum(len(entry.ranks) for entry in joined):
        joined = _latest_of_each_rank(joined)
    return sorted(joined, key=lambda entry: entry.ranks.spans)


def _join(same: list[Entry]) -> Entry:
    if len(same) == 1:
        return same[0]
    ages = [entry.age for entry in same if entry.age is not None]
    return replace(same[0], ranks=RankSet.union(entry.ranks for entry in same), age=min(ages, default=None))


def _latest_of_each_rank(entries: list[Entry]) -> list[Entry]:
    """Return the entries with each rank only in the one that has come furthest."""

    def lateness(entry: Entry) -> tuple[bool, int, int, bool, str]:
        position = repr(replace(entry, ranks=RankSet(), age=None))
        return not entry.rough, entry.entered, entry.finished, entry.moved is not None, position

    kept = []
    taken: set[int] = set()
    for entry in sorted(entries, key=lateness, reverse=True):
        ranks = set(entry.ranks) - taken
        taken |= ranks
        if ranks:
            kept.append(replace(entry, ranks=RankSet(ranks)))
    return kept
