"""Copies each thread's registers and stack. gdb unwinds the copy, and never holds the rank.

A debugger that attaches keeps the rank paused while it loads symbols, for seconds, and leaves it stopped or dead if
it is ended meanwhile. Copying takes milliseconds, and PTRACE_SEIZE sends no signal that could be left behind.
"""

from __future__ import annotations

import os
import re
import threading
import time
from bisect import bisect
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

from stacktree.agent import proc
from stacktree.agent.memory.raw import Memory

MAX_STACK_BYTES = 1 << 20
_STOP_SECONDS = 0.5
_PTRACE_GETREGSET = 0x4204
_PTRACE_SEIZE = 0x4206
_PTRACE_INTERRUPT = 0x4207
NT_PRSTATUS = 1
NT_ARM_PAC_MASK = 0x406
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
                if registers := ptrace.registers(tid, NT_PRSTATUS):
                    masks = ptrace.registers(tid, NT_ARM_PAC_MASK)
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
        has_failed = self._call(_PTRACE_GETREGSET, tid, kind, vector)
        if has_failed:
            return b""
        return bytes(buffer.raw[: vector[1]])  # the kernel has put the length there
