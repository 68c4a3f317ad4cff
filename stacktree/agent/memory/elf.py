"""The programs and libraries that a process has loaded. They are read from its memory, since their files may hang."""

from __future__ import annotations

import re
import struct
from collections.abc import Iterator
from typing import NamedTuple

from stacktree.agent.memory.raw import Memory, require

_PT_LOAD, _PT_DYNAMIC = 1, 2
_DT_STRTAB, _DT_SYMTAB, _DT_GNU_HASH = 5, 6, 0x6FFFFEF5


class _Segment(NamedTuple):
    kind: int
    address: int
    file_size: int
    memory_size: int


def images(maps: str, name: str) -> list[int]:
    """Return where each file begins whose path ends in a match of the pattern `name`."""
    starts = []
    for found in re.finditer(rf"{name}(?: \(deleted\))?$", maps, re.MULTILINE):
        line_start = maps.rfind("\n", 0, found.start()) + 1
        span, _, offset, _ = maps[line_start : found.end()].split(maxsplit=3)
        if int(offset, 16) == 0:
            starts.append(int(span.partition("-")[0], 16))
    return starts


def program_and_library(maps: str, program: str, library: str) -> list[int]:
    """Return where the two begin. The program comes first: its copy of a variable is the live one."""
    programs = images(maps, " " + re.escape(program)) if program else []
    return programs[:1] + images(maps, library)[:1]


def lookup(memory: Memory, base: int, name: bytes) -> int | None:
    """Return the address of a symbol that a loaded 64-bit image defines."""
    shift, segments = _segments(memory, base)
    tags = _dynamic_tags(memory, shift, segments)
    if not tags.keys() >= {_DT_GNU_HASH, _DT_SYMTAB, _DT_STRTAB}:
        return None

    def address_of(tag: int) -> int:
        # glibc has already made these addresses absolute; other loaders have not.
        return tags[tag] + shift if tags[tag] < base else tags[tag]

    table, symbols, names = map(address_of, (_DT_GNU_HASH, _DT_SYMTAB, _DT_STRTAB))
    for index in _hash_chain(memory, table, name):
        name_offset, _, _, section, value = memory.unpack("IBBHQ", symbols + 24 * index)
        if section and memory.read(names + name_offset, len(name) + 1) == name + b"\0":
            return shift + value
    return None


def zeroed_data(memory: Memory, base: int) -> list[range]:
    """Return the addresses of an image's `.bss`, where its static variables are."""
    shift, segments = _segments(memory, base)
    found = []
    for segment in segments:
        if segment.kind == _PT_LOAD and segment.memory_size > segment.file_size:
            start = shift + segment.address
            found.append(range(start + segment.file_size, start + segment.memory_size))
    return found


def _dynamic_tags(memory: Memory, shift: int, segments: list[_Segment]) -> dict[int, int]:
    for segment in segments:
        if segment.kind == _PT_DYNAMIC:
            data = memory.read(shift + segment.address, min(segment.file_size, 4096))
            return dict(struct.iter_unpack("QQ", data))
    return {}


def _segments(memory: Memory, base: int) -> tuple[int, list[_Segment]]:
    """Return how far the image was moved from its nominal addresses, and its segments."""
    require(memory.read(base, 5) == b"\x7fELF\x02", "it is not a 64-bit program")
    first, size, count = memory.unpack("32xQ14xHH", base)
    headers = [base + first + index * size for index in range(min(count, 64))]
    segments = [_Segment(*memory.unpack("I12xQ8xQQ", header)) for header in headers]
    loaded = [segment for segment in segments if segment.kind == _PT_LOAD]
    require(loaded)
    return base - (loaded[0].address & ~0xFFF), segments


def _hash_chain(memory: Memory, table: int, name: bytes) -> Iterator[int]:
    """Yield the symbols that share the name's bucket in a GNU hash table."""
    code = 5381
    for byte in name:
        code = (code * 33 + byte) & 0xFFFFFFFF
    bucket_count, first_symbol, bloom_words = memory.unpack("III", table)
    buckets = table + 16 + 8 * bloom_words
    (start,) = memory.unpack("I", buckets + 4 * (code % max(bucket_count, 1)))
    if not start:
        return
    for index in range(start, start + 256):
        yield index
        (code,) = memory.unpack("I", buckets + 4 * (bucket_count + index - first_symbol))
        if code & 1:  # marks the last one
            return
