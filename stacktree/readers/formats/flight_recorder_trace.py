"""The layout of a Flight Recorder dump, and which of its records are unfinished."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from itertools import pairwise
from typing import Annotated, Any

import msgspec

from stacktree.model.recorders import GLOO, KEPT_CALLS

_NUMBER = re.compile(r"[0-9]{1,18}")
_Key = tuple[str, bool, int]  # the group, whether it is a send or receive, and the number
Count = Annotated[int, msgspec.Meta(ge=-1, le=(1 << 63) - 1)]


class TraceFrame(msgspec.Struct):
    name: str
    filename: str
    line: Count = 0


class TraceRecord(msgspec.Struct, gc=False):
    """The large fields are checked only for the few records that are kept."""

    profiling_name: str = ""
    process_group: tuple[str, str] | None = None
    pg_id: Count = 0  # counts only the groups of this rank
    collective_seq_id: Count | None = None
    seq_id: Count = 0  # before torch 2.4
    p2p_seq_id: Count = 0
    is_p2p: bool = False
    state: str = ""
    retired: bool = False
    time_created_ns: Count = 0
    timeout_ms: Count = 0
    input_sizes: Any = ()
    input_dtypes: Any = ()
    frames: Any = ()

    @property
    def group(self) -> str:
        name = self.process_group[0][:200] if self.process_group else str(self.pg_id)
        return name + GLOO if self.profiling_name.startswith("gloo") else name

    @property
    def collectives(self) -> int:
        """Return how many collectives the group had issued. A send or receive has this number too."""
        return self.seq_id if self.collective_seq_id is None else self.collective_seq_id

    @property
    def number(self) -> int:
        return self.p2p_seq_id if self.is_p2p else self.collectives

    @property
    def key(self) -> _Key:
        """Return what is the same for all parts of a batch."""
        return self.group, self.is_p2p, self.number

    @property
    def finished(self) -> bool:
        # gloo never updates `state`, and NCCL also retires what has failed.
        return self.state == "completed" or (self.retired and self.profiling_name.startswith("gloo"))

    @property
    def ends_batch(self) -> bool:
        return self.profiling_name.endswith(":coalesced")


class GroupConfig(msgspec.Struct):
    desc: str = ""
    ranks: str | list[int] = ""


class GroupStatus(msgspec.Struct):
    last_enqueued_collective: Count = -1
    last_completed_collective: Count = -1


class RecorderTrace(msgspec.Struct):
    version: str
    entries: Annotated[list[TraceRecord], msgspec.Meta(max_length=1 << 20)] = []
    pg_config: Annotated[dict[str, GroupConfig], msgspec.Meta(max_length=1 << 16)] = {}  # by name
    pg_status: Annotated[dict[int, GroupStatus], msgspec.Meta(max_length=1 << 16)] = {}  # by `pg_id`


def without_old_calls(records: list[TraceRecord]) -> list[TraceRecord]:
    """Return the unfinished records, and the last few finished ones of each operation in each group.

    Nearly all of a dump finished long ago. This is the only loop that has to look at those records.
    """
    kept = []
    later_calls: dict[object, int] = defaultdict(int)
    old_batches: set[_Key] = set()
    is_last_part = False  # of an old batch: it may have another key than the record that closes the batch
    for record in reversed(records):
        if is_last_part:
            old_batches.add(record.key)
            is_last_part = False
        if not record.finished:
            if record.key not in old_batches:
                kept.append(record)
            continue
        kind = record.process_group, record.pg_id, record.profiling_name
        later_calls[kind] += 1
        if later_calls[kind] <= KEPT_CALLS:
            kept.append(record)
        elif record.ends_batch:
            old_batches.add(record.key)
            is_last_part = True
    return kept[::-1]


def unfinished_records(trace: RecorderTrace) -> list[TraceRecord]:
    """Return the unfinished records, oldest first."""
    finished = _finished_keys(trace.entries) or _parts_of_ended_batches(trace)
    unfinished = []
    for record in trace.entries:
        closes_messages = record.is_p2p and record.ends_batch  # it is no call of its own
        if record.key not in finished and not closes_messages:
            unfinished.append(record)
    return unfinished


def _finished_keys(records: list[TraceRecord]) -> set[_Key]:
    finished = {record.key for record in records if record.finished}
    # The parts of a batch have no state of their own. They end with the record that closes the batch.
    for part, record in pairwise(records):
        if record.ends_batch and record.finished:
            finished.add(part.key)
    return finished


def _parts_of_ended_batches(trace: RecorderTrace) -> set[_Key]:
    """Return the sends and receives that only look unfinished.

    A dump of only the unfinished records still has the parts of ended batches, without the records that closed them.
    """
    completed = {pg_id: status.last_completed_collective for pg_id, status in trace.pg_status.items()}
    messages = [record for record in trace.entries if record.is_p2p]
    batching = _groups_that_batch(messages, completed)
    ended = set()
    for record in messages:
        is_old = record.number <= completed.get(record.pg_id, record.number)
        if is_old and record.group in batching:
            ended.add(record.key)
    open_batches = {record.key for record in messages if record.ends_batch}
    return ended - open_batches


def _groups_that_batch(messages: list[TraceRecord], completed: dict[int, int]) -> set[str]:
    """Return the groups where messages share a number, or where a completed one is still listed."""
    sizes = Counter(record.key for record in messages)
    groups = set()
    for record in messages:
        if sizes[record.key] > 1 or record.number == completed.get(record.pg_id):
            groups.add(record.group)
    return groups


def statuses_by_name(trace: RecorderTrace) -> dict[str, GroupStatus]:
    """Return the status of each group by its name, or nothing if the two cannot be paired.

    Names and ids both rise in the order in which the groups were made. The records must bear the pairing out.
    """
    names = list(trace.pg_config)
    if len(names) != len(trace.pg_status) or not all(map(_NUMBER.fullmatch, names)):
        return {}
    name_of = dict(zip(sorted(trace.pg_status), sorted(names, key=int), strict=True))
    seen = {(record.pg_id, record.group) for record in trace.entries}
    if any(name_of.get(pg_id) != name for pg_id, name in seen):
        return {}
    return {name: trace.pg_status[pg_id] for pg_id, name in name_of.items()}
