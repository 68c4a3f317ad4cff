"""Dumps of PyTorch's Flight Recorder, as pickles or JSON."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator
from functools import lru_cache, partial
from math import prod
from typing import Any, NamedTuple

import msgspec

from stacktree.model.errors import StacktreeError
from stacktree.model.ranks import RankSet
from stacktree.model.recorders import GLOO, KEPT_CALLS, UNKNOWN_OPERATION, Call, Communicator, Entry, Ledger
from stacktree.model.snapshot import Job, Snapshot
from stacktree.model.stacks import Frame
from stacktree.readers import plain_pickle
from stacktree.readers.dumps import ProcessDump, RawThread, sample_of
from stacktree.readers.formats.flight_recorder_trace import (
    Count,
    GroupConfig,
    GroupStatus,
    RecorderTrace,
    TraceFrame,
    TraceRecord,
    statuses_by_name,
    unfinished_records,
    without_old_calls,
)
from stacktree.readers.formats.tokens import ThreadStart
from stacktree.readers.identity.labels import Origin, value_of
from stacktree.readers.limits import MAX_FRAMES, Refusal, checked_rank
from stacktree.readers.runs import Period

_JSON = re.compile(rb'\{.*?"(?:pg_config|nccl_comm_state|comm_lib_version|collective_seq_id)"', re.DOTALL)
_PICKLE = re.compile(rb"\x80[\2-\5]")
_RANK_AT_END = re.compile(r"(\d{1,18})(?:\.(?:json|pkl|pickle|gz))*$")
_OPERATION = re.compile(r"(?:\w*:)?_?(?P<name>\w*)(?: \d+(?:->|<-)(?P<peer>\d{1,8})\b)?")
_TORCH = re.compile(r"(?:^|/)torch/")
_SHOWN_TENSORS = 4
_LARGEST_BATCH = 256
_DEFAULT_TIMEOUT_MS = 600_000
_SWITCH_IT_ON = (
    "The recorder was off, as it is by default before torch 2.11."
    " Run again with TORCH_FR_BUFFER_SIZE=2000 (before torch 2.8, TORCH_NCCL_TRACE_BUFFER_SIZE=2000)."
)


class _Summary(NamedTuple):
    """All that is kept of a dump."""

    ledger: Ledger
    world_size: int | None
    period: Period | None
    frames: tuple[Frame, ...]  # that issued the oldest unfinished call


def recognises(head: bytes) -> bool:
    return bool(_PICKLE.match(head) or _JSON.match(head))


def ledger(data: bytes, rank: int) -> Ledger:
    try:
        return _summary_of(data, rank).ledger
    except Refusal as error:
        raise StacktreeError(f"The Flight Recorder dump of rank {rank} {error.cause}", error.remedy) from error


def read(data: bytes, origin: Origin) -> Iterator[Snapshot | ProcessDump | Period]:
    rank = _rank_of(origin)
    summary = _summary_of(data, rank or 0)  # a file that is no dump should not be asked for its rank
    if rank is None:
        raise Refusal("is a Flight Recorder dump, but its name has no rank.", "Rename it, for example to trace_rank_3.")
    if not summary.ledger.recorded:
        raise Refusal("is a Flight Recorder dump with no entries.", _SWITCH_IT_ON)
    yield Snapshot(Job(world_size=summary.world_size), ledger=summary.ledger)
    if summary.period:
        yield summary.period
    if summary.frames:
        thread = RawThread(ThreadStart("py-spy"), summary.frames, {}, main=True)
        yield ProcessDump((("rank", str(rank)),), "flight-recorder", sample_of([thread]))


def _rank_of(origin: Origin) -> int | None:
    """Return the rank that the path names, or else the number at the end of the file's name."""
    if number := value_of(origin.label, "name"):
        return checked_rank(int(number))
    if at_end := _RANK_AT_END.search(origin.name[-100:]):
        return checked_rank(int(at_end[1]))
    return None


def _summary_of(data: bytes, rank: int) -> _Summary:
    if _PICKLE.match(data):
        return plain_pickle.read(data, partial(_summary_of_content, rank=rank))
    try:
        trace = msgspec.json.decode(data, type=RecorderTrace, strict=False)  # the status has its numbers as strings
    except (msgspec.DecodeError, RecursionError, UnicodeError) as error:
        raise _not_a_dump(error) from error
    return _summarize(trace, rank)


def _summary_of_content(content: object, rank: int) -> _Summary:
    try:
        trace = msgspec.convert(content, RecorderTrace, strict=False)
    except (msgspec.ValidationError, UnicodeError) as error:
        raise _not_a_dump(error) from error
    return _summarize(trace, rank)


def _summarize(trace: RecorderTrace, rank: int) -> _Summary:
    period = _period(trace)
    trace.entries = without_old_calls(trace.entries)
    unfinished = unfinished_records(trace)
    frames = _frames(unfinished[0]) if unfinished else ()
    return _Summary(_ledger(trace, unfinished, rank), _world_size(trace), period, frames)


def _not_a_dump(error: Exception) -> Refusal:
    return Refusal(f"is not a complete Flight Recorder dump ({error}).", "Copy it again, in binary mode.")


def _world_size(trace: RecorderTrace) -> int | None:
    for group in trace.pg_config.values():
        if group.desc != "default_pg":
            continue
        if members := _members(group):
            return max(members) + 1
    return None


def _period(trace: RecorderTrace) -> Period | None:
    """Return the time in which the run was alive. Its watchdog ended it at most one timeout after its last call."""
    timed = [record for record in trace.entries if record.time_created_ns > 0]
    if not timed:
        return None
    first, last = timed[0], timed[-1]
    timeout_ms = last.timeout_ms if last.timeout_ms > 0 else _DEFAULT_TIMEOUT_MS
    return Period(first.time_created_ns / 1e9, last.time_created_ns / 1e9, timeout_ms / 1000)


def _ledger(trace: RecorderTrace, unfinished: list[TraceRecord], rank: int) -> Ledger:
    by_group = defaultdict(list)
    for record in trace.entries:
        by_group[record.group].append(record)
    ranks = RankSet([rank])
    entries = [_entry(trace, name, records, unfinished, ranks) for name, records in by_group.items()]
    for name, status in statuses_by_name(trace).items():
        if name not in by_group:
            by_group[name] = []
            entries.append(_entry_of_status(name, status, ranks))
    groups = [_group(name, trace, by_group[name]) for name in sorted(by_group)]
    # A recorder that is switched off has no status either.
    is_on = trace.entries or trace.pg_status
    return Ledger(tuple(groups), tuple(entries), recorded=ranks if is_on else RankSet())


def _entry_of_status(name: str, status: GroupStatus, ranks: RankSet) -> Entry:
    """Return the entry of a group of which the dump has no records, only counters."""
    entered = max(status.last_enqueued_collective, 0)
    finished = max(status.last_completed_collective, 0)
    return Entry(_text(name), ranks, entered, finished, rough=True)


def _entry(
    trace: RecorderTrace, name: str, records: list[TraceRecord], unfinished: list[TraceRecord], ranks: RankSet
) -> Entry:
    """Return the entry of one group, from its records. `unfinished` has those of all groups, oldest first."""
    pending = [record for record in unfinished if record.group == name]
    pending_collectives = [record for record in pending if not record.is_p2p]
    members = _members(_config(trace, name))
    calls = [_call(record, members, finished=True) for record in _last_finished(records, pending)]
    if pending:
        calls += _unfinished_calls(pending, unfinished[0], members)
    entered = max(record.collectives for record in records)
    finished = pending_collectives[0].number - 1 if pending_collectives else entered
    return Entry(_text(name), ranks, entered, finished, tuple(calls))


def _last_finished(records: list[TraceRecord], pending: list[TraceRecord]) -> list[TraceRecord]:
    """Return the last few collectives that are not pending."""
    pending_ids = {id(record) for record in pending}
    collectives = [record for record in records if not record.is_p2p]
    finished = [record for record in collectives if id(record) not in pending_ids]
    return finished[-KEPT_CALLS:]


def _unfinished_calls(pending: list[TraceRecord], oldest: TraceRecord, members: tuple[int, ...]) -> list[Call]:
    """Return the rank's oldest call or batch if it is among these records, and the first few later collectives."""
    oldest_batch = []
    later = []
    for record in pending:
        if record.key == oldest.key:
            oldest_batch.append(record)
        elif not record.is_p2p:
            later.append(record)
    calls = [_call(record, members, oldest=True) for record in oldest_batch[:_LARGEST_BATCH]]
    calls += [_call(record, members) for record in later[:KEPT_CALLS]]
    return calls


def _group(name: str, trace: RecorderTrace, records: list[TraceRecord]) -> Communicator:
    config = _config(trace, name)
    description = _text(config.desc or _description(records)).replace("undefined", "")
    return Communicator(_text(name), "flight-recorder", description, _as_set(_members(config)))


def _description(records: list[TraceRecord]) -> str:
    if not records or not records[0].process_group:
        return ""
    _, description = records[0].process_group
    return description


def _config(trace: RecorderTrace, name: str) -> GroupConfig:
    return trace.pg_config.get(name.removesuffix(GLOO), GroupConfig())


def _members(group: GroupConfig) -> tuple[int, ...]:
    """Return the global ranks, in the group's order."""
    return _parsed_members(str(group.ranks))


@lru_cache(maxsize=64)  # every rank's dump lists the whole job
def _parsed_members(listed: str) -> tuple[int, ...]:
    members = tuple(map(int, re.findall(r"\d{1,18}", listed)))
    checked_rank(max(members, default=0))
    return members


_as_set = lru_cache(maxsize=64)(RankSet)


def _call(record: TraceRecord, members: tuple[int, ...], finished: bool = False, oldest: bool = False) -> Call:
    parts = _OPERATION.match(record.profiling_name[:200])
    assert parts  # every part of the pattern is optional
    sizes = [_checked(size, list[Count], 64) for size in _checked(record.input_sizes, list[Any], 1024)]
    dtypes = dict.fromkeys(map(_text, _checked(record.input_dtypes, list[str], 1024)))
    return Call(
        number=record.number,
        operation=parts["name"] or UNKNOWN_OPERATION,
        finished=finished,
        sizes=_sizes_as_text(sizes),
        elements=min(abs(sum(map(prod, sizes))), 1 << 62),
        dtype=_text(", ".join(dtypes)),
        p2p=record.is_p2p or parts["name"] in ("send", "recv"),
        peer=_global_rank(parts["peer"], members),
        site=_site(record),
        oldest=oldest,
        started=record.state == "started",
    )


def _sizes_as_text(sizes: list[list[int]]) -> str:
    shown = [str(size) for size in sizes[:_SHOWN_TENSORS]]
    if len(sizes) > _SHOWN_TENSORS:
        shown.append("...")
    return ", ".join(shown)


def _global_rank(group_rank: str | None, members: tuple[int, ...]) -> int | None:
    if not group_rank or int(group_rank) >= len(members):
        return None
    return members[int(group_rank)]


def _site(record: TraceRecord) -> Frame | None:
    """Return the innermost caller outside torch."""
    for frame in _frames(record):
        if not _TORCH.search(frame.file):
            return frame
    return None


def _frames(record: TraceRecord) -> tuple[Frame, ...]:
    """Return the Python stack that issued the call, innermost first."""
    frames = _checked(record.frames, list[TraceFrame], MAX_FRAMES)
    return tuple(Frame(_text(frame.name), _text(frame.filename), max(frame.line, 0)) for frame in frames)


def _checked(value: object, kind: Any, most: int) -> Any:
    """Return the first items of a list, checked against `kind`. A small pickle can repeat a long list many times."""
    if isinstance(value, list):
        value = value[:most]
    try:
        return msgspec.convert(value or [], kind)
    except (msgspec.ValidationError, UnicodeError) as error:
        raise _not_a_dump(error) from error


def _text(text: str) -> str:
    """Return the text cut short and as valid Unicode, which a pickle's strings need not be."""
    return text[:500].encode(errors="replace").decode()
