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
from stacktree.agent.sample.pyspy import Dump, PySpy, Stack
from stacktree.agent.sample.threads import Activity, Pulse
from stacktree.agent.variety import most_varied

_ATTEMPTS = 4
MAX_THREADS = 256
_IDLE_MS = 20


class Thread(NamedTuple):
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
        """It has not run since the look before."""
        return self.state != "R" and self.usage == (0, 0, 0)


class Look(NamedTuple):
    threads: list[Thread]
    condition: str = "alive"
    problem: str = ""
    native_ms: int = -1  # since the look before, in threads with no Python frames
    background: tuple[int, ...] = ()  # the fields of `model.stacks.Background`
    threads_left_out: int = 0

    @property
    def idle(self) -> bool:
        """Its main thread has used next to no CPU since the look before."""
        return not self.threads or 0 <= self.threads[0].usage[0] <= _IDLE_MS


class Sampler:
    def __init__(self, spy: PySpy, program: Program, keep_first: bool = False) -> None:
        """`keep_first`: no second read of a running process unless the first is damaged. It would skew a profile."""
        self._keep_first = keep_first
        self._spy = spy
        self._pid = program.pid
        self._born = program.stat.born
        self._python = program.python
        self._busy = threading.Lock()
        self._dump = Dump([])
        self._pulses: dict[int, Pulse] = {}  # from just before the dump
        self._baseline: dict[int, Activity] = {}
        self._last_ran: dict[int, float | None] = {}  # of each blocked thread
        self._background = BackgroundMeter(self._pid)
        self._changes = ChangeCounter()

    def look(self, may_signal: bool = True) -> Look:
        if not self._busy.acquire(blocking=False):
            return self.glance()
        try:
            return self._ended() or self._look(may_signal)
        finally:
            self._busy.release()

    def glance(self) -> Look:
        """What can be said of a process that does not let itself be read in time."""
        stat = proc.stat(self._pid)
        state = stat.state if stat else ""
        look = Look([Thread(Stack([]), True, state)], _condition(state, ""), "reading its stack timed out")
        return self._ended() or look

    def _ended(self) -> Look | None:
        stat = proc.stat(self._pid)
        if stat is None or stat.born != self._born:
            return Look([], "gone", "ended while we watched")
        return Look([], "zombie", stat.ending()) if stat.dead else None

    def _look(self, may_signal: bool) -> Look:
        before = threads.pulses(self._pid)
        stale = self._python and not (self._dump.stacks and self._at_rest(self._pulses, before))
        earlier = self._dump
        if stale:
            self._dump, self._pulses = self._spy.dump(self._pid), before
        # Read before any pause, which would show as a state and a wake-up of its own.
        now, looked = self._activities(before), time.monotonic()
        baseline, self._baseline = self._baseline, now
        native_ms, background = self._background.measure(now, before)
        self._note_sleepers(now, baseline)
        if stale and self._doubtful(earlier, before, now):
            self._dump_again(before)
        if stale and may_signal and access.is_denial(self._dump.error):
            self._ask_hook(before)
        look = self._describe(before, now, baseline, looked)
        return self._ended() or look._replace(native_ms=native_ms, background=background)

    def _note_sleepers(self, now: dict[int, Activity], baseline: dict[int, Activity]) -> None:
        """A thread that only we have woken keeps its earlier time."""
        earlier, self._last_ran = self._last_ran, {}
        for tid, activity in now.items():
            if tid in earlier and tid in baseline and activity.pulse == baseline[tid].pulse:
                self._last_ran[tid] = earlier[tid]
            elif activity.pulse.state != "R":
                self._last_ran[tid] = sleep.last_ran(self._pid, tid)

    def _tids(self, pulses: dict[int, Pulse]) -> list[int | None]:
        """Our number for each thread of the dump."""
        outer = {pulse.inner_tid: tid for tid, pulse in pulses.items()}
        tids = [outer.get(stack.inner_tid or 0) for stack in self._dump.stacks]
        return [self._pid, *tids[1:]] if tids and tids[0] is None and self._pid not in tids else tids

    def _activities(self, pulses: dict[int, Pulse]) -> dict[int, Activity]:
        tids = {self._pid, *filter(None, self._tids(pulses))}
        return {tid: found for tid in tids if (found := threads.activity(self._pid, tid))}

    def _at_rest(self, earlier: dict[int, Pulse], later: dict[int, Pulse]) -> bool:
        """No Python thread has run in between."""
        return all(
            tid in later and later[tid].state != "R" and later[tid] == earlier.get(tid) for tid in self._tids(earlier)
        )

    def _doubtful(self, earlier: Dump, before: dict[int, Pulse], now: dict[int, Activity]) -> bool:
        """A read without a pause is exact for a parked process, but can fail or be cut short for a running one."""
        if self._dump.error:
            return not access.is_denial(self._dump.error) and "timed out" not in self._dump.error
        if self._at_rest(before, {tid: each.pulse for tid, each in now.items()}):
            return False
        if self._keep_first:
            return _roots(self._dump) != _roots(earlier)
        return _places(self._dump) != _places(earlier)

    def _dump_again(self, before: dict[int, Pulse]) -> None:
        for _ in range(_ATTEMPTS):
            pause = self._may_pause()
            dump = self._spy.dump(self._pid, pause)
            if pause:
                self._settle(before)
            if dump.stacks or not self._dump.stacks:
                self._dump = dump
            if dump.stacks or "timed out" in dump.error:
                return

    def _ask_hook(self, before: dict[int, Pulse]) -> None:
        runs = self._pid in before and before[self._pid].state in "RS"
        if runs and (stacks := hooked.stacks(self._pid, self._spy.seconds / 2)):
            self._dump = Dump(stacks)
            self._settle(before)

    def _may_pause(self) -> bool:
        """py-spy would wait for a thread in D state for ever, and keep the others paused meanwhile."""
        pulses = threads.pulses(self._pid).values()
        return subprocesses.can_tie() and all(pulse.state in "RS" and not pulse.traced for pulse in pulses)

    def _settle(self, before: dict[int, Pulse]) -> None:
        """Count anew once the threads that we woke are asleep again."""
        sleepers = [tid for tid in self._baseline if tid in before and before[tid].state == "S"]
        for _ in range(10):
            now = {tid: found for tid in self._baseline if (found := threads.activity(self._pid, tid))}
            if all(now[tid].pulse.state == "S" for tid in sleepers if tid in now):
                break
            time.sleep(0.005)
        self._baseline = now

    def _describe(
        self, before: dict[int, Pulse], now: dict[int, Activity], baseline: dict[int, Activity], looked: float
    ) -> Look:
        def thread(stack: Stack, tid: int | None) -> Thread:
            found = now.get(tid or 0)
            if tid is None or found is None:
                return Thread(stack, tid == self._pid)
            usage, last_ran = found.since(baseline.get(tid)), self._last_ran.get(tid)
            slept = None if last_ran is None else max(looked - last_ran, 0)
            return Thread(stack, tid == self._pid, found.pulse.state, found.wchan, usage, slept, tid=tid)

        found = [thread(stack, tid) for stack, tid in zip(self._dump.stacks, self._tids(before))]
        found = [each._replace(changes=count) for each, count in zip(found, self._changes.count(self._dump.stacks))]
        if not any(each.main for each in found):
            found.append(thread(Stack([]), self._pid))
        found.sort(key=lambda each: not each.main)
        # A passing state, such as another sampler's pause, is not the process's condition.
        lasting = self._pid in before and before[self._pid].state == found[0].state
        condition = _condition(found[0].state, found[0].wchan) if lasting else "alive"
        kept = _within_limit(found)
        return Look(kept, condition, self._problem(), threads_left_out=len(found) - len(kept))

    def _problem(self) -> str:
        if not self._python:
            return "not a Python process"
        if access.is_denial(self._dump.error):
            return access.explain(access.circumstances(self._pid))
        reason = self._dump.error.partition("\n")[0].removeprefix("Error: ")
        return f"py-spy: {reason[:200]}" if reason else ""


def _within_limit(found: list[Thread]) -> list[Thread]:
    """Return the main thread, which is the first, and those of the others that differ most in what they do."""
    if len(found) <= MAX_THREADS:
        return found
    main, *others = found
    return [main] + [others[index] for index in most_varied(list(map(_behaviour, others)), MAX_THREADS - 1)]


def _behaviour(thread: Thread) -> Hashable:
    places = tuple(frame[:3] for frame in thread.stack.frames)
    return places, thread.wchan, thread.rested


def _condition(state: str, wchan: str) -> str:
    if wchan == "do_freezer_trap":
        return "stopped"
    return {"T": "stopped", "t": "traced", "D": "uninterruptible"}.get(state, "alive")


def _roots(dump: Dump) -> list[tuple[str, str]]:
    """A stack that was cut short has lost its outer frames."""
    return [frame[:2] for stack in dump.stacks for frame in stack.frames[:1]]


def _places(dump: Dump) -> list[list[tuple[str, str, int]]]:
    return [[frame[:3] for frame in stack.frames] for stack in dump.stacks]
