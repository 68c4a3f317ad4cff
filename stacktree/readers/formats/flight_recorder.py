"""Dumps of PyTorch's Flight Recorder, as pickles or JSON."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator
from functools import lru_cache
from math import prod
from typing import Annotated, Any

import msgspec

from stacktree.model.errors import StacktreeError
from stacktree.model.ranks import RankSet
from stacktree.model.recorders import MAX_CALLS, Call, Communicator, Entry, Ledger
from stacktree.model.snapshot import Job, Snapshot
from stacktree.model.stacks import Frame
from stacktree.readers import plain_pickle
from stacktree.readers.dumps import Dump, RawThread, sample_of
from stacktree.readers.formats.tokens import ThreadStart
from stacktree.readers.identity.labels import Origin, value_of
from stacktree.readers.limits import MAX_FRAMES, Refusal, checked_rank

_JSON = re.compile(rb'\{.*?"(?:pg_config|nccl_comm_state|comm_lib_version|collective_seq_id)"', re.DOTALL)
_PICKLE = re.compile(rb"\x80[\2-\5]")
_RANK_AT_END = re.compile(r"(\d{1,18})(?:\.(?:json|pkl|pickle|gz))*$")
_OPERATION = re.compile(r"(?:(\w*):)?_?(\w*)(?: \d+(?:->|<-)(\d{1,8})\b)?")
_TORCH = re.compile(r"(?:^|/)torch/")
_SHOWN_TENSORS = 4
Count = Annotated[int, msgspec.Meta(ge=-1, le=(1 << 63) - 1)]


class _Frame(msgspec.Struct):
    name: str
    filename: str
    line: Count = 0


class _Record(msgspec.Struct, gc=False):
    """The large fields are checked only for the few records that are kept."""

    profiling_name: str = ""
    process_group: tuple[str, str] | None = None
    pg_id: Count = 0
    collective_seq_id: Count | None = None
    seq_id: Count = 0  # before torch 2.4
    p2p_seq_id: Count = 0
    is_p2p: bool = False
    state: str = ""
    retired: bool = False
    input_sizes: Any = ()
    input_dtypes: Any = ()
    frames: Any = ()

    @property
    def group(self) -> str:
        """A group with two backends has a count for each."""
        name = self.process_group[0][:200] if self.process_group else str(self.pg_id)
        return name + ":gloo" * self.profiling_name.startswith("gloo")

    @property
    def number(self) -> int:
        if self.is_p2p:
            return self.p2p_seq_id
        return self.seq_id if self.collective_seq_id is None else self.collective_seq_id

    @property
    def finished(self) -> bool:
        # gloo never updates `state`, and NCCL also retires what has failed.
        return self.retired if self.profiling_name.startswith("gloo") else self.state == "completed"


class _Group(msgspec.Struct):
    desc: str = ""
    ranks: str | list[int] = ""


class _Trace(msgspec.Struct):
    version: str
    entries: list[_Record] = []
    pg_config: Annotated[dict[str, _Group], msgspec.Meta(max_length=1 << 16)] = {}


def recognises(head: bytes) -> bool:
    return bool(_PICKLE.match(head) or _JSON.match(head))


def ledger(data: bytes, rank: int) -> Ledger:
    try:
        return _ledger(_decode(data), rank)[0]
    except Refusal as error:
        raise StacktreeError(f"The Flight Recorder dump of rank {rank} {error.cause}", error.remedy) from error


def read(data: bytes, origin: Origin) -> Iterator[Snapshot | Dump]:
    trace, rank = _decode(data), _rank_of(origin)
    found, oldest = _ledger(trace, rank)
    if not found.entries:
        raise Refusal("is a Flight Recorder dump with no entries.", "Run with TORCH_NCCL_TRACE_BUFFER_SIZE=2000.")
    world = next((_members(group) for group in trace.pg_config.values() if group.desc == "default_pg"), None)
    yield Snapshot(Job(world_size=world.spans[-1][1] + 1 if world else None), ledger=found)
    if oldest and (frames := _frames(oldest)):
        thread = RawThread(ThreadStart("py-spy"), frames, {}, main=True)
        yield Dump((("rank", str(rank)),), "flight-recorder", sample_of([thread]))


def _rank_of(origin: Origin) -> int:
    at_end = _RANK_AT_END.search(origin.name[-100:])
    number = value_of(origin.label, "name") or (at_end[1] if at_end else "")
    if not number:
        raise Refusal("is a Flight Recorder dump, which does not say its rank.", "Name the file as in trace_rank_3.")
    return checked_rank(int(number))


def _decode(data: bytes) -> _Trace:
    try:
        if _PICKLE.match(data):
            return msgspec.convert(plain_pickle.loads(data), _Trace)
        return msgspec.json.decode(data, type=_Trace)
    except (msgspec.DecodeError, RecursionError, UnicodeError) as error:
        raise _not_a_dump(error) from error


def _not_a_dump(error: Exception) -> Refusal:
    return Refusal(f"is not a whole Flight Recorder dump ({error}).", "Copy it again, in binary mode.")


def _ledger(trace: _Trace, rank: int) -> tuple[Ledger, _Record | None]:
    """Also gives the oldest unfinished record."""
    records = defaultdict(list)
    for record in trace.entries:
        records[record.group].append(record)
    entries, unfinished = [], set()
    for name, some in records.items():
        kept = _latest(some)
        unfinished |= {id(record) for record, finished in kept if not finished}
        entered = max((record.number for record in some if not record.is_p2p), default=0)
        entries.append(Entry(_text(name), rank, entered, tuple(_call(*each) for each in kept)))
    groups = tuple(_group(name, trace, records[name]) for name in sorted(records))
    oldest = next((record for record in trace.entries if id(record) in unfinished), None)
    # A recorder that is switched off is empty too.
    return Ledger(groups, tuple(entries), RankSet([rank] if entries else [])), oldest


def _latest(records: list[_Record]) -> list[tuple[_Record, bool]]:
    """The last finished records and the first unfinished ones, each with whether it is finished."""
    # The parts of a batch have no state of their own. They share its number, and end with it.
    done = {(record.is_p2p, record.number) for record in records if record.finished}
    done |= {(True, record.p2p_seq_id) for record in records if record.finished and _is_batch(record)}
    named = [record for record in records if not (_is_batch(record) and record.is_p2p)]
    waiting = [record for record in named if (record.is_p2p, record.number) not in done]
    finished = [record for record in named if (record.is_p2p, record.number) in done]
    half = MAX_CALLS // 2
    return [*((record, True) for record in finished[-half:]), *((record, False) for record in waiting[:half])]


def _is_batch(record: _Record) -> bool:
    return record.profiling_name.endswith(":coalesced")


def _group(name: str, trace: _Trace, records: list[_Record]) -> Communicator:
    config = trace.pg_config.get(name.removesuffix(":gloo"), _Group())
    description = config.desc or (records[0].process_group or ("", ""))[1]
    return Communicator(_text(name), "flight-recorder", _text(description).replace("undefined", ""), _members(config))


def _members(group: _Group) -> RankSet:
    return _parsed_members(group.ranks if isinstance(group.ranks, str) else str(group.ranks))


@lru_cache(maxsize=64)  # every rank's dump lists the whole job
def _parsed_members(listed: str) -> RankSet:
    members = RankSet(map(int, re.findall(r"\d{1,18}", listed)))
    if members:
        checked_rank(members.spans[-1][1])
    return members


def _call(record: _Record, finished: bool) -> Call:
    parts = _OPERATION.match(record.profiling_name[:200])
    assert parts  # every part of the pattern is optional
    sizes = [_checked(each, list[Count], 64) for each in _checked(record.input_sizes, list[Any], 1024)]
    site = next((frame for frame in _frames(record) if not _TORCH.search(frame.file)), None)
    return Call(
        number=record.number,
        operation=parts[2] or "collective",
        finished=finished,
        sizes=", ".join([*map(str, sizes[:_SHOWN_TENSORS]), *["..."] * (len(sizes) > _SHOWN_TENSORS)]),
        elements=min(abs(sum(map(prod, sizes))), 1 << 62),
        dtype=_text(", ".join(dict.fromkeys(map(_text, _checked(record.input_dtypes, list[str], 1024))))),
        p2p=record.is_p2p or parts[2] in ("send", "recv"),
        peer=int(parts[3]) if parts[3] else None,
        site=site,
    )


def _frames(record: _Record) -> tuple[Frame, ...]:
    """Innermost first."""
    frames = _checked(record.frames, list[_Frame], MAX_FRAMES)
    return tuple(Frame(_text(each.name), _text(each.filename), max(each.line, 0)) for each in frames)


def _checked(value: object, kind: Any, most: int) -> Any:
    """The first items of a list. A small pickle can repeat a long one many times."""
    try:
        return msgspec.convert(value[:most] if isinstance(value, list) else value or [], kind)
    except (msgspec.ValidationError, UnicodeError) as error:
        raise _not_a_dump(error) from error


def _text(text: str) -> str:
    """A pickle's strings need not be valid Unicode."""
    return text[:500].encode(errors="replace").decode()
