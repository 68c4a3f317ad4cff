"""Writes copies of threads as a tiny ELF core file, for gdb to read."""

from __future__ import annotations

import struct
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from stacktree.agent import proc
from stacktree.agent.deep.thread_copies import NT_ARM_PAC_MASK, NT_PRSTATUS, Mapping, MemoryMap, ThreadCopy
from stacktree.agent.memory.raw import Memory

_ET_EXEC = 2
_ET_CORE = 4
_EV_CURRENT = 1
_PT_LOAD = 1
_PT_NOTE = 4
_PF_R = 4
_NT_AUXV = 6
_HEADER_BYTES = 64
_ROW_BYTES = 56
_ANY_ALIGNMENT = 1


class _Segment(NamedTuple):
    kind: int
    address: int
    data: bytes


def load_address(header: bytes, image: Mapping) -> int:
    """Return how far an image with this ELF header was moved."""
    (file_type,) = struct.unpack_from("=H", header, 16)
    return 0 if file_type == _ET_EXEC else image.start


def encode(pid: int, threads: list[ThreadCopy], memory_map: MemoryMap) -> bytes:
    """Return the file: its header, a table of segments, and then their contents."""
    segments = [_Segment(_PT_NOTE, 0, _notes(pid, threads))]
    segments += [_Segment(_PT_LOAD, thread.stack_start, thread.stack) for thread in threads if thread.stack]
    segments += _kernel_code(pid, memory_map)
    contents = b"".join(segment.data for segment in segments)
    return _header(len(segments)) + _table(segments) + contents


def _header(segment_count: int) -> bytes:
    """Return an Elf64_Ehdr. The byte order, the machine and its flags are those of our own program."""
    ours = proc.read_bytes("/proc/self/exe", _HEADER_BYTES)
    machine, flags = struct.unpack_from("=18xH28xI", ours)
    identity = ours[:16] + struct.pack("=HHI", _ET_CORE, machine, _EV_CURRENT)
    offsets = struct.pack("=8xQ8x", _HEADER_BYTES)  # only the table of segments has one
    return identity + offsets + struct.pack("=IHHH6x", flags, _HEADER_BYTES, _ROW_BYTES, segment_count)


def _table(segments: list[_Segment]) -> bytes:
    """Return an Elf64_Phdr for each segment."""
    rows = []
    offset = _HEADER_BYTES + _ROW_BYTES * len(segments)
    for kind, address, data in segments:
        rows.append(struct.pack("=IIQQ8xQQQ", kind, _PF_R, offset, address, len(data), len(data), _ANY_ALIGNMENT))
        offset += len(data)
    return b"".join(rows)


def _notes(pid: int, threads: list[ThreadCopy]) -> bytes:
    auxiliary_vector = _note(b"CORE", _NT_AUXV, proc.read_bytes(f"/proc/{pid}/auxv"))
    return b"".join(_thread_notes(threads)) + auxiliary_vector


def _thread_notes(threads: list[ThreadCopy]) -> Iterator[bytes]:
    for thread in threads:
        # struct elf_prstatus, of which gdb needs the thread id and the registers.
        yield _note(b"CORE", NT_PRSTATUS, struct.pack("=32xi76x", thread.tid) + thread.registers + bytes(8))
        if thread.pointer_masks:
            yield _note(b"LINUX", NT_ARM_PAC_MASK, thread.pointer_masks)


def _note(owner: bytes, kind: int, data: bytes) -> bytes:
    return struct.pack("=III8s", len(owner) + 1, len(data), kind, owner) + data + bytes(-len(data) % 4)


def _kernel_code(pid: int, memory_map: MemoryMap) -> list[_Segment]:
    """Return the vDSO. It is in no file, and a thread that spins on the clock is often in it."""
    with suppress(OSError), Memory(pid) as memory:
        for mapping in memory_map.mappings:
            if mapping.path == "[vdso]":
                return [_Segment(_PT_LOAD, mapping.start, memory.read(mapping.start, mapping.end - mapping.start))]
    return []
