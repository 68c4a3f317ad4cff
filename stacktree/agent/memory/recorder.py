"""The ring buffer of torch's Flight Recorder. gloo's is in libtorch_cpu, and NCCL's in libtorch_cuda."""

from __future__ import annotations

import re
import struct
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from stacktree.agent.memory import cpp, elf
from stacktree.agent.memory.calls import KEPT_CALLS, UNKNOWN_OPERATION, Call, Position, Tensor, in_torch
from stacktree.agent.memory.interpreter import Interpreter, Place
from stacktree.agent.memory.raw import FAILURES, Memory, Unreadable, require, word_in

LIBRARIES = {"gloo": r"/libtorch_cpu\.so", "nccl": r"/libtorch_(?:cuda|hip)\.so"}
_OPERATION = re.compile(r"(?:gloo|nccl):_?(\w*)(?: \d+(?:->|<-)(\d{1,8})\b)?")
_GUARDED_POINTER = re.compile(rb"\x01\0{7}(?=..(?!\0{4})....\0\0)", re.DOTALL)  # 1, then from 2^16 to 2^48
_PIECE = 1 << 18
_MAX_STATICS = 64 << 20
_MAX_ENTRIES = 4096  # the newest
_LARGEST_BATCH = 256
_MAX_TENSORS, _MAX_SIZES, _MAX_FRAMES = 1024, 8192, 64
_UNKNOWN = "this release of torch keeps its Flight Recorder in an unknown layout"

# The fields of an entry, in bytes from the name of its operation.
_LOCAL_GROUP, _DESCRIPTION, _GROUP, _NUMBERS = -96, -88, -56, -24
_TRACEBACK, _END_EVENT, _CREATED, _IS_P2P, _STARTED, _COMPLETED = 32, 56, 64, 80, 104, 120
_DIMENSIONS, _DTYPES, _SIZES, _RETIRED = 128, 176, 272, 392

# Where each library has its pointer to the recorder. It is the same in every rank, so one search serves the node.
_known_offsets: dict[str, int] = {}


class Ring(NamedTuple):
    begin: int
    entry_size: int
    capacity: int
    total: int  # entries so far


class Record(NamedTuple):
    """What never changes of an entry."""

    id: int
    group: str
    description: str
    collectives: int  # that its group had issued by then
    created: float  # in seconds since 1970
    call: Call  # its peer is a rank within the group


class History(NamedTuple):
    """Of one group."""

    name: str
    description: str
    position: Position
    created: float | None  # of its first unfinished call
    cut: bool  # older unfinished calls may have been overwritten


def find(memory: Memory, maps: str, backend: str) -> int | None:
    """Return the recorder's address. It has none that we can recognise until it has recorded a call."""
    for base in elf.images(maps, LIBRARIES[backend])[:1]:
        with suppress(*FAILURES):
            if backend in _known_offsets and _is_recorder(
                memory, address := memory.word(base + _known_offsets[backend])
            ):
                return address
        for statics in elf.zeroed_data(memory, base):
            for slot, address in _static_pointers(memory, statics[:_MAX_STATICS]):
                if _is_recorder(memory, address):
                    _known_offsets[backend] = slot - base
                    return address
    return None


def _static_pointers(memory: Memory, statics: range) -> Iterator[tuple[int, int]]:
    """Yield each pointer's address and value. A function's static variable follows a guard that is 1 once it is set."""
    for start in range(statics.start & ~7, statics.stop, _PIECE):
        data = memory.read(start, min(_PIECE + 8, statics.stop - start))
        if b"\x01" not in data:  # most pieces are empty, and this is far quicker than the pattern
            continue
        for guard in _GUARDED_POINTER.finditer(data):
            (pointer,) = struct.unpack_from("Q", data, guard.end())
            if guard.start() % 8 == 0 and pointer % 16 == 0:
                yield start + guard.end(), pointer


def _is_recorder(memory: Memory, address: int) -> bool:
    try:
        _ring(memory, address)
    except FAILURES:
        return False
    return True


def _ring(memory: Memory, address: int) -> Ring:
    enabled, begin, end, _, capacity, following, total = memory.unpack("B47x6Q", address)
    require(enabled == 1 and capacity and total)
    require(following == total % capacity or (following == 0 and total < capacity))  # torch 2.9 counts once it is full
    entry_size, rest = divmod(end - begin, min(total, capacity))
    require(not rest and 256 <= entry_size <= 2048 and entry_size % 8 == 0)
    return Ring(begin, entry_size, capacity, total)


class _Window:
    """The entries from some id on, by their index from there. Only what can change is taken from each."""

    def __init__(self, memory: Memory, ring: Ring, start: int, name: int, backend: str) -> None:
        self.ring = ring
        self.first = max(ring.total - min(ring.capacity, _MAX_ENTRIES), start)
        data, size = _entries(memory, ring, self.first), ring.entry_size
        while data and word_in(data, 0) == self.first + ring.capacity:  # overwritten since we read the total
            self.first, data = self.first + 1, data[size:]
        words = memoryview(data).cast("Q")
        ids, self._groups, events = (
            words[offset // 8 :: size // 8].tolist() for offset in (0, name + _LOCAL_GROUP, name + _END_EVENT)
        )
        require(ids == list(range(self.first, ring.total)))
        flags = [data[name + flag :: size] for flag in (_IS_P2P, _STARTED, _COMPLETED, _RETIRED)]
        require(not b"".join(flags).strip(b"\0\1"))
        self.p2p, self.started, completed, retired = flags
        # gloo notes no completion, and NCCL also retires what has failed.
        self._finished = retired if backend == "gloo" else completed
        # The parts of an NCCL batch have no state of their own. They end with the entry that closes the batch.
        self._is_part = [backend == "nccl" and not (event or over) for event, over in zip(events, retired)]

    def by_group(self) -> dict[int, list[int]]:
        found = defaultdict(list)
        for index, group in enumerate(self._groups):
            found[group].append(index)
        return found

    def sort(self, entries: list[int]) -> tuple[list[int], list[list[int]]]:
        """Return one group's finished collectives, and its unfinished calls. A batch is the list of its parts."""
        done: list[int] = []
        batches: list[list[int]] = []
        parts: list[int] = []
        for index in entries:
            if self._is_part[index]:
                parts.append(index)
                continue
            if self._finished[index]:
                done += parts or [index]
            else:
                batches.append(parts or [index])
            parts = []
        if parts:  # the rank is still issuing it
            batches.append(parts)
        return [index for index in done if not self.p2p[index]], batches


class _Group(NamedTuple):
    """What is reported of one group, as `readers/formats/flight_recorder.py` chooses it."""

    last: Record
    done: list[Record]  # the last finished collectives
    oldest: list[Record]  # the first unfinished call, or all parts of that batch
    later: list[Record]  # the next unfinished collectives
    started: set[int]  # ids
    cut: bool

    def history(self) -> History:
        calls = [record.call._replace(finished=True) for record in self.done]
        for records, oldest in ((self.oldest, True), (self.later, False)):
            calls += [record.call._replace(oldest=oldest, started=record.id in self.started) for record in records]
        entered = self.last.collectives
        waiting = [call.number for call in calls if not (call.finished or call.p2p)]
        position = Position(entered, max(waiting[0] - 1, 0) if waiting else entered, tuple(calls))
        created = self.oldest[0].created if self.oldest else None
        return History(self.last.group, self.last.description, position, created, self.cut)


class Recorder:
    """One recorder, read again and again, each time from its first unfinished entry. Few entries get decoded."""

    def __init__(self, address: int, backend: str) -> None:
        self._address = address
        self._backend = backend
        self._name_offset = 0
        self._settled = 0  # all entries before this id have finished
        self._groups: dict[int, _Group] = {}  # by this rank's own number for each
        self._records: dict[int, Record] = {}  # by id
        self._places: dict[tuple[int, ...], Place | None] = {}  # by code and offset, within one read; None in torch

    def read(self, python: Interpreter) -> list[History]:
        ring = _ring(python.memory, self._address)
        require(ring.total >= self._settled)
        self._name_offset = self._name_offset or _name_offset(_entry(python.memory, ring, ring.total - 1))
        window = _Window(python.memory, ring, self._settled, self._name_offset, self._backend)
        # After entries that we have missed, what we knew of a group may be out of date.
        groups = dict(self._groups) if window.first == self._settled else {}
        self._places = {}
        for number, entries in window.by_group().items():
            groups[number] = self._updated(python, window, entries, groups.get(number))
        self._groups = groups
        self._settled = min((group.oldest[0].id for group in groups.values() if group.oldest), default=ring.total)
        self._records = {
            record.id: record
            for group in groups.values()
            for record in (group.last, *group.done, *group.oldest, *group.later)
        }
        return [group.history() for group in groups.values()]

    def _updated(self, python: Interpreter, window: _Window, entries: list[int], earlier: _Group | None) -> _Group:
        def records(indices: list[int]) -> list[Record]:
            ids = [window.first + index for index in indices]
            for entry in ids:
                if entry not in self._records:
                    self._records[entry] = self._decode(python, window.ring, entry)
            return [self._records[entry] for entry in ids]

        done, batches = window.sort(entries)
        oldest = batches[0][:_LARGEST_BATCH] if batches else []
        later = [index for batch in batches[1:] for index in batch if not window.p2p[index]][:KEPT_CALLS]
        done_before = [record for record in earlier.done if record.id < window.first] if earlier else []
        may_be_cut = earlier.cut if earlier else window.first > self._settled
        return _Group(
            last=records(entries[-1:])[0],
            done=(done_before + records(done[-KEPT_CALLS:]))[-KEPT_CALLS:],
            oldest=records(oldest),
            later=records(later),
            started={window.first + index for index in oldest + later if window.started[index]},
            cut=may_be_cut and entries[0] in oldest,
        )

    def _decode(self, python: Interpreter, ring: Ring, entry: int) -> Record:
        block, name = _entry(python.memory, ring, entry), self._name_offset
        operation = _OPERATION.match(block.string(name))
        if operation is None:
            raise Unreadable(_UNKNOWN)
        collectives, transfers = block.unpack("QQ", name + _NUMBERS)
        (created,), (p2p,) = block.unpack("Q", name + _CREATED), block.unpack("B", name + _IS_P2P)
        require(p2p <= 1 and max(collectives, transfers) < 1 << 62)
        call = Call(
            number=transfers if p2p else collectives,
            operation=operation[1] or UNKNOWN_OPERATION,
            p2p=bool(p2p) or operation[1] in ("send", "recv"),
            peer=int(operation[2]) if operation[2] else None,
            site=self._site(python, block.words[(name + _TRACEBACK) // 8]),
        ).with_inputs(_inputs(block, name))
        group, description = block.string(name + _GROUP), block.string(name + _DESCRIPTION)
        require(python.memory.word(block.address) == entry)  # or it was overwritten meanwhile
        return Record(entry, group, description, collectives, created / 1e9, call)

    def _site(self, python: Interpreter, traceback: int) -> Place | None:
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


def _entry(memory: Memory, ring: Ring, entry: int) -> cpp.Block:
    block = cpp.Block(memory, ring.begin + entry % ring.capacity * ring.entry_size, ring.entry_size)
    require(len(block.data) == ring.entry_size and block.words[0] == entry)
    return block


def _entries(memory: Memory, ring: Ring, first: int) -> bytes:
    """Return the bytes of the entries from `first` on, in order."""
    slot, count = first % ring.capacity, ring.total - first
    before_wrap = min(count, ring.capacity - slot)
    data = memory.exactly(ring.begin + slot * ring.entry_size, before_wrap * ring.entry_size)
    return data + memory.exactly(ring.begin, (count - before_wrap) * ring.entry_size)


def _name_offset(entry: cpp.Block) -> int:
    for offset, text in entry.strings():
        if _OPERATION.match(text) and offset + _LOCAL_GROUP > 0 and offset + _RETIRED + 8 == len(entry.data):
            return offset
    raise Unreadable(_UNKNOWN)


def _inputs(entry: cpp.Block, name: int) -> list[Tensor]:
    dimensions = entry.small_vector(name + _DIMENSIONS, _MAX_TENSORS)
    dtypes = entry.vector(name + _DTYPES, _MAX_TENSORS)
    sizes = entry.small_vector(name + _SIZES, _MAX_SIZES)
    require(
        len(dimensions) == len(dtypes) and min(dimensions + sizes, default=0) >= 0 and sum(dimensions) <= len(sizes)
    )
    remaining = iter(sizes)
    return [Tensor(tuple(islice(remaining, count)), dtype) for count, dtype in zip(dimensions, dtypes)]
