"""The calls of each group in torch's Flight Recorder, decoded from the entries of its ring buffer."""

from __future__ import annotations

import re
import struct
from itertools import chain, islice
from typing import NamedTuple

from stacktree.agent.memory import cpp
from stacktree.agent.memory.calls import KEPT_CALLS, UNKNOWN_OPERATION, Call, Position, Tensor, in_torch
from stacktree.agent.memory.interpreter import Interpreter, SourceLine
from stacktree.agent.memory.raw import Unreadable, require
from stacktree.agent.memory.ring import Offset, Ring, RingSlice, read_entry, read_ring

_OPERATION = re.compile(r"(?:gloo|nccl):_?(\w*)(?: \d+(?:->|<-)(\d{1,8})\b)?")
_LARGEST_BATCH = 256
_MAX_TENSORS, _MAX_SIZES, _MAX_FRAMES = 1024, 8192, 64
_UNKNOWN_LAYOUT = "this release of torch keeps its Flight Recorder in an unknown layout"


class RecordedCall(NamedTuple):
    """The fields of an entry that never change."""

    id: int
    group: str
    description: str
    collectives: int  # how many its group had issued by then
    created: float  # in seconds since 1970
    call: Call  # its peer is a rank within the group


class History(NamedTuple):
    """What the recorder shows of one group."""

    name: str
    description: str
    position: Position
    created: float | None  # of its first unfinished call
    cut: bool  # older unfinished calls may have been overwritten


class _GroupCalls(NamedTuple):
    """What is reported of one group, as `readers/formats/flight_recorder.py` chooses it."""

    last: RecordedCall
    done: list[RecordedCall]  # the last finished collectives
    oldest: list[RecordedCall]  # the first unfinished call, or all parts of that batch
    later: list[RecordedCall]  # the next unfinished collectives
    started: set[int]  # ids
    cut: bool

    def history(self) -> History:
        calls = [record.call._replace(finished=True) for record in self.done]
        for records, oldest in ((self.oldest, True), (self.later, False)):
            calls += [record.call._replace(oldest=oldest, started=record.id in self.started) for record in records]
        entered = finished = self.last.collectives
        for call in calls:
            if not call.finished and not call.p2p:
                finished = max(call.number - 1, 0)
                break
        position = Position(entered, finished, tuple(calls))
        created = self.oldest[0].created if self.oldest else None
        return History(self.last.group, self.last.description, position, created, self.cut)


class Recorder:
    """One recorder, read again and again, each time from its first unfinished entry. Few entries get decoded."""

    def __init__(self, address: int, backend: str) -> None:
        self._address = address
        self._backend = backend
        self._name_offset = 0
        self._settled = 0  # all entries before this id have finished
        self._groups: dict[int, _GroupCalls] = {}  # by this rank's own number for each
        self._records: dict[int, RecordedCall] = {}  # by id
        self._places: dict[
            tuple[int, ...], SourceLine | None
        ] = {}  # by code and offset, within one read; None in torch

    def read(self, python: Interpreter) -> list[History]:
        ring = read_ring(python.memory, self._address)
        require(ring.total >= self._settled)
        self._name_offset = self._name_offset or _name_offset(read_entry(python.memory, ring, ring.total - 1))
        recent = RingSlice(python.memory, ring, self._settled, self._name_offset, self._backend)
        # After entries that we have missed, what we knew of a group may be out of date.
        groups = dict(self._groups) if recent.first == self._settled else {}
        self._places = {}
        for number, entries in recent.by_group().items():
            groups[number] = self._updated(python, recent, entries, groups.get(number))
        self._groups = groups
        unfinished = [group.oldest[0].id for group in groups.values() if group.oldest]
        self._settled = min(unfinished, default=ring.total)
        self._forget_unused_records()
        return [group.history() for group in groups.values()]

    def _forget_unused_records(self) -> None:
        self._records = {}
        for group in self._groups.values():
            for record in (group.last, *group.done, *group.oldest, *group.later):
                self._records[record.id] = record

    def _updated(
        self, python: Interpreter, recent: RingSlice, entries: list[int], earlier: _GroupCalls | None
    ) -> _GroupCalls:
        """Return a group's calls, from its recent entries and from what the last read knew of it."""

        def records(indices: list[int]) -> list[RecordedCall]:
            return [self._record(python, recent.ring, recent.first + index) for index in indices]

        done, batches = recent.split(entries)
        oldest = batches[0][:_LARGEST_BATCH] if batches else []
        later = recent.collectives(chain.from_iterable(batches[1:]))[:KEPT_CALLS]
        if earlier:
            done_before = [record for record in earlier.done if record.id < recent.first]
            may_be_cut = earlier.cut
        else:
            done_before = []
            may_be_cut = recent.first > self._settled
        return _GroupCalls(
            last=records(entries[-1:])[0],
            done=(done_before + records(done[-KEPT_CALLS:]))[-KEPT_CALLS:],
            oldest=records(oldest),
            later=records(later),
            started={recent.first + index for index in oldest + later if recent.started[index]},
            cut=may_be_cut and entries[0] in oldest,
        )

    def _record(self, python: Interpreter, ring: Ring, entry: int) -> RecordedCall:
        if entry not in self._records:
            self._records[entry] = self._decode(python, ring, entry)
        return self._records[entry]

    def _decode(self, python: Interpreter, ring: Ring, entry: int) -> RecordedCall:
        block, name = read_entry(python.memory, ring, entry), self._name_offset
        operation = _OPERATION.match(block.string(name))
        if operation is None:
            raise Unreadable(_UNKNOWN_LAYOUT)
        collectives, transfers = block.unpack("QQ", name + Offset.NUMBERS)
        (created,) = block.unpack("Q", name + Offset.CREATED)
        (p2p,) = block.unpack("B", name + Offset.IS_P2P)
        require(p2p <= 1 and max(collectives, transfers) < 1 << 62)
        call = Call(
            number=transfers if p2p else collectives,
            operation=operation[1] or UNKNOWN_OPERATION,
            p2p=bool(p2p) or operation[1] in ("send", "recv"),
            peer=int(operation[2]) if operation[2] else None,
            site=self._site(python, block.words[(name + Offset.TRACEBACK) // 8]),
        ).with_inputs(_inputs(block, name))
        group, description = block.string(name + Offset.GROUP), block.string(name + Offset.DESCRIPTION)
        require(python.memory.word(block.address) == entry)  # or it was overwritten meanwhile
        return RecordedCall(entry, group, description, collectives, created / 1e9, call)

    def _site(self, python: Interpreter, traceback: int) -> SourceLine | None:
        """Return the innermost caller outside torch."""
        if not traceback:
            return None
        frames = cpp.Block(python.memory, traceback, 32).vector(8, 16 * _MAX_FRAMES)
        for instruction in struct.iter_unpack("Qi4x", frames):
            if instruction not in self._places:
                code = python.code(instruction[0])
                self._places[instruction] = None if in_torch(code.file) else python.place(*instruction)
            if place := self._places[instruction]:
                return place
        return None


def _name_offset(entry: cpp.Block) -> int:
    """Return where an entry has the name of its operation. The other fields are found from there."""
    for offset, text in entry.strings():
        fields_fit = offset + Offset.LOCAL_GROUP > 0 and offset + Offset.RETIRED + 8 == len(entry.data)
        if fields_fit and _OPERATION.match(text):
            return offset
    raise Unreadable(_UNKNOWN_LAYOUT)


def _inputs(entry: cpp.Block, name: int) -> list[Tensor]:
    dimensions = entry.small_vector(name + Offset.DIMENSIONS, _MAX_TENSORS)
    dtypes = entry.vector(name + Offset.DTYPES, _MAX_TENSORS)
    sizes = entry.small_vector(name + Offset.SIZES, _MAX_SIZES)
    require(len(dimensions) == len(dtypes))
    require(min(dimensions + sizes, default=0) >= 0 and sum(dimensions) <= len(sizes))
    remaining = iter(sizes)
    return [Tensor(tuple(islice(remaining, count)), dtype) for count, dtype in zip(dimensions, dtypes)]
