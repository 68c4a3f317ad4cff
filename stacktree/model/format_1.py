"""Converts the parts of a format 1 snapshot that later formats keep in another way."""

from __future__ import annotations

import re
import shlex

import msgspec
from msgspec.structs import replace

from stacktree.model import format_2
from stacktree.model.ranks import Rank, RankSet
from stacktree.model.recorders import Call, Communicator, Entry, Event, Ledger, LostPeer, merge_ledgers
from stacktree.model.snapshot import Job, Snapshot
from stacktree.model.target import Target


class _Job(msgspec.Struct):
    again: str = ""


class _Entry(msgspec.Struct):
    group: str
    rank: Rank
    entered: int = 0
    calls: tuple[Call, ...] = ()  # a `peer` is a rank within the group, and none is marked as the oldest
    counts: tuple[tuple[str, int], ...] = ()
    steady: bool = False
    error: str = ""


class _Ledger(msgspec.Struct):
    groups: tuple[Communicator, ...] = ()
    entries: tuple[_Entry, ...] = ()
    recorded: RankSet = RankSet()
    lost: tuple[LostPeer, ...] = ()


def decode(text: msgspec.Raw, hook: format_2.DecodeHook) -> Snapshot:
    """Return the snapshot in today's form. Raises `msgspec.DecodeError` if it is damaged."""
    fields = msgspec.json.decode(text, type=dict[str, msgspec.Raw])
    ledger = msgspec.json.decode(fields.pop("ledger", b"{}"), type=_Ledger, dec_hook=hook)
    rest = format_2.decode(msgspec.json.encode(fields), hook)
    again = msgspec.json.decode(fields.get("job", b"{}"), type=_Job).again
    events = tuple(map(_event, rest.events))
    return replace(rest, job=_job(rest.job, again), ledger=_ledger(ledger), events=events)


def _event(event: Event) -> Event:
    """Return the event in today's form. Format 1 kept a monitored barrier's error among the watchdog's lines."""
    if not event.facts.absent:
        return event
    facts = replace(event.facts, call="monitored_barrier", timed_out=True)
    return replace(event, kind="absent", facts=facts)


def _job(job: Job, again: str) -> Job:
    """Format 1 has the job's id only within its name, and its target only as a command line."""
    label = re.sub(r"^job (on |in a )?|\[.*", "", job.name)
    job_id = label.partition(".")[0] if job.slurm_id else ""
    return replace(job, target=_target(again), id=job_id, label=label)


def _target(again: str) -> Target | None:
    try:
        words = shlex.split(again)
    except ValueError:  # only in a snapshot that was edited
        return None
    pairs = list(zip(words[::2], words[1::2], strict=False))
    if not pairs:
        return None
    flags = dict(pairs)
    return Target(
        job=flags.get("--job"),
        pids=tuple(int(value) for flag, value in pairs if flag == "--pid" and value.isdecimal()),
        hosts=flags.get("--hosts"),
        hostfile=flags.get("--hostfile"),
        via=flags.get("--via", "srun"),
        exec=flags.get("--exec"),
        match=flags.get("--match"),
    )


def _ledger(old: _Ledger) -> Ledger:
    with_messages = {entry.group for entry in old.entries if any(call.p2p for call in entry.calls)}
    members = {group.id: list(group.members) for group in old.groups if group.id in with_messages}
    entries = tuple(_entry(entry, members.get(entry.group, [])) for entry in old.entries)
    return merge_ledgers([Ledger(old.groups, entries, old.recorded, old.lost)])


def _entry(old: _Entry, members: list[int]) -> Entry:
    unfinished = [call for call in old.calls if not call.finished]
    numbers = [call.number for call in unfinished if not call.p2p]
    finished = min(numbers) - 1 if numbers else old.entered

    def converted(call: Call) -> Call:
        peer = members[call.peer] if call.peer is not None and 0 <= call.peer < len(members) else None
        first = unfinished[0] if unfinished else None
        oldest = first is not None and (call.p2p, call.number) == (first.p2p, first.number)
        return replace(call, peer=peer, oldest=oldest and not call.finished)

    return Entry(
        group=old.group,
        ranks=RankSet([old.rank]),
        entered=old.entered,
        finished=0 if old.counts else finished,  # RAS does not know
        calls=tuple(map(converted, old.calls)),
        moved=0 if old.steady else None,
        counts=old.counts,
        error=old.error,
    )
