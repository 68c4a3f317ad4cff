"""A rank's running kernels and a device backtrace.

cuda-gdb must attach, and runs driver code inside the rank to do so: interrupted, it can kill the rank. So each attach
is made by a process of its own, which ignores signals, outlives the agent, and always goes on to the detach.
"""

from __future__ import annotations

import json
import os
import signal
import time
from contextlib import suppress
from typing import Any, NoReturn

from stacktree.agent import proc, subprocesses
from stacktree.agent.deep import frames
from stacktree.agent.deep.frames import NativeFrame
from stacktree.agent.deep.host import why_not_pause
from stacktree.agent.deep.mi import Debugger, DebuggerError
from stacktree.agent.discover.programs import Program

MIN_SECONDS = 45.0
DETACH_SECONDS = 10.0
MAX_KERNELS = 32
_BLOCKED_SIGNALS = {signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT, signal.SIGTSTP, signal.SIGPIPE}

Device = dict[str, Any]  # `kernels` and `device` of model/depth.py, or `problem`


def look(path: str, programs: list[Program], seconds: float) -> dict[int, Device]:
    """Return each rank's kernels, by pid. All are read at once, since a rank's are compared with its peers'."""
    found = {}
    guards = {}
    for program in programs:
        if reason := _obstacle(program):
            found[program.pid] = _failure(reason)
        else:
            guards[program.pid] = _start_guard(path, program, seconds)
    deadline = time.monotonic() + seconds + DETACH_SECONDS + 5
    for pid, (guard, answer) in guards.items():
        while not os.waitpid(guard, os.WNOHANG)[0] and time.monotonic() < deadline:
            time.sleep(0.01)
        text = os.pread(answer, 1 << 20, 0)
        os.close(answer)
        found[pid] = json.loads(text) if text else _failure("it was killed; check that the rank is not left stopped")
    return found


def _obstacle(program: Program) -> str:
    return "the rank has loaded no GPU driver" if program.gpu_runtime is False else why_not_pause(program.pid)


def _failure(reason: str) -> Device:
    return {"problem": f"No kernels from cuda-gdb: {reason[:200].rstrip('.')}."}


def _start_guard(path: str, program: Program, seconds: float) -> tuple[int, int]:
    """Start the process that attaches and detaches. Return its pid, and the file that gets its answer."""
    answer = subprocesses.memory_file("answer")
    if guard := os.fork():
        return guard, answer
    _guard(path, program, seconds, answer)


def _guard(path: str, program: Program, seconds: float, answer: int) -> NoReturn:
    try:
        # cuda-gdb inherits the mask. It would replace a mere SIG_IGN with handlers of its own.
        signal.pthread_sigmask(signal.SIG_BLOCK, _BLOCKED_SIGNALS)
        os.setsid()
        for descriptor in (0, 1, 2):  # the launcher waits for the agent's output to end
            os.dup2(os.open(os.devnull, os.O_RDWR), descriptor)
        os.write(answer, json.dumps(_attach_and_detach(path, program, seconds)).encode())
    finally:
        os._exit(0)


def _attach_and_detach(path: str, program: Program, seconds: float) -> Device:
    try:
        # The driver and the debugger meet in this folder.
        debugger = Debugger(path, seconds, {"TMPDIR": program.env.get("TMPDIR", "/tmp")})
    except OSError as error:
        return _failure(f"cannot run it ({error.strerror})")
    try:
        _attach(debugger, program.pid)
        return _inspect(debugger)
    except DebuggerError as error:
        return _failure(str(error))
    finally:
        _detach(debugger, program.pid)


def _attach(debugger: Debugger, pid: int) -> None:
    """A failed attach answers every later question with an empty table, so the attach itself must be proved."""
    token = debugger.send(f"-target-attach {pid}")
    debugger.wait_for(lambda record: record.kind == "*stopped" or (record.token, record.kind) == (token, "^error"))
    started = (event.fields.get("pid") for event in debugger.events if event.kind == "=thread-group-started")
    if str(pid) not in started or proc.status(pid).get("TracerPid", "0") == "0":
        raise DebuggerError("it did not attach")


def _inspect(debugger: Debugger) -> Device:
    devices = _table(debugger, "devices")
    # The driver's part of the attach can fail after the first stop. It is over by the first answer.
    for event in debugger.events:
        if event.kind == "^error":
            raise DebuggerError(event.complaint)
    if not devices:
        raise DebuggerError("it attached to the process, but reached no GPU")
    running = [row for row in _table(debugger, "kernels") if not row.get("status", "").startswith("Terminated")]
    # One that waits for a peer says most, then one that is on the device right now.
    running.sort(key=lambda row: ("nccl" not in row.get("invocation", ""), row.get("status") != "Active"))
    kernels = [frames.name(row.get("invocation", "")) for row in running[:MAX_KERNELS]]
    device = []
    if running:
        device = _backtrace(debugger, running[0]) or [NativeFrame(kernels[0], kind="device")]
    return {"kernels": kernels, "device": device}


def _table(debugger: Debugger, what: str) -> list[dict[str, str]]:
    answer = debugger.ask(f"-cuda-info-{what}")
    rows: list[dict[str, str]] | None = answer.get(f"InfoCuda{what.title()}Table", {}).get("body")
    if rows is None:
        raise DebuggerError(f"its list of {what} has an unknown layout")
    return rows


def _backtrace(debugger: Debugger, kernel: dict[str, str]) -> list[NativeFrame]:
    """Return a kernel's frames. Without the focus on the kernel, they would be a host thread's."""
    try:
        debugger.ask(f"-cuda-focus-switch kernel {int(kernel.get('kernel', ''))}")
        found = debugger.frames()
    except (DebuggerError, ValueError):
        return []
    return [
        NativeFrame(frames.name(frame.get("func", "")), frame.get("file", ""), int(frame.get("line", 0)), "device")
        for frame in found
    ]


def _detach(debugger: Debugger, pid: int) -> None:
    debugger.deadline = time.monotonic() + DETACH_SECONDS
    try:
        debugger.ask("-target-detach")
        detached = True
    except DebuggerError:
        detached = False
    with suppress(DebuggerError):
        debugger.deadline = time.monotonic() + (2 if detached else 0)
        debugger.send("-gdb-exit")
        debugger.wait_for(lambda record: False)  # it removes its temporary files as it ends
    debugger.close()
    if not detached:
        # A debugger that dies leaves its SIGSTOP behind, perhaps still pending. The rank was not stopped before.
        with suppress(OSError):
            os.kill(pid, signal.SIGCONT)
