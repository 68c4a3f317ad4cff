"""A tiny core file: each thread's registers and stack. gdb unwinds that, and never holds the rank.

A debugger that attaches keeps the rank paused while it loads symbols, for seconds, and leaves it stopped or dead if
it is ended meanwhile. Copying takes milliseconds, and PTRACE_SEIZE sends no signal that could be left behind.
"""

from __future__ import annotations

import os
import re
import struct
import threading
import time
from bisect import bisect
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

from stacktree.agent import proc
from stacktree.agent.memory.raw import Memory

MAX_STACK_BYTES = 1 << 20
_STOP_SECONDS = 0.5
_PTRACE_GETREGSET, _PTRACE_SEIZE, _PTRACE_INTERRUPT = 0x4204, 0x4206, 0x4207
_NT_PRSTATUS, _NT_AUXV, _NT_ARM_PAC_MASK = 1, 6, 0x406
_ET_EXEC, _ET_CORE, _PT_LOAD, _PT_NOTE = 2, 4, 1, 4
_RED_ZONE = 512  # a leaf function may keep data below the stack pointer
_MAPPING = re.compile(r"^([0-9a-f]+)-([0-9a-f]+) (\S+) ([0-9a-f]+) \S+ \d+ *(.*)$", re.MULTILINE)


class Mapping(NamedTuple):
    start: int
    end: int
    executable: bool
    offset: int
    path: str


class MemoryMap:
    """What is where in a process's memory."""

    def __init__(self, pid: int) -> None:
        self.mappings = [
            Mapping(int(start, 16), int(end, 16), "x" in flags, int(offset, 16), path)
            for start, end, flags, offset, path in _MAPPING.findall(proc.read(f"/proc/{pid}/maps"))
        ]
        self._starts = [mapping.start for mapping in self.mappings]

    def at(self, address: int) -> Mapping | None:
        index = bisect(self._starts, address) - 1
        if index < 0 or address >= self.mappings[index].end:
            return None
        return self.mappings[index]

    def images(self, addresses: Iterable[int]) -> set[Mapping]:
        """Return the first mapping of each file whose code one of the addresses points into."""
        hit = set(map(self.at, addresses))
        heads = {}  # by path: the start of the file, where it was last seen
        found = set()
        for mapping in self.mappings:
            if mapping.offset == 0 and mapping.path.startswith("/"):
                heads[mapping.path] = mapping
            is_wanted = mapping.executable and mapping in hit
            if is_wanted and mapping.path in heads:
                found.add(heads[mapping.path])
        return found


class ThreadCopy(NamedTuple):
    tid: int
    registers: bytes
    pointer_masks: bytes  # on Arm, which signs return addresses
    stack_start: int
    stack: bytes

    def words(self) -> set[int]:
        data = self.registers + self.stack
        return set(memoryview(data[: len(data) // 8 * 8]).cast("Q"))


def copy_threads(pid: int, tids: list[int], memory_map: MemoryMap) -> list[ThreadCopy]:
    """Return copies of the threads that stop in time. Raises OSError if none may be traced."""
    outcome: list[list[ThreadCopy] | OSError] = []

    def trace() -> None:
        try:
            outcome.append(_copy(pid, tids, memory_map))
        except OSError as error:
            outcome.append(error)

    # The kernel lets the threads go, with any signal that they were about to get, when their tracer ends. So the
    # ordinary way out is the same as when we are killed.
    tracer = threading.Thread(target=trace, daemon=True)
    tracer.start()
    tracer.join()
    if isinstance(outcome[0], OSError):
        raise outcome[0]
    return outcome[0]


def _copy(pid: int, tids: list[int], memory_map: MemoryMap) -> list[ThreadCopy]:
    ptrace = _Ptrace()
    with Memory(pid) as memory:
        waiting = ptrace.interrupt(tids)
        copied = []
        deadline = time.monotonic() + _STOP_SECONDS
        while waiting and time.monotonic() < deadline:
            for tid in list(waiting):
                if registers := ptrace.registers(tid, _NT_PRSTATUS):
                    masks = ptrace.registers(tid, _NT_ARM_PAC_MASK)
                    copied.append(ThreadCopy(tid, registers, masks, *_stack(pid, tid, memory, memory_map)))
                    waiting.remove(tid)
            if waiting:
                time.sleep(0.0005)
    return copied


def _stack(pid: int, tid: int, memory: Memory, memory_map: MemoryMap) -> tuple[int, bytes]:
    """Return the address and the contents of a stopped thread's stack."""
    with suppress(OSError, ValueError, IndexError, OverflowError):
        pointer = int(proc.read(f"/proc/{pid}/task/{tid}/syscall").split()[-2], 16)
        if mapping := memory_map.at(pointer):
            start = max(pointer // 16 * 16 - _RED_ZONE, mapping.start)
            return start, memory.read(start, min(mapping.end - start, MAX_STACK_BYTES))
    return 0, b""


class _Ptrace:
    def __init__(self) -> None:
        try:
            import ctypes
        except ImportError as error:
            raise OSError(0, "the node's Python has no ctypes") from error
        self._ctypes = ctypes
        self._call = ctypes.CDLL(None, use_errno=True).ptrace
        self._call.argtypes = [ctypes.c_long] * 2 + [ctypes.c_void_p] * 2

    def interrupt(self, tids: list[int]) -> list[int]:
        seized = [tid for tid in tids if not self._call(_PTRACE_SEIZE, tid, 0, 0)]
        if tids and not seized:
            code = self._ctypes.get_errno()
            raise OSError(code, os.strerror(code))
        return [tid for tid in seized if not self._call(_PTRACE_INTERRUPT, tid, 0, 0)]

    def registers(self, tid: int, kind: int) -> bytes:
        """Return a set of the thread's registers. It is empty until the thread has stopped."""
        ctypes = self._ctypes
        buffer = ctypes.create_string_buffer(1024)
        vector = (ctypes.c_size_t * 2)(ctypes.addressof(buffer), len(buffer))
        return b"" if self._call(_PTRACE_GETREGSET, tid, kind, vector) else buffer.raw[: vector[1]]


def load_address(header: bytes, image: Mapping) -> int:
    """Return how far an image with this ELF header was moved."""
    return 0 if struct.unpack_from("=H", header, 16)[0] == _ET_EXEC else image.start


def core_file(pid: int, threads: list[ThreadCopy], memory_map: MemoryMap) -> bytes:
    own_header = proc.read_bytes("/proc/self/exe", 64)  # for the byte order, the machine and its flags
    notes = b"".join([*_thread_notes(threads), _note(b"CORE", _NT_AUXV, proc.read_bytes(f"/proc/{pid}/auxv"))])
    loads = [(thread.stack_start, thread.stack) for thread in threads if thread.stack] + _kernel_code(pid, memory_map)
    segments = [(_PT_NOTE, 0, notes), *((_PT_LOAD, start, data) for start, data in loads)]
    machine, flags = struct.unpack_from("=18xH28xI", own_header)
    parts = [
        own_header[:16],
        struct.pack("=HHIQQQIHHH6x", _ET_CORE, machine, 1, 0, 64, 0, flags, 64, 56, len(segments)),
    ]
    offset = 64 + 56 * len(segments)
    for kind, start, data in segments:
        parts.append(struct.pack("=IIQQQQQQ", kind, 4, offset, start, 0, len(data), len(data), 1))
        offset += len(data)
    return b"".join(parts + [data for _, _, data in segments])


def _thread_notes(threads: list[ThreadCopy]) -> Iterator[bytes]:
    for thread in threads:
        # struct elf_prstatus, of which gdb needs the thread id and the registers.
        yield _note(b"CORE", _NT_PRSTATUS, struct.pack("=32xi76x", thread.tid) + thread.registers + bytes(8))
        if thread.pointer_masks:
            yield _note(b"LINUX", _NT_ARM_PAC_MASK, thread.pointer_masks)


def _note(owner: bytes, kind: int, data: bytes) -> bytes:
    return struct.pack("=III8s", len(owner) + 1, len(data), kind, owner) + data + bytes(-len(data) % 4)


def _kernel_code(pid: int, memory_map: MemoryMap) -> list[tuple[int, bytes]]:
    """Return the vDSO's address and code. It is in no file, and a thread that spins on the clock is often in it."""
    with suppress(OSError), Memory(pid) as memory:
        found = (mapping for mapping in memory_map.mappings if mapping.path == "[vdso]")
        return [(mapping.start, memory.read(mapping.start, mapping.end - mapping.start)) for mapping in found]
    return []
