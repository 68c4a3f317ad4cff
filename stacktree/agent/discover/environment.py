"""The few environment variables that tell a rank, or how to reach it. No other leaves this module.

/proc/PID/environ holds only what a process began with, and a rewritten title wipes it. So we follow the C library's
`environ` through the process's memory, which also shows what the program has set since.
"""

from __future__ import annotations

import os
import re
import struct
from collections.abc import Iterable, Iterator
from contextlib import suppress

from stacktree.agent import proc
from stacktree.agent.discover import announcement

_WANTED = re.compile(
    rb"((?:LOCAL_|GROUP_|NODE_)?RANK|(?:LOCAL_)?WORLD_SIZE|MASTER_(?:ADDR|PORT)|TORCHELASTIC_RUN_ID|NCCL_RAS_ADDR|TMPDIR"
    rb"|PMI_(?:RANK|SIZE)|PMIX_(?:RANK|NAMESPACE)|PALS_(?:APID|RANKID|LOCAL_RANKID)|MPI_LOCAL(?:RANKID|NRANKS)"
    rb"|(?:OMPI|MV2)_COMM_WORLD_(?:LOCAL_)?(?:RANK|SIZE)"
    rb"|SLURM_(?:JOB_ID|STEP_ID|PROCID|LOCALID|NTASKS|STEP_NUM_TASKS|GTIDS))=(.*)",
    re.DOTALL,
)
_LIBC = re.compile(r"/(libc[.-][^/]*|ld-musl[^/]*)$")
_SYMBOL = b"__environ"
_PT_LOAD, _PT_DYNAMIC = 1, 2
_DT_STRTAB, _DT_SYMTAB, _DT_GNU_HASH = 5, 6, 0x6FFFFEF5
_MAX_VARIABLES = 8192


def initial(pid: int) -> dict[str, str]:
    return _wanted((proc.read_bytes(f"/proc/{pid}/environ") or announcement.variables(pid)).split(b"\0"))


def current(pid: int, maps: str) -> dict[str, str]:
    found = initial(pid)
    with suppress(OSError, OverflowError, ValueError, KeyError, struct.error), Memory(pid) as memory:
        for base in _images(proc.link(f"/proc/{pid}/exe"), maps):
            if address := _lookup(memory, base, _SYMBOL):
                found.update(_wanted(_strings(memory, memory.unpack("Q", address)[0])))
                break
    return found


class Memory:
    """Another process's memory. Reading it does not pause the process."""

    def __init__(self, pid: int) -> None:
        self._file = os.open(f"/proc/{pid}/mem", os.O_RDONLY)

    def __enter__(self) -> Memory:
        return self

    def __exit__(self, *_: object) -> None:
        os.close(self._file)

    def read(self, address: int, size: int) -> bytes:
        return os.pread(self._file, size, address)

    def unpack(self, layout: str, address: int) -> tuple[int, ...]:
        return struct.unpack("=" + layout, self.read(address, struct.calcsize("=" + layout)))


def _wanted(entries: Iterable[bytes]) -> dict[str, str]:
    matches = filter(None, map(_WANTED.fullmatch, entries))
    return {match[1].decode(): match[2].decode(errors="replace") for match in matches}


def _strings(memory: Memory, array: int) -> Iterator[bytes]:
    for (pointer,) in struct.iter_unpack("Q", memory.read(array, 8 * _MAX_VARIABLES)):
        if not pointer:
            return
        text = memory.read(pointer, 64)
        if _WANTED.match(text):
            yield (text if b"\0" in text else memory.read(pointer, 8192)).partition(b"\0")[0]


def _images(program: str, maps: str) -> list[int]:
    """Where the program and the C library begin. The program comes first: its copy of a variable is the live one."""
    starts = re.findall(r"^([0-9a-f]+)-\S+ \S+ 0+ \S+ \d+ +(/.*)$", maps, re.MULTILINE)
    programs = [start for start, path in starts if path == program]
    libraries = [start for start, path in starts if _LIBC.search(path)]
    return [int(start, 16) for start in programs[:1] + libraries[:1]]


def _lookup(memory: Memory, base: int, name: bytes) -> int | None:
    """The address of a symbol that a loaded 64-bit ELF image defines."""
    shift, tags = _dynamic_section(memory, base)
    if _DT_GNU_HASH not in tags:
        return None
    # glibc has already made these addresses absolute; other loaders have not.
    table, symbols, names = (
        tags[tag] + (shift if tags[tag] < base else 0) for tag in (_DT_GNU_HASH, _DT_SYMTAB, _DT_STRTAB)
    )
    for index in _hash_chain(memory, table, name):
        name_offset, _, _, section, value = memory.unpack("IBBHQ", symbols + 24 * index)
        if section and memory.read(names + name_offset, len(name) + 1) == name + b"\0":
            return shift + value
    return None


def _dynamic_section(memory: Memory, base: int) -> tuple[int, dict[int, int]]:
    """How far the image was moved from its nominal addresses, and its dynamic tags."""
    if memory.read(base, 5) != b"\x7fELF\x02":
        raise ValueError("not a 64-bit ELF image")
    first, size, count = memory.unpack("32xQ14xHH", base)
    segments: dict[int, tuple[int, int]] = {}
    for index in range(min(count, 64)):
        kind, address, length = memory.unpack("I12xQ8xQ", base + first + index * size)
        segments.setdefault(kind, (address, length))
    shift = base - (segments[_PT_LOAD][0] & ~0xFFF)
    address, length = segments[_PT_DYNAMIC]
    return shift, dict(struct.iter_unpack("QQ", memory.read(shift + address, min(length, 4096))))


def _hash_chain(memory: Memory, table: int, name: bytes) -> Iterator[int]:
    """The symbols that share the name's bucket in a GNU hash table."""
    code = 5381
    for byte in name:
        code = (code * 33 + byte) & 0xFFFFFFFF
    bucket_count, first_symbol, bloom_words = memory.unpack("III", table)
    buckets = table + 16 + 8 * bloom_words
    (start,) = memory.unpack("I", buckets + 4 * (code % max(bucket_count, 1)))
    for index in range(start, start + 256) if start else ():
        yield index
        if memory.unpack("I", buckets + 4 * (bucket_count + index - first_symbol))[0] & 1:
            return
