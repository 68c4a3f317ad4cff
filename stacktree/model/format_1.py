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
    """Return the job in today's form. Format 1 has its id only within its name, and its target as a command line."""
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
    pids = [value for flag, value in pairs if flag == "--pid"]
    return Target(
        job=flags.get("--job"),
        pids=tuple(int(pid) for pid in pids if pid.isdecimal()),
        hosts=flags.get("--hosts"),
        hostfile=flags.get("--hostfile"),
        via=flags.get("--via", "srun"),
        exec=flags.get("--exec"),
        match=flags.get("--match"),
    )


def _ledger(old: _Ledger) -> Ledger:
    with_messages = {entry.group for entry in old.entries if _has_messages(entry)}
    members = {group.id: list(group.members) for group in old.groups if group.id in with_messages}
    entries = tuple(_entry(entry, members.get(entry.group, [])) for entry in old.entries)
    return merge_ledgers([Ledger(old.groups, entries, old.recorded, old.lost)])


def _has_messages(entry: _Entry) -> bool:
    return any(call.p2p for call in entry.calls)


def _entry(old: _Entry, members: list[int]) -> Entry:
    unfinished = [call for call in old.calls if not call.finished]
    calls = []
    for call in old.calls:
        calls.append(replace(call, peer=_global_rank(call.peer, members), oldest=_is_oldest(call, unfinished)))
    return Entry(
        group=old.group,
        ranks=RankSet([old.rank]),
        entered=old.entered,
        finished=_last_finished(old, unfinished),
        calls=tuple(calls),
        moved=0 if old.steady else None,
        counts=old.counts,
        error=old.error,
    )


def _global_rank(group_rank: int | None, members: list[int]) -> int | None:
    if group_rank is None or group_rank not in range(len(members)):
        return None
    return members[group_rank]


def _is_oldest(call: Call, unfinished: list[Call]) -> bool:
    """Return whether the call is the first unfinished one, or a part of the same batch."""
    if call.finished:
        return False
    first = unfinished[0]
    return (call.p2p, call.number) == (first.p2p, first.number)


def _last_finished(old: _Entry, unfinished: list[Call]) -> int:
    if old.counts:  # RAS does not know
        return 0
    numbers = [call.number for call in unfinished if not call.p2p]
    return min(numbers) - 1 if numbers else old.entered
