"""Asking a process that runs our start-up hook (watch/hook/sitecustomize.py) what ptrace cannot tell.

Only a process that has announced the hook is ever signalled or written to.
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
from stacktree.agent.sample.pyspy import Frame, Stack

_MAX_ANSWER = 32 << 20
_THREAD = re.compile(r"^(?:Current thread|Thread) 0x.*$", re.MULTILINE)
_FRAME = re.compile(r'^  File "(.*)", line (\d+|\?\?\?) in (.*)$', re.MULTILINE)
_ESCAPE = re.compile(r"\\(?:x([0-9a-f]{2})|u([0-9a-f]{4})|U(00(?:0[0-9a-f]|10)[0-9a-f]{4}))")


def stacks(pid: int, seconds: float) -> list[Stack]:
    """What faulthandler says, the oldest thread first. Empty if the process has no hook, or does not answer."""
    path = announcement.in_folder(pid) or announcement.among_open_files(pid, "stacks")[0]
    if not path or not _has_signal(pid, "SigCgt") or _has_signal(pid, "SigBlk|ShdPnd"):
        return []
    with suppress(OSError):
        start = proc.read_bytes(path, 1 << 16).find(b"\n") + 1  # the first line is not ours
        os.truncate(path, start)
        os.kill(pid, signal.SIGURG)
        # The signal is blocked for as long as its handler runs.
        if _comes_true(lambda: os.stat(path).st_size > start and not _has_signal(pid, "SigBlk|ShdPnd"), seconds):
            return _parse(proc.read(path, _MAX_ANSWER))
    return []


def flight_recorder(pid: int, seconds: float) -> list[bytes]:
    """The dump of each recorder that the process's torch has."""
    path, bell = announcement.among_open_files(pid, r"recorder-(\d+)")
    if not path or not proc.link(f"/proc/{pid}/fd/{bell}").startswith("pipe:"):
        return []
    with suppress(OSError):
        os.truncate(path, 0)
        with open(os.open(f"/proc/{pid}/fd/{bell}", os.O_WRONLY | os.O_NONBLOCK), "wb") as pipe:
            pipe.write(b"!")
        if _comes_true(lambda: _dumps(path) is not None, seconds):
            return _dumps(path) or []
    return []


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
    """None while the answer lacks its end."""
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
    threads = _THREAD.split(text)[1:]
    return [Stack([_frame(*parts) for parts in reversed(_FRAME.findall(thread))]) for thread in reversed(threads)]


def _frame(file: str, line: str, function: str) -> Frame:
    return Frame(_unescaped(function), _unescaped(file), int(line) if line.isdigit() else 0, {})


def _unescaped(text: str) -> str:
    return _ESCAPE.sub(lambda match: chr(int("".join(filter(None, match.groups())), 16)), text)
