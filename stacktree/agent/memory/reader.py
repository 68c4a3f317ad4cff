"""One rank's memory, read again and again."""

from __future__ import annotations

import threading
from contextlib import suppress
from typing import NamedTuple

from stacktree.agent import proc
from stacktree.agent.memory import exceptions, groups, numbering
from stacktree.agent.memory.blocked import Blocked, blocked_call
from stacktree.agent.memory.collectives import Collectives, CollectivesReader
from stacktree.agent.memory.counters import Counter, CounterReader, CounterRules
from stacktree.agent.memory.exceptions import Raised
from stacktree.agent.memory.groups import RankInWorld
from stacktree.agent.memory.interpreter import Interpreter, PyFrame, Runtime, find_runtime
from stacktree.agent.memory.jax_calls import JaxCalls
from stacktree.agent.memory.raw import FAILURES, TORN, Memory, Unreadable
from stacktree.agent.memory.skipped import with_skipped_frames
from stacktree.agent.sample.pyspy import Stack
from stacktree.agent.sample.sampler import SampledThread

_MAX_THREADS = 16  # whose frames are read
_ATTEMPTS = 3


class RankMemory(NamedTuple):
    counters: dict[int, list[Counter]] = {}  # noqa: RUF012 # by the thread's index in the look
    groups_made: int | None = None
    exception: Raised | None = None
    standing: RankInWorld | None = None
    collectives: Collectives = Collectives()
    stacks: dict[int, Stack] = {}  # noqa: RUF012 # those in which py-spy left frames out
    in_jax: frozenset[int] = frozenset()  # the threads that sleep in its runtime, by id


class RankReader:
    def __init__(self, pid: int, rules: CounterRules) -> None:
        self._pid = pid
        self._busy = threading.Lock()
        self._runtime: Runtime | None = None
        self._has_torch = False
        self._counter_reader = CounterReader(rules)
        self._counters: dict[int, tuple[Stack, list[Counter]]] = {}  # by thread state, from the look before
        self._stacks: dict[int, tuple[Stack, Stack]] = {}  # likewise: each as py-spy saw it, and with all its frames
        self._collectives = CollectivesReader(pid)
        self._jax_calls: JaxCalls | None = None

    def read(self, threads: list[SampledThread]) -> RankMemory:
        """Return what the rank's memory shows now. `threads` are those of a look that was just taken."""
        if not self._busy.acquire(blocking=False):
            return self.timed_out()
        try:
            with Memory(self._pid) as memory:
                self._runtime = self._runtime or self._find_runtime(memory)
                return self._read(Interpreter(memory, self._runtime), threads)
        except FAILURES as error:
            self._runtime = None  # it may have run another program since
            return self._unread(_reason(error))
        finally:
            self._busy.release()

    def timed_out(self) -> RankMemory:
        return self._unread("reading it timed out")

    def _unread(self, reason: str) -> RankMemory:
        """Return an empty reading. It has the reason only if the rank has torch, and so could have had collectives."""
        return RankMemory(collectives=Collectives(problem=reason if self._has_torch else ""))

    def _find_runtime(self, memory: Memory) -> Runtime:
        maps = proc.read(f"/proc/{self._pid}/maps")
        self._has_torch = "/libtorch" in maps
        return find_runtime(memory, self._pid, maps)

    def _read(self, python: Interpreter, threads: list[SampledThread]) -> RankMemory:
        states = python.threads()
        stacks = self._whole_stacks(python, states, threads)
        threads = [thread._replace(stack=stacks.get(index, thread.stack)) for index, thread in enumerate(threads)]
        reading = RankMemory(self._read_counters(python, states, threads), stacks=stacks)
        if states:
            with suppress(*FAILURES):
                reading = reading._replace(exception=exceptions.current(python, states[0]))
        with suppress(*FAILURES):
            reading = reading._replace(standing=numbering.in_jax(python))
            reading = reading._replace(in_jax=self._threads_in_jax(python, threads))
        if not python.module(groups.MODULE):
            return reading
        self._has_torch = True
        return self._with_torch(reading, python, states, threads)

    def _with_torch(
        self, reading: RankMemory, python: Interpreter, states: list[int], threads: list[SampledThread]
    ) -> RankMemory:
        """Return the reading with the state of torch.distributed, or with the reason why that cannot be read."""
        problem = ""
        for _ in range(_ATTEMPTS):
            try:
                standing = groups.standing(python) or reading.standing
                reading = reading._replace(groups_made=groups.groups_made(python), standing=standing)
                blocked = _blocked_call(python, states, threads)
                return reading._replace(collectives=self._collectives.read(python, blocked))
            except FAILURES as error:
                problem = _reason(error)
        return reading._replace(collectives=Collectives(problem=problem))

    def _whole_stacks(self, python: Interpreter, states: list[int], threads: list[SampledThread]) -> dict[int, Stack]:
        """Return, by the thread's index, the stacks that have a frame which py-spy could not decode."""
        earlier, self._stacks = self._stacks, {}
        found = {}
        for index, (state, thread) in enumerate(zip(states[:_MAX_THREADS], threads)):
            seen, whole = earlier.get(state, (None, thread.stack))
            if seen != thread.stack:
                whole = thread.stack
                with suppress(*FAILURES):
                    whole = with_skipped_frames(thread.stack, python.frames(state))
            self._stacks[state] = thread.stack, whole
            if whole != thread.stack:
                found[index] = whole
        return found

    def _threads_in_jax(self, python: Interpreter, threads: list[SampledThread]) -> frozenset[int]:
        if not python.module("jax._src.distributed"):
            return frozenset()
        if self._jax_calls is None:
            self._jax_calls = JaxCalls(self._pid, proc.read(f"/proc/{self._pid}/maps"))
        found = []
        for thread in threads[:_MAX_THREADS]:
            sleeps = thread.state == "S" and thread.stack.frames
            if sleeps and self._jax_calls.holds(python.memory, thread.tid):
                found.append(thread.tid)
        return frozenset(found)

    def _read_counters(
        self, python: Interpreter, states: list[int], threads: list[SampledThread]
    ) -> dict[int, list[Counter]]:
        """Return the counters by the index of their thread. py-spy lists threads in the same order as `states`."""
        earlier, self._counters = self._counters, {}
        self._counter_reader.begin_look()
        found: dict[int, list[Counter]] = {}
        for index, (state, thread) in enumerate(zip(states[:_MAX_THREADS], threads)):
            stack, counters = earlier.get(state, (None, []))
            # What changes while a thread sleeps, such as a heartbeat's count, is not that thread's progress.
            has_slept = thread.rested and stack == thread.stack
            if not has_slept:
                counters = self._of_thread(python, state, thread.stack)
            self._counters[state] = thread.stack, counters
            found[index] = counters
        if threads and threads[0].stack.frames:
            found[0] = [*found.get(0, ()), *self._counter_reader.of_bars(python)]
        return found

    def _of_thread(self, python: Interpreter, state: int, stack: Stack) -> list[Counter]:
        for _ in range(_ATTEMPTS):  # a running thread's frames can end under us
            with suppress(*FAILURES):
                return self._counter_reader.of_thread(python, _unchanged_frames(python.frames(state), stack))
        return []


def _reason(error: Exception) -> str:
    return str(error) if isinstance(error, Unreadable) else TORN


def _blocked_call(python: Interpreter, states: list[int], threads: list[SampledThread]) -> Blocked | None:
    """Return the call of the first thread that is inside torch.distributed."""
    for state, thread in zip(states[:_MAX_THREADS], threads):
        if thread.stack.frames and thread.stack.frames[-1].file.endswith("/distributed_c10d.py"):
            with suppress(*FAILURES):
                return blocked_call(python, _unchanged_frames(python.frames(state), thread.stack), thread.stack)
    return None


def _unchanged_frames(frames: list[PyFrame], stack: Stack) -> list[PyFrame]:
    """Return the outer frames that py-spy saw too: a running thread has moved on since."""
    for depth, (ours, theirs) in enumerate(zip(frames, stack.frames)):
        if (ours.code.file, ours.code.function) != (theirs.file, theirs.function.rpartition(".")[2]):
            return frames[:depth]
    return frames[: len(stack.frames)]
