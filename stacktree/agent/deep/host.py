"""One rank's host stacks: py-spy's, with C frames merged in, and gdb's for what py-spy cannot see."""

from __future__ import annotations

import json
import time
from typing import Any, NamedTuple

from stacktree.agent import proc, subprocesses
from stacktree.agent.deep import frames, gdb
from stacktree.agent.deep.frames import NativeFrame
from stacktree.agent.deep.mi import DebuggerError
from stacktree.agent.discover.programs import Program
from stacktree.agent.sample import access, threads
from stacktree.agent.sample.pyspy import PySpy

MAX_PAUSE_SECONDS = 10.0  # most of a pause goes into reading libtorch's symbols
_GDB_SECONDS = 60.0

Stacks = dict[int, list[NativeFrame]]  # by thread id; outermost first
ThreadFields = dict[str, object]  # the fields of a `model.stacks.Thread`


class Tools(NamedTuple):
    spy: PySpy
    gdb: str  # empty if not wanted, or not there
    times: list[float]  # at which gdb looks at a rank that is not Python, in seconds from now


class HostStacks:
    def __init__(self, tools: Tools, program: Program) -> None:
        self._tools = tools
        self._program = program
        self._pid = program.pid
        self._names: dict[int, str] = {}
        self.problems: list[str] = []

    def take(self) -> list[list[ThreadFields]]:
        """Return the threads of each sample."""
        return [self._python()] if self._program.python else self._not_python()

    def _python(self) -> list[ThreadFields]:
        states = self._states()
        stacks, failure = self._merged_by_py_spy()
        native = self._unwound([self._copy()])[0] if self._tools.gdb else {}
        if failure:
            stacks = self._python_frames()
            stacks = {tid: stack + frames.below_python(native.get(tid, [])) for tid, stack in stacks.items()}
            if not native:
                self.problems.append(f"No native frames: {failure}.")
        return self._threads(native | stacks, states)

    def _not_python(self) -> list[list[ThreadFields]]:
        if not self._tools.gdb or not self._tools.times:
            return []
        start = time.monotonic()
        states = []
        copies = []
        for due in self._tools.times:
            time.sleep(max(start + due - time.monotonic(), 0))
            states.append(self._states())
            copies.append(self._copy())
        return [self._threads(stacks, state) for stacks, state in zip(self._unwound(copies), states) if stacks]

    def _merged_by_py_spy(self) -> tuple[Stacks, str]:
        """Return the stacks with both Python and C frames, or else why there are none."""
        if obstacle := self._obstacle():
            return {}, obstacle
        command = [self._tools.spy.path, "dump", "--pid", str(self._pid), "--json", "--full-filenames", "--native"]
        output, complaint, _ = subprocesses.run(command, MAX_PAUSE_SECONDS)
        try:
            dumped = json.loads(output.decode(errors="replace"))[::-1]
        except ValueError:
            return {}, "py-spy says: " + complaint.partition("\n")[0].removeprefix("Error: ")[:200].rstrip(".")
        self._names = {thread["os_thread_id"]: thread["thread_name"] or "" for thread in dumped}
        return {thread["os_thread_id"]: list(map(_frame, reversed(thread["frames"]))) for thread in dumped}, ""

    def _obstacle(self) -> str:
        if proc.link(f"/proc/{self._pid}/ns/pid") not in ("", proc.link("/proc/self/ns/pid")):
            return "py-spy cannot unwind a process in a container from outside; add --gdb"
        if not subprocesses.can_tie():
            return "the node's Python has no ctypes, so a pause is not safe"
        return why_not_pause(self._pid)

    def _python_frames(self) -> Stacks:
        outer = {pulse.inner_tid: tid for tid, pulse in threads.pulses(self._pid).items()}
        found = {outer.get(stack.inner_tid or 0, 0): stack for stack in self._tools.spy.dump(self._pid).stacks}
        self._names = {tid: stack.name for tid, stack in found.items()}
        stacks = {}
        for tid, stack in found.items():
            if tid:
                stacks[tid] = [NativeFrame(frame.function, frame.file, frame.line, "python") for frame in stack.frames]
        return stacks

    def _copy(self) -> gdb.ProcessCopy | None:
        try:
            return gdb.copy(self._pid)
        except OSError as error:
            reason = error.strerror
            if isinstance(error, PermissionError):
                reason = why_not_pause(self._pid) or access.explain(access.circumstances(self._pid))
            self.problems.append(f"No stacks for gdb: {reason}.")
            return None

    def _unwound(self, copies: list[gdb.ProcessCopy | None]) -> list[Stacks]:
        taken = list(filter(None, copies))
        try:
            if len(taken) == len(copies):
                return gdb.unwind(self._tools.gdb, self._program, taken, _GDB_SECONDS)
        except (DebuggerError, OSError) as error:
            self.problems.append(f"gdb failed: {str(error)[:200].rstrip('.')}.")
        return [{} for _ in copies]

    def _states(self) -> dict[int, threads.ThreadActivity]:
        """Return the threads' states. Read them before a pause, which would show as a state of its own."""
        tids = proc.numbered(f"/proc/{self._pid}/task")[: gdb.MAX_THREADS]
        return threads.activities(self._pid, tids)

    def _threads(self, stacks: Stacks, states: dict[int, threads.ThreadActivity]) -> list[ThreadFields]:
        def thread(tid: int) -> ThreadFields:
            name = self._names[tid] if tid in self._names else proc.read(f"/proc/{self._pid}/task/{tid}/comm").strip()
            kernel = {"state": states[tid].pulse.state, "wchan": states[tid].wchan} if tid in states else {}
            return {"frames": frames.tidy(stacks[tid]), "name": name, "main": tid == self._pid, **kernel}

        return [thread(tid) for tid in sorted(stacks, key=lambda tid: (tid != self._pid, tid or 0))]


def why_not_pause(pid: int) -> str:
    pulses = threads.pulses(pid).values()
    if any(pulse.traced for pulse in pulses):
        return "another debugger is attached to the rank"
    if any(pulse.state == "D" for pulse in pulses):
        return "a thread is in uninterruptible sleep, so a pause is not safe"
    if any(pulse.state == "T" for pulse in pulses):
        return "the rank is stopped"
    return ""


def _frame(found: dict[str, Any]) -> NativeFrame:
    if found["module"] is None:
        return NativeFrame(found["name"], found["filename"], found["line"], "python")
    return NativeFrame(frames.name(found["name"]), frames.library(found["module"]))
