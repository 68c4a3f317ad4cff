"""Finds the ring buffer of torch's Flight Recorder, and reads its raw entries.

gloo's is in libtorch_cpu, and NCCL's in libtorch_cuda.
"""

from __future__ import annotations

import re
import struct
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

from stacktree.agent.memory import cpp, elf
from stacktree.agent.memory.raw import FAILURES, Memory, require, word_in

LIBRARIES = {"gloo": r"/libtorch_cpu\.so", "nccl": r"/libtorch_(?:cuda|hip)\.so"}
_GUARDED_POINTER = re.compile(rb"\x01\0{7}(?=..(?!\0{4})....\0\0)", re.DOTALL)  # 1, then from 2^16 to 2^48
_PIECE = 1 << 18
_MAX_STATICS = 64 << 20
_MAX_ENTRIES = 4096  # the newest


# Where each library has its pointer to the recorder. It is the same in every rank, so one search serves the node.
_known_offsets: dict[str, int] = {}


class Offset:
    """Where an entry has its fields, in bytes from the name of its operation."""

    LOCAL_GROUP = -96
    DESCRIPTION = -88
    GROUP = -56
    NUMBERS = -24
    TRACEBACK = 32
    END_EVENT = 56
    CREATED = 64
    IS_P2P = 80
    STARTED = 104
    COMPLETED = 120
    DIMENSIONS = 128
    DTYPES = 176
    SIZES = 272
    RETIRED = 392


class Ring(NamedTuple):
    begin: int
    entry_size: int
    capacity: int
    total: int  # entries so far


def find(memory: Memory, maps: str, backend: str) -> int | None:
    """Return the recorder's address, or None. It cannot be recognised until it has recorded a call."""
    for base in elf.images(maps, LIBRARIES[backend])[:1]:
        if backend in _known_offsets:
            with suppress(*FAILURES):
                address = memory.word(base + _known_offsets[backend])
                if _is_recorder(memory, address):
                    return address
        for statics in elf.zeroed_data(memory, base):
            for slot, address in _static_pointers(memory, statics[:_MAX_STATICS]):
                if _is_recorder(memory, address):
                    _known_offsets[backend] = slot - base
                    return address
    return None


def _static_pointers(memory: Memory, statics: range) -> Iterator[tuple[int, int]]:
    """Yield the address and value of each static pointer of a function. It follows a guard that is 1 once it is set."""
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
        read_ring(memory, address)
    except FAILURES:
        return False
    return True


def read_ring(memory: Memory, address: int) -> Ring:
    enabled, begin, end, _, capacity, following, total = memory.unpack("B47x6Q", address)
    require(enabled == 1 and capacity and total)
    is_filling = following == 0 and total < capacity  # torch 2.9 starts to count `following` once the ring is full
    require(following == total % capacity or is_filling)
    entry_size, rest = divmod(end - begin, min(total, capacity))
    require(not rest and 256 <= entry_size <= 2048 and entry_size % 8 == 0)
    return Ring(begin, entry_size, capacity, total)


class RingSlice:
    """The ring's entries from the id `first` on. An index counts from there. Only the fields that change are read."""

    def __init__(self, memory: Memory, ring: Ring, start: int, name: int, backend: str) -> None:
        self.ring = ring
        self.first = max(ring.total - min(ring.capacity, _MAX_ENTRIES), start)
        data, size = _read_entries(memory, ring, self.first), ring.entry_size
        while data and word_in(data, 0) == self.first + ring.capacity:  # overwritten since we read the total
            self.first, data = self.first + 1, data[size:]
        words = memoryview(data).cast("Q")

        def column(offset: int) -> list[int]:
            return words[offset // 8 :: size // 8].tolist()

        require(column(0) == list(range(self.first, ring.total)))
        self._groups = column(name + Offset.LOCAL_GROUP)
        flags = [
            data[name + flag :: size] for flag in (Offset.IS_P2P, Offset.STARTED, Offset.COMPLETED, Offset.RETIRED)
        ]
        require(not b"".join(flags).strip(b"\0\1"))
        self.p2p, self.started, completed, retired = flags
        # gloo notes no completion, and NCCL also retires what has failed.
        self._finished = retired if backend == "gloo" else completed
        # The parts of an NCCL batch have no state of their own. They end with the entry that closes the batch.
        if backend == "nccl":
            self._is_part = [not (event or over) for event, over in zip(column(name + Offset.END_EVENT), retired)]
        else:
            self._is_part = [False] * len(retired)

    def by_group(self) -> dict[int, list[int]]:
        """Return the indices of each group's entries, by this rank's own number for the group."""
        found = defaultdict(list)
        for index, group in enumerate(self._groups):
            found[group].append(index)
        return found

    def split(self, entries: list[int]) -> tuple[list[int], list[list[int]]]:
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
        return self.collectives(done), batches

    def collectives(self, entries: Iterable[int]) -> list[int]:
        """Return the entries without the sends and receives."""
        return [index for index in entries if not self.p2p[index]]


def read_entry(memory: Memory, ring: Ring, entry: int) -> cpp.Block:
    block = cpp.Block(memory, ring.begin + entry % ring.capacity * ring.entry_size, ring.entry_size)
    require(len(block.data) == ring.entry_size and block.words[0] == entry)
    return block


def _read_entries(memory: Memory, ring: Ring, first: int) -> bytes:
    """Return the bytes of the entries from `first` on, in order."""
    slot, count = first % ring.capacity, ring.total - first
    before_wrap = min(count, ring.capacity - slot)
    data = memory.exactly(ring.begin + slot * ring.entry_size, before_wrap * ring.entry_size)
    return data + memory.exactly(ring.begin, (count - before_wrap) * ring.entry_size)
