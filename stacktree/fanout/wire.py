"""The agents' answers: `<base64 of zlib of JSON>`, one record after another.

Most nodes of a job send the same tables and sources, so those are unpacked once and shared.
"""

from __future__ import annotations

import binascii
import re
import sys
import zlib
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Annotated, NamedTuple

import msgspec
from msgspec.structs import force_setattr

from stacktree.model.gpus import GpuState
from stacktree.model.ranks import Rank
from stacktree.model.snapshot import Branches, HostLoad, Loops, OtherWork, Raised, Sources, WorldSize
from stacktree.model.stacks import Frame, Sample, Thread, View
from stacktree.model.tables import Tables

MAX_RECORD_BYTES = 64 << 20
_MAX_BANNER_BYTES = 100
_NO_AGENT = re.compile(r"\?(?P<host>\S*)\?(?P<problem>it has no Python .*)")
_UNCHANGED = msgspec.Raw()
_NO_EXCEPTIONS: Mapping[int, Raised] = {}


class Hello(msgspec.Struct, tag="hello", gc=False):
    """Begins a node's answer. A second one means that the node was asked again and starts over."""

    host: str
    machine: str = ""  # the same for two agents that see the same processes


class JobKey(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """Processes that seem to be of one job. The agent's class of this name explains the fields."""

    step: str
    rendezvous: str
    world: WorldSize | None
    copy: int
    master: int = 0
    ray_job: str = ""
    actor: str = ""  # the class of Ray's workers; empty for its driver


class RosterEntry(msgspec.Struct, array_like=True, gc=False):
    """A process. Its children's entries follow it, and have only the first four fields."""

    pid: int
    label: str
    python: bool  # also set if it is linked with a library that ranks talk through: --gdb can then sample it
    gpu_runtime: bool | None
    group: Annotated[int, msgspec.Meta(ge=0)] = 0
    rank: Rank | None = None
    local_rank: int | None = None
    children: Annotated[int, msgspec.Meta(ge=0)] = 0


class Roster(msgspec.Struct, gc=False):
    groups: list[JobKey]
    started: list[list[Rank]]  # for each group
    entries: list[RosterEntry]
    unasked: tuple[int, ...] = ()  # the groups that were sampled only as part of a Ray job that may be the one meant


class _PackedSample(msgspec.Struct, tag="sample", gc=False):
    """A sample as it travels. Tables, roster, exceptions and ledgers are sent only when they have changed."""

    time: float
    rows: msgspec.Raw
    tables: msgspec.Raw = _UNCHANGED
    roster: Roster | None = None
    exceptions: dict[int, Raised] | None = None
    ledgers: bytes | None = None
    others: OtherWork | None = None


class Sampled(NamedTuple):
    """One sample of all of a node's processes."""

    time: float
    roster: Roster  # the same object for as long as nothing changes
    samples: list[Sample]  # for each of its entries
    exceptions: Mapping[int, Raised] = _NO_EXCEPTIONS  # by pid
    ledgers: bytes = b""  # packed once more: all nodes' are held at once, and `ledgers.py` unpacks only two of each
    others: OtherWork | None = None


class Statements(msgspec.Struct, tag="sources", eq=False):
    files: Sources
    notes: list[str]
    branches: Branches = {}
    loops: Loops = {}


class GpuReadings(msgspec.Struct, tag="gpus", gc=False):
    state: GpuState


class Load(msgspec.Struct, tag="load", gc=False):
    load: HostLoad


class Recorders(msgspec.Struct, tag="recorders", gc=False):
    """A rank's Flight Recorder dumps, each packed with zlib."""

    pid: int
    dumps: list[bytes]


class SeenDeeper(msgspec.Struct, tag="deep", gc=False):
    """One rank of a second look. The fields after `samples` are those of `DeepLook`."""

    pid: int
    samples: list[list[Thread]]
    problems: tuple[str, ...]
    kernels: tuple[str, ...] | None = None
    device: tuple[Frame, ...] = ()


class RasAnswer(msgspec.Struct, tag="ras", gc=False):
    text: str


class RoundEnd(msgspec.Struct, tag="round", gc=False):
    """A patient agent has sent all that belongs to its samples so far."""


class End(msgspec.Struct, tag="end", gc=False):
    problem: str = ""
    wants_py_spy_for: str = ""  # the node's architecture


class Lost(NamedTuple):
    """Takes the place of the `End` that a node did not send. It is made here, and never travels."""

    problem: str
    silent: bool = False  # it never answered, even when asked directly


Record = Hello | Sampled | Statements | GpuReadings | Load | Recorders | SeenDeeper | RasAnswer | RoundEnd | End | Lost
_Sent = Hello | _PackedSample | Statements | GpuReadings | Load | Recorders | SeenDeeper | RasAnswer | RoundEnd | End
_decode_json: Callable[[bytes], _Sent] = msgspec.json.Decoder(_Sent).decode
_decode_once = lru_cache(maxsize=64)(_decode_json)


class RecordReader:
    """Turns one agent's output, in pieces of any size, into records."""

    __slots__ = ("_exceptions", "_last", "_ledgers", "_pieces", "_roster", "_rows", "_size")

    def __init__(self) -> None:
        self._pieces: list[bytes] = []
        self._size = 0
        self._last: list[Sample] = []
        self._exceptions = _NO_EXCEPTIONS
        self._ledgers = b""
        self._roster: Roster | None = None
        self._rows: msgspec.json.Decoder[list[Sample]] | None = None

    def feed(self, data: bytes) -> list[Record]:
        self._pieces.append(data)
        if b">" not in data:
            self._size += len(data)
            if self._size > MAX_RECORD_BYTES:
                self._pieces, self._size = [], 0
            return []
        *frames, rest = b"".join(self._pieces).split(b">")
        self._pieces, self._size = [rest], len(rest)
        records: list[Record] = []
        for frame in frames:
            records += self._records(frame)
        return records

    def _records(self, frame: bytes) -> list[Record]:
        _, opened, body = frame.rpartition(b"<")
        if body.startswith(b"?"):
            return _from_shell(body)
        if not opened or not body.lstrip().startswith(b"e"):  # not zlib's header, but a login banner or the like
            return []
        try:
            record = _unpack(body)
            return [self._sampled(record) if isinstance(record, _PackedSample) else record]
        except (ValueError, IndexError, zlib.error, msgspec.DecodeError) as error:
            may_be_banner = not self._roster and len(body) <= _MAX_BANNER_BYTES
            if may_be_banner:
                return []
            return [End(f"its answer was damaged ({error})")]

    def decode(self, text: bytes) -> Record:
        """Return the record that this JSON holds, for answers that arrive unpacked."""
        record = _decode_once(text)
        return self._sampled(record) if isinstance(record, _PackedSample) else record

    def _sampled(self, record: _PackedSample) -> Sampled:
        self._remember_changes(record)
        if self._rows is None or self._roster is None:
            raise ValueError("a sample came before its tables")
        samples = self._rows.decode(record.rows)
        if len(samples) != len(self._roster.entries):
            raise ValueError("a sample does not match its processes")
        # Sharing the values that have not changed saves a quarter of the memory for a hung job.
        for before, sample in zip(self._last, samples, strict=False):
            if sample.view is before.view and sample.values == before.values:
                force_setattr(sample, "values", before.values)
        self._last = samples
        return Sampled(record.time, self._roster, samples, self._exceptions, self._ledgers, record.others)

    def _remember_changes(self, record: _PackedSample) -> None:
        if record.tables:
            self._rows = _row_decoder(bytes(record.tables))
        if record.roster:
            self._roster = record.roster
            for entry in record.roster.entries:
                entry.label = sys.intern(entry.label)
        if record.exceptions is not None:
            self._exceptions = record.exceptions or _NO_EXCEPTIONS
        if record.ledgers is not None:
            self._ledgers = record.ledgers


def _from_shell(body: bytes) -> list[Record]:
    """Return the records for `?HOST?PROBLEM`, which the node's shell prints if it cannot start the agent."""
    found = _NO_AGENT.fullmatch(body.decode(errors="replace"))
    if not found:
        return []
    return [Hello(found["host"]), End(found["problem"])]


@lru_cache(maxsize=64)
def _unpack(body: bytes) -> _Sent:
    return _decode_json(zlib.decompressobj().decompress(binascii.a2b_base64(body), MAX_RECORD_BYTES))


@lru_cache(maxsize=1024)
def _row_decoder(tables: bytes) -> msgspec.json.Decoder[list[Sample]]:
    views = [_shared(view) for view in msgspec.json.decode(tables, type=Tables).unpack()]
    return msgspec.json.Decoder(list[Sample], dec_hook=lambda _, index: views[index])


@lru_cache(maxsize=4096)
def _shared(view: View) -> View:
    """Return the first view that was equal to this one. One object compares with itself at no cost."""
    return view
