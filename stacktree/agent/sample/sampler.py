"""Looking at one process, again and again, as gently as gives a true answer."""

from __future__ import annotations

import threading
import time
from collections.abc import Hashable
from typing import NamedTuple

from stacktree.agent import proc, subprocesses
from stacktree.agent.discover.programs import Program
from stacktree.agent.sample import access, hooked, sleep, threads
from stacktree.agent.sample.background import BackgroundMeter
from stacktree.agent.sample.changes import ChangeCounter
from stacktree.agent.sample.pyspy import PySpy, Stack, StackDump
from stacktree.agent.sample.threads import Pulse, ThreadActivity
from stacktree.agent.variety import most_varied

_ATTEMPTS = 4
MAX_THREADS = 256
_IDLE_MS = 20
NOT_PYTHON = "not a Python process"  # model/depth.py knows such a process by this `problem`


class SampledThread(NamedTuple):
    stack: Stack
    main: bool
    state: str = ""
    wchan: str = ""
    usage: tuple[int, int, int] = (-1, -1, -1)
    slept: float | None = None  # seconds since it last ran
    counters: tuple[tuple[int, str, int], ...] = ()  # frame index, path and value, from globals and attributes
    changes: int | None = None  # of its floats and strings
    tid: int = 0

    @property
    def rested(self) -> bool:
        """Whether it has not run since the look before."""
        return self.state != "R" and self.usage == (0, 0, 0)


class ProcessSample(NamedTuple):
    """One reading of one process."""

    threads: list[SampledThread]
    condition: str = "alive"
    problem: str = ""
    native_ms: int = -1  # since the look before, in threads with no Python frames
    background: tuple[int, ...] = ()  # the fields of `model.stacks.Background`
    threads_left_out: int = 0

    @property
    def idle(self) -> bool:
        """Whether its main thread is known to have used next to no CPU since the look before."""
        if not self.threads:
            return True
        cpu_ms = self.threads[0].usage[0]
        return 0 <= cpu_ms <= _IDLE_MS


class Sampler:
    def __init__(self, spy: PySpy, program: Program, keep_first: bool = False) -> None:
        """`keep_first`: no second read of a running process unless the first is damaged. It would skew a profile."""
        self._keep_first = keep_first
        self._spy = spy
        self._pid = program.pid
        self._born = program.stat.born
        self._python = program.python
        self._busy = threading.Lock()
        self._dump = StackDump([])
        self._pulses: dict[int, Pulse] = {}  # from just before the dump
        self._baseline: dict[int, ThreadActivity] = {}
        self._last_ran: dict[int, float | None] = {}  # of each blocked thread
        self._background = BackgroundMeter(self._pid)
        self._changes = ChangeCounter()

    def look(self, may_signal: bool = True) -> ProcessSample:
        if not self._busy.acquire(blocking=False):
            return self.timed_out()
        try:
            return self._ended() or self._look(may_signal)
        finally:
            self._busy.release()

    def timed_out(self) -> ProcessSample:
        """Return what can be said of a process that does not let itself be read in time."""
        stat = proc.stat(self._pid)
        state = stat.state if stat else ""
        look = ProcessSample(
            [SampledThread(Stack([]), True, state)], _condition(state, ""), "reading its stack timed out"
        )
        return self._ended() or look

    def _ended(self) -> ProcessSample | None:
        stat = proc.stat(self._pid)
        if stat is None or stat.born != self._born:
            return ProcessSample([], "gone", "ended while we watched")
        return ProcessSample([], "zombie", stat.ending()) if stat.dead else None

    def _look(self, may_signal: bool) -> ProcessSample:
        before = threads.pulses(self._pid)
        earlier = self._dump
        still_true = earlier.stacks and self._at_rest(self._pulses, before)
        needs_dump = self._python and not still_true
        if needs_dump:
            self._dump = self._spy.dump(self._pid)
            self._pulses = before
        # Read before any pause, which would show as a state and a wake-up of its own.
        now = threads.activities(self._pid, {self._pid, *filter(None, self._tids(before))})
        looked = time.monotonic()
        baseline, self._baseline = self._baseline, now
        native_ms, background = self._background.measure(now, before)
        self._note_sleepers(now, baseline)
        if needs_dump:
            if self._is_doubtful(earlier, before, now):
                self._dump_again(before)
            if may_signal and access.is_denial(self._dump.error):
                self._ask_hook(before)
        look = self._describe(before, now, baseline, looked)
        return self._ended() or look._replace(native_ms=native_ms, background=background)

    def _note_sleepers(self, now: dict[int, ThreadActivity], baseline: dict[int, ThreadActivity]) -> None:
        """Note when each blocked thread last ran. One that only we have woken keeps its earlier time."""
        earlier, self._last_ran = self._last_ran, {}
        for tid, activity in now.items():
            unchanged = tid in baseline and activity.pulse == baseline[tid].pulse
            if unchanged and tid in earlier:
                self._last_ran[tid] = earlier[tid]
            elif activity.pulse.state != "R":
                self._last_ran[tid] = sleep.last_ran(self._pid, tid)

    def _tids(self, pulses: dict[int, Pulse]) -> list[int | None]:
        """Return the id of each thread of the dump, as our PID namespace numbers it."""
        outer = {pulse.inner_tid: tid for tid, pulse in pulses.items()}
        tids = [outer.get(stack.inner_tid or 0) for stack in self._dump.stacks]
        if tids[:1] == [None] and self._pid not in tids:
            tids[0] = self._pid  # the oldest thread is the main one
        return tids

    def _at_rest(self, earlier: dict[int, Pulse], later: dict[int, Pulse]) -> bool:
        """Return whether no Python thread has run in between."""
        for tid in self._tids(earlier):
            if tid not in later:
                return False
            if later[tid].state == "R" or later[tid] != earlier.get(tid):
                return False
        return True

    def _is_doubtful(self, earlier: StackDump, before: dict[int, Pulse], now: dict[int, ThreadActivity]) -> bool:
        """Return whether the dump should be taken again.

        A read without a pause is exact for a parked process, but can fail or be cut short for a running one.
        """
        if self._dump.error:
            return not access.is_denial(self._dump.error) and not self._dump.timed_out
        if self._at_rest(before, {tid: activity.pulse for tid, activity in now.items()}):
            return False
        if self._keep_first:
            return _roots(self._dump) != _roots(earlier)
        return list(map(_places, self._dump.stacks)) != list(map(_places, earlier.stacks))

    def _dump_again(self, before: dict[int, Pulse]) -> None:
        """Dump with a pause, if allowed. That makes `epoll_wait`, `sigtimedwait` and a timed `recv` return EINTR."""
        for _ in range(_ATTEMPTS):
            pause = self._may_pause()
            dump = self._spy.dump(self._pid, pause)
            if pause:
                self._settle(before)
            if dump.stacks or not self._dump.stacks:
                self._dump = dump
            if dump.stacks or dump.timed_out:
                return

    def _ask_hook(self, before: dict[int, Pulse]) -> None:
        if self._pid not in before or before[self._pid].state not in "RS":
            return
        if stacks := hooked.stacks(self._pid, self._spy.seconds / 2):
            self._dump = StackDump(stacks)
            self._settle(before)

    def _may_pause(self) -> bool:
        """py-spy would wait for a thread in D state for ever, and keep the others paused meanwhile."""
        pulses = threads.pulses(self._pid).values()
        can_be_stopped = all(pulse.state in "RS" and not pulse.traced for pulse in pulses)
        return subprocesses.can_tie() and can_be_stopped

    def _settle(self, before: dict[int, Pulse]) -> None:
        """Take a new baseline once the threads that we woke are asleep again."""
        sleepers = {tid for tid, pulse in before.items() if pulse.state == "S"}
        for _ in range(10):
            now = threads.activities(self._pid, self._baseline)
            if all(now[tid].pulse.state == "S" for tid in sleepers & now.keys()):
                break
            time.sleep(0.005)
        self._baseline = now

    def _describe(
        self,
        before: dict[int, Pulse],
        now: dict[int, ThreadActivity],
        baseline: dict[int, ThreadActivity],
        looked: float,
    ) -> ProcessSample:
        def describe(stack: Stack, tid: int | None, changes: int | None = None) -> SampledThread:
            main = tid == self._pid
            if tid not in now:
                return SampledThread(stack, main, changes=changes)
            activity = now[tid]
            usage = activity.since(baseline.get(tid))
            last_ran = self._last_ran.get(tid)
            slept = None if last_ran is None else max(looked - last_ran, 0)
            return SampledThread(
                stack, main, activity.pulse.state, activity.wchan, usage, slept, changes=changes, tid=tid
            )

        stacks = self._dump.stacks
        tids = self._tids(before)
        found = list(map(describe, stacks, tids, self._changes.count(stacks)))
        if self._pid not in tids:
            found.append(describe(Stack([]), self._pid))
        found.sort(key=lambda thread: not thread.main)
        main = found[0]
        # A passing state, such as another sampler's pause, is not the process's condition.
        lasting = self._pid in before and before[self._pid].state == main.state
        condition = _condition(main.state, main.wchan) if lasting else "alive"
        kept = _within_limit(found)
        return ProcessSample(kept, condition, self._problem(), threads_left_out=len(found) - len(kept))

    def _problem(self) -> str:
        if not self._python:
            return NOT_PYTHON
        if access.is_denial(self._dump.error):
            return access.explain(access.circumstances(self._pid))
        reason = self._dump.error.partition("\n")[0].removeprefix("Error: ")
        return f"py-spy: {reason[:200]}" if reason else ""


def _within_limit(found: list[SampledThread]) -> list[SampledThread]:
    """Return the main thread, which is the first, and those of the others that differ most in what they do."""
    if len(found) <= MAX_THREADS:
        return found
    main, *others = found
    kept = most_varied(list(map(_behaviour, others)), MAX_THREADS - 1)
    return [main] + [others[index] for index in kept]


def _behaviour(thread: SampledThread) -> Hashable:
    return _places(thread.stack), thread.wchan, thread.rested


def _condition(state: str, wchan: str) -> str:
    if wchan == "do_freezer_trap":
        return "stopped"
    return {"T": "stopped", "t": "traced", "D": "uninterruptible"}.get(state, "alive")


def _roots(dump: StackDump) -> list[tuple[str, str]]:
    """Return the function and file of each outermost frame. A stack that was cut short has lost that frame."""
    return [stack.frames[0][:2] for stack in dump.stacks if stack.frames]


def _places(stack: Stack) -> tuple[tuple[str, str, int], ...]:
    """Return the function, file and line of each frame."""
    return tuple(frame[:3] for frame in stack.frames)
