"""Asking a process that runs our start-up hook (watch/hook/sitecustomize.py) what ptrace cannot tell.

Only a process that has announced the hook is ever signalled or written to. The signal interrupts the main
thread's system call, which Python then repeats.
"""

from __future__ import annotations

import os
import re
import signal
import time
from collections.abc import Callable
from contextlib import suppress

from stacktree.agent import proc
from stacktree.agent.discover import announcement
from stacktree.agent.sample.pyspy import PySpyFrame, Stack

_MAX_ANSWER = 32 << 20
_THREAD = re.compile(r"^(?:Current thread|Thread) 0x.*$", re.MULTILINE)
_FRAME = re.compile(r'^  File "(.*)", line (\d+|\?\?\?) in (.*)$', re.MULTILINE)
_ESCAPE = re.compile(r"\\(?:x([0-9a-f]{2})|u([0-9a-f]{4})|U(00(?:0[0-9a-f]|10)[0-9a-f]{4}))")


def stacks(pid: int, seconds: float) -> list[Stack]:
    """Return what faulthandler says, the oldest thread first. Empty if the process has no hook, or does not answer."""
    path = announcement.in_folder(pid) or announcement.among_open_files(pid, "stacks")[0]
    if not path or not _is_ready_for_signal(pid):
        return []
    with suppress(OSError):
        start = proc.read_bytes(path, 1 << 16).find(b"\n") + 1  # the first line is not ours
        os.truncate(path, start)
        os.kill(pid, signal.SIGURG)
        if _comes_true(lambda: os.stat(path).st_size > start and not _signal_is_busy(pid), seconds):
            return _parse(proc.read(path, _MAX_ANSWER))
    return []


def flight_recorder(pid: int, seconds: float) -> list[bytes]:
    """Return the dump of each recorder that the process's torch has. A byte in the hook's pipe asks for them."""
    path, descriptor = announcement.among_open_files(pid, r"recorder-(\d+)")
    pipe_path = f"/proc/{pid}/fd/{descriptor}"
    if not path or not proc.link(pipe_path).startswith("pipe:"):
        return []
    with suppress(OSError):
        os.truncate(path, 0)
        with open(os.open(pipe_path, os.O_WRONLY | os.O_NONBLOCK), "wb") as pipe:
            pipe.write(b"!")
        if _comes_true(lambda: _dumps(path) is not None, seconds):
            return _dumps(path) or []
    return []


def _is_ready_for_signal(pid: int) -> bool:
    return _has_signal(pid, "SigCgt") and not _signal_is_busy(pid)


def _signal_is_busy(pid: int) -> bool:
    """Return whether the signal is pending or blocked, as it is for as long as its handler runs."""
    return _has_signal(pid, "SigBlk|ShdPnd")


def _has_signal(pid: int, fields: str) -> bool:
    masks = re.findall(rf"^(?:{fields}):\s*(\w+)", proc.read(f"/proc/{pid}/status"), re.MULTILINE)
    return any(int(mask, 16) >> (signal.SIGURG - 1) & 1 for mask in masks)


def _comes_true(condition: Callable[[], bool], seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.01)
    return True


def _dumps(path: str) -> list[bytes] | None:
    """Return the dumps in the hook's answer, or None while it lacks its end."""
    data = proc.read_bytes(path, _MAX_ANSWER)
    found: list[bytes] = []
    while len(data) >= 8:
        size = int.from_bytes(data[:8], "big")
        if not size:
            return found
        found.append(data[8 : 8 + size])
        data = data[8 + size :]
    return None


def _parse(text: str) -> list[Stack]:
    found = []
    for thread in reversed(_THREAD.split(text)[1:]):
        frames = [_frame(*parts) for parts in reversed(_FRAME.findall(thread))]
        found.append(Stack(frames))
    return found


def _frame(file: str, line: str, function: str) -> PySpyFrame:
    return PySpyFrame(_unescaped(function), _unescaped(file), int(line) if line.isdigit() else 0, {})


def _unescaped(text: str) -> str:
    return _ESCAPE.sub(lambda match: chr(int("".join(filter(None, match.groups())), 16)), text)
