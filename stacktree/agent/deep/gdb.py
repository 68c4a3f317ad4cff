"""Every thread's native frames, unwound by gdb from a copy of its stack."""

from __future__ import annotations

import os
import re
import signal
from collections.abc import Iterator
from contextlib import ExitStack, closing, suppress
from typing import NamedTuple

from stacktree.agent import proc, subprocesses
from stacktree.agent.deep import core_file, frames, thread_copies
from stacktree.agent.deep.frames import NativeFrame
from stacktree.agent.deep.mi import Debugger, DebuggerError
from stacktree.agent.discover.programs import Program
from stacktree.agent.sample import threads

MAX_THREADS = 256


class ProcessCopy(NamedTuple):
    """A process at one moment."""

    memory_map: thread_copies.MemoryMap
    threads: list[thread_copies.ThreadCopy]
    core: bytes


def copy(pid: int) -> ProcessCopy:
    """Return a copy of the process's threads, which pauses it for milliseconds.

    A thread in uninterruptible sleep would not stop, and is left out.
    """
    tids = [tid for tid, pulse in threads.pulses(pid).items() if pulse.state in "RST"]
    tids.sort(key=lambda tid: tid != pid)  # the main thread first
    memory_map = thread_copies.MemoryMap(pid)
    copied = thread_copies.copy_threads(pid, tids[:MAX_THREADS], memory_map)
    return ProcessCopy(memory_map, copied, core_file.encode(pid, copied, memory_map))


def unwind(
    path: str, program: Program, copies: list[ProcessCopy], seconds: float
) -> list[dict[int, list[NativeFrame]]]:
    """Return, for each copy, each thread's frames, outermost first."""
    with ExitStack() as stack:
        gdb = stack.enter_context(closing(Debugger(path, seconds, tie=subprocesses.tie(signal.SIGKILL))))
        unwinder = _Unwinder(gdb, program, stack)
        return [dict(unwinder.stacks(copy)) for copy in copies]


class _Unwinder:
    def __init__(self, gdb: Debugger, program: Program, cleanup: ExitStack) -> None:
        self._gdb = gdb
        self._pid = program.pid
        self._program = proc.link(f"/proc/{program.pid}/exe")
        self._cleanup = cleanup
        self._loaded: set[thread_copies.Mapping] = set()
        # Only the user's own program is shown by source line: rules know the others by their library.
        self._with_lines = "" if program.python else self._program

    def stacks(self, copy: ProcessCopy) -> Iterator[tuple[int, list[NativeFrame]]]:
        if not copy.threads:
            return
        self._load_core(copy.core)
        # Loading every library takes seconds. Those that no word on a stack points into cannot have a frame.
        words = {word for thread in copy.threads for word in thread.words()}
        for image in copy.memory_map.images(words) - self._loaded:
            self._load_symbols(image)
        for thread in self._gdb.ask("-thread-info").get("threads", []):
            if tid := re.search(r"(\d+)\)?$", thread.get("target-id", "")):
                yield int(tid[1]), self._frames(thread["id"], copy.memory_map)

    def _load_core(self, core: bytes) -> None:
        file = self._cleanup.enter_context(open(subprocesses.memory_file("core"), "wb"))  # noqa: SIM115
        file.write(core)
        file.flush()
        self._gdb.console(f"core-file {_name_of(file.fileno())}")

    def _load_symbols(self, image: thread_copies.Mapping) -> None:
        self._loaded.add(image)
        with suppress(OSError, DebuggerError):
            path = f"/proc/{self._pid}/" + ("exe" if image.path == self._program else f"root{image.path}")
            file = self._cleanup.enter_context(open(path, "rb"))  # noqa: SIM115
            shift = core_file.load_address(file.read(64).ljust(64), image)
            self._gdb.console(f"add-symbol-file -o {shift:#x} {_name_of(file.fileno())}")

    def _frames(self, thread: str, memory_map: thread_copies.MemoryMap) -> list[NativeFrame]:
        """Return the thread's frames, from the last address that is no code inwards."""
        kept: list[NativeFrame] = []
        for found in self._gdb.frames(thread):
            address = found.get("addr", "")
            mapping = memory_map.at(int(address, 16)) if address.startswith("0x") else None
            if mapping and mapping.executable:
                kept.append(self._frame(found, mapping))
            else:  # gdb has lost the trail here and only guesses, so the outer frames are wrong too
                kept.clear()
        return kept

    def _frame(self, found: dict[str, str], mapping: thread_copies.Mapping) -> NativeFrame:
        function = frames.name(found.get("func", frames.UNKNOWN))
        if mapping.path == self._with_lines and "line" in found:
            return NativeFrame(function, found.get("fullname") or found.get("file", ""), int(found["line"]))
        return NativeFrame(function, frames.library(mapping.path))


def _name_of(descriptor: int) -> str:
    """Return a path for a file that we have opened, so that no name from the job is ever part of a gdb command."""
    return f"/proc/{os.getpid()}/fd/{descriptor}"
