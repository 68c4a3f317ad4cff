"""Dumps of PyTorch's Flight Recorder, as pickles or JSON."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import lru_cache, partial
from itertools import pairwise
from math import prod
from typing import Annotated, Any, NamedTuple

import msgspec

from stacktree.model.errors import StacktreeError
from stacktree.model.ranks import RankSet
from stacktree.model.recorders import GLOO, KEPT_CALLS, UNKNOWN_OPERATION, Call, Communicator, Entry, Ledger
from stacktree.model.snapshot import Job, Snapshot
from stacktree.model.stacks import Frame
from stacktree.readers import plain_pickle
from stacktree.readers.dumps import Dump, RawThread, sample_of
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
_Key = tuple[str, bool, int]
Count = Annotated[int, msgspec.Meta(ge=-1, le=(1 << 63) - 1)]


class _Frame(msgspec.Struct):
    name: str
    filename: str
    line: Count = 0


class _Record(msgspec.Struct, gc=False):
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
        """How many the group had issued. A send or receive has this number too."""
        return self.seq_id if self.collective_seq_id is None else self.collective_seq_id

    @property
    def number(self) -> int:
        return self.p2p_seq_id if self.is_p2p else self.collectives

    @property
    def key(self) -> _Key:
        """The same for all parts of a batch."""
        return self.group, self.is_p2p, self.number

    @property
    def finished(self) -> bool:
        # gloo never updates `state`, and NCCL also retires what has failed.
        return self.state == "completed" or (self.retired and self.profiling_name.startswith("gloo"))

    @property
    def ends_batch(self) -> bool:
        return self.profiling_name.endswith(":coalesced")


class _Group(msgspec.Struct):
    desc: str = ""
    ranks: str | list[int] = ""


class _Status(msgspec.Struct):
    last_enqueued_collective: Count = -1
    last_completed_collective: Count = -1


class _Trace(msgspec.Struct):
    version: str
    entries: Annotated[list[_Record], msgspec.Meta(max_length=1 << 20)] = []
    pg_config: Annotated[dict[str, _Group], msgspec.Meta(max_length=1 << 16)] = {}  # by name
    pg_status: Annotated[dict[int, _Status], msgspec.Meta(max_length=1 << 16)] = {}  # by `pg_id`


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


def read(data: bytes, origin: Origin) -> Iterator[Snapshot | Dump | Period]:
    rank = _rank_of(origin)
    summary = _summary_of(data, rank or 0)  # a file that is no dump should not be asked for its rank
    if rank is None:
        raise Refusal("is a Flight Recorder dump, which does not say its rank.", "Name the file as in trace_rank_3.")
    if not summary.ledger.recorded:
        raise Refusal("is a Flight Recorder dump with no entries.", _SWITCH_IT_ON)
    yield Snapshot(Job(world_size=summary.world_size), ledger=summary.ledger)
    if summary.period:
        yield summary.period
    if summary.frames:
        thread = RawThread(ThreadStart("py-spy"), summary.frames, {}, main=True)
        yield Dump((("rank", str(rank)),), "flight-recorder", sample_of([thread]))


def _rank_of(origin: Origin) -> int | None:
    at_end = _RANK_AT_END.search(origin.name[-100:])
    number = value_of(origin.label, "name") or (at_end[1] if at_end else "")
    return checked_rank(int(number)) if number else None


def _summary_of(data: bytes, rank: int) -> _Summary:
    if _PICKLE.match(data):
        return plain_pickle.read(data, partial(_summary_of_content, rank=rank))
    try:
        trace = msgspec.json.decode(data, type=_Trace, strict=False)  # the status has its numbers as strings
    except (msgspec.DecodeError, RecursionError, UnicodeError) as error:
        raise _not_a_dump(error) from error
    return _summarize(trace, rank)


def _summary_of_content(content: object, rank: int) -> _Summary:
    try:
        trace = msgspec.convert(content, _Trace, strict=False)
    except (msgspec.ValidationError, UnicodeError) as error:
        raise _not_a_dump(error) from error
    return _summarize(trace, rank)


def _summarize(trace: _Trace, rank: int) -> _Summary:
    period = _period(trace)
    trace.entries = _without_old_calls(trace.entries)
    unfinished = _unfinished(trace)
    frames = _frames(unfinished[0]) if unfinished else ()
    return _Summary(_ledger(trace, unfinished, rank), _world_size(trace), period, frames)


def _without_old_calls(records: list[_Record]) -> list[_Record]:
    """Return the unfinished records, and the last few finished ones of each operation in each group.

    Nearly all of a dump finished long ago. This is the only loop that has to look at those records.
    """
    kept = []
    later_calls: dict[object, int] = defaultdict(int)
    old_batches: set[_Key] = set()
    ends_old_batch = False
    for record in reversed(records):
        if ends_old_batch:
            old_batches.add(record.key)
            ends_old_batch = False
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
            ends_old_batch = True
    return kept[::-1]


def _not_a_dump(error: Exception) -> Refusal:
    return Refusal(f"is not a whole Flight Recorder dump ({error}).", "Copy it again, in binary mode.")


def _world_size(trace: _Trace) -> int | None:
    for group in trace.pg_config.values():
        if group.desc == "default_pg" and (members := _members(group)):
            return max(members) + 1
    return None


def _period(trace: _Trace) -> Period | None:
    """Return the time in which the run was alive. Its watchdog ended it at most one timeout after its last call."""
    timed = [record for record in trace.entries if record.time_created_ns > 0]
    if not timed:
        return None
    first, last = timed[0], timed[-1]
    timeout = (last.timeout_ms if last.timeout_ms > 0 else _DEFAULT_TIMEOUT_MS) / 1000
    return Period(first.time_created_ns / 1e9, last.time_created_ns / 1e9, timeout)


def _unfinished(trace: _Trace) -> list[_Record]:
    """Return the unfinished records, oldest first.

    The parts of a batch have no state of their own. They end with the record that closes the batch.
    """
    done = {record.key for record in trace.entries if record.finished}
    for part, record in pairwise(trace.entries):
        if record.ends_batch and record.finished:
            done.add(part.key)
    if not done:
        done = _parts_of_ended_batches(trace)
    unfinished = [record for record in trace.entries if record.key not in done]
    return [record for record in unfinished if not (record.ends_batch and record.is_p2p)]


def _parts_of_ended_batches(trace: _Trace) -> set[_Key]:
    """A dump of only the unfinished records still has these parts, without the records that closed them."""
    completed = {pg_id: status.last_completed_collective for pg_id, status in trace.pg_status.items()}
    messages = [record for record in trace.entries if record.is_p2p]
    sizes = Counter(record.key for record in messages)
    open_batches = {record.key for record in messages if record.ends_batch}
    batching = set()
    for record in messages:
        if sizes[record.key] > 1 or record.number == completed.get(record.pg_id):
            batching.add(record.group)
    old = (record for record in messages if record.number <= completed.get(record.pg_id, record.number))
    return {record.key for record in old if record.group in batching} - open_batches


def _ledger(trace: _Trace, unfinished: list[_Record], rank: int) -> Ledger:
    records = defaultdict(list)
    for record in trace.entries:
        records[record.group].append(record)
    ranks = RankSet([rank])
    entries = [_entry(trace, name, records[name], unfinished, ranks) for name in records]
    idle = {name: status for name, status in _statuses(trace).items() if name not in records}
    for name, status in idle.items():
        entered, finished = status.last_enqueued_collective, status.last_completed_collective
        entries.append(Entry(_text(name), ranks, max(entered, 0), max(finished, 0), rough=True))
    groups = [_group(name, trace, records.get(name, [])) for name in sorted({*records, *idle})]
    # A recorder that is switched off has no status either.
    recorded = ranks if trace.entries or trace.pg_status else RankSet()
    return Ledger(tuple(groups), tuple(entries), recorded)


def _statuses(trace: _Trace) -> dict[str, _Status]:
    """Return the status of each group by its name, or nothing if the two cannot be paired.

    Names and ids both rise in the order in which the groups were made. The records must bear the pairing out.
    """
    names = list(trace.pg_config)
    if len(names) != len(trace.pg_status) or not all(re.fullmatch(r"[0-9]{1,18}", name) for name in names):
        return {}
    name_of = dict(zip(sorted(trace.pg_status), sorted(names, key=int), strict=True))
    seen = {(record.pg_id, record.group) for record in trace.entries}
    if any(name_of.get(pg_id) != name for pg_id, name in seen):
        return {}
    return {name: trace.pg_status[pg_id] for pg_id, name in name_of.items()}


def _entry(trace: _Trace, name: str, records: list[_Record], unfinished: list[_Record], ranks: RankSet) -> Entry:
    waiting = [record for record in unfinished if record.group == name]
    waiting_ids = {id(record) for record in waiting}
    done = [record for record in records if id(record) not in waiting_ids and not record.is_p2p]
    oldest = []
    if waiting and waiting[0] is unfinished[0]:
        oldest = [record for record in waiting if record.key == waiting[0].key][:_LARGEST_BATCH]
    collectives = [record for record in waiting if not record.is_p2p]
    later = [record for record in collectives if record.key != unfinished[0].key]
    members = _members(trace.pg_config.get(name.removesuffix(GLOO), _Group()))
    calls = [
        *(_call(record, members, finished=True) for record in done[-KEPT_CALLS:]),
        *(_call(record, members, oldest=True) for record in oldest),
        *(_call(record, members) for record in later[:KEPT_CALLS]),
    ]
    entered = max(record.collectives for record in records)
    finished = collectives[0].number - 1 if collectives else entered
    return Entry(_text(name), ranks, entered, finished, tuple(calls))


def _group(name: str, trace: _Trace, records: list[_Record]) -> Communicator:
    config = trace.pg_config.get(name.removesuffix(GLOO), _Group())
    description = config.desc
    if not description and records and records[0].process_group:
        description = records[0].process_group[1]
    description = _text(description).replace("undefined", "")
    return Communicator(_text(name), "flight-recorder", description, _as_set(_members(config)))


def _members(group: _Group) -> tuple[int, ...]:
    """Return the global ranks, in the group's order."""
    return _parsed_members(group.ranks if isinstance(group.ranks, str) else str(group.ranks))


@lru_cache(maxsize=64)  # every rank's dump lists the whole job
def _parsed_members(listed: str) -> tuple[int, ...]:
    members = tuple(map(int, re.findall(r"\d{1,18}", listed)))
    checked_rank(max(members, default=0))
    return members


_as_set = lru_cache(maxsize=64)(RankSet)


def _call(record: _Record, members: tuple[int, ...], finished: bool = False, oldest: bool = False) -> Call:
    parts = _OPERATION.match(record.profiling_name[:200])
    assert parts  # every part of the pattern is optional
    sizes = [_checked(size, list[Count], 64) for size in _checked(record.input_sizes, list[Any], 1024)]
    shown = [str(size) for size in sizes[:_SHOWN_TENSORS]]
    if len(sizes) > _SHOWN_TENSORS:
        shown.append("...")
    dtypes = dict.fromkeys(map(_text, _checked(record.input_dtypes, list[str], 1024)))
    peer = int(parts["peer"]) if parts["peer"] else len(members)
    return Call(
        number=record.number,
        operation=parts["name"] or UNKNOWN_OPERATION,
        finished=finished,
        sizes=", ".join(shown),
        elements=min(abs(sum(map(prod, sizes))), 1 << 62),
        dtype=_text(", ".join(dtypes)),
        p2p=record.is_p2p or parts["name"] in ("send", "recv"),
        peer=members[peer] if peer < len(members) else None,
        site=next((frame for frame in _frames(record) if not _TORCH.search(frame.file)), None),
        oldest=oldest,
        started=record.state == "started",
    )


def _frames(record: _Record) -> tuple[Frame, ...]:
    """Return the Python stack that issued the call, innermost first."""
    frames = _checked(record.frames, list[_Frame], MAX_FRAMES)
    return tuple(Frame(_text(frame.name), _text(frame.filename), max(frame.line, 0)) for frame in frames)


def _checked(value: object, kind: Any, most: int) -> Any:
    """Return the first items of a list. A small pickle can repeat a long one many times."""
    try:
        return msgspec.convert(value[:most] if isinstance(value, list) else value or [], kind)
    except (msgspec.ValidationError, UnicodeError) as error:
        raise _not_a_dump(error) from error


def _text(text: str) -> str:
    """A pickle's strings need not be valid Unicode."""
    return text[:500].encode(errors="replace").decode()
