"""Finding py-spy, and reading one process's Python stacks with it."""

from __future__ import annotations

import json
import os
import re
import shutil
import struct
import sys
import zlib
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from stacktree.agent import limits, proc
from stacktree.agent.memory.raw import Memory

_OLDEST = (0, 4)


class Frame(NamedTuple):
    function: str
    file: str
    line: int
    locals: dict[str, str]  # as py-spy prints them


class Stack(NamedTuple):
    frames: list[Frame]  # outermost first
    name: str = ""
    inner_tid: int | None = None  # as the process's own PID namespace numbers the thread
    holds_gil: bool = False


class Dump(NamedTuple):
    stacks: list[Stack]  # the oldest thread first
    error: str = ""


class PySpy(NamedTuple):
    path: str
    seconds: float

    def dump(self, pid: int, pause: bool = False) -> Dump:
        # Without --full-filenames py-spy looks at source folders, which may be what hangs, while the rank is paused.
        command = [self.path, "dump", "--pid", str(pid), "--json", "--locals", "--full-filenames"]
        output, error = limits.run(command if pause else [*command, "--nonblocking"], self.seconds, harmless=not pause)
        try:
            threads = json.loads(output.decode(errors="replace"))[::-1]
        except ValueError:
            return Dump([], error or "its output is not JSON")
        return Dump([_stack(thread, tid) for thread, tid in zip(threads, _thread_ids(pid, threads))])


def _stack(thread: dict[str, Any], tid: int | None) -> Stack:
    frames = [
        Frame(
            each["name"],
            each["filename"],
            each["line"],
            {var["name"]: var["repr"] or "" for var in each["locals"] or ()},
        )
        for each in reversed(thread["frames"])
    ]
    return Stack(frames, thread["thread_name"] or "", tid, thread["owns_gil"])


def _thread_ids(pid: int, threads: list[dict[str, Any]]) -> list[int | None]:
    """Before Python 3.11 py-spy gives only `pthread_t` addresses. The main thread shows where those keep the id."""
    given = [thread["os_thread_id"] for thread in threads]
    if not all(given):
        inner_pid = int(proc.status(pid).get("NSpid", str(pid)).split()[-1])
        with suppress(OSError, OverflowError, ValueError, struct.error), Memory(pid) as memory:
            offset = 4 * memory.unpack("256i", threads[0]["thread_id"]).index(inner_pid)
            return [memory.unpack("i", thread["thread_id"] + offset)[0] for thread in threads]
    return given


def find(preferred: str, seconds: float) -> str | None:
    """Each search has its own limit, since it may touch the file system that hangs."""
    for search in (lambda: [preferred], lambda: [shutil.which("py-spy") or ""], _beside_running_pythons):
        found = limits.gather(lambda paths: next(filter(_works, paths()), None), [search], seconds / 3)
        if path := found.get(search):
            return path
    return None


def receive() -> str | None:
    """Take py-spy from stdin into memory, so that there is no file to clean up, however we end."""
    with suppress(OSError, zlib.error):
        program = zlib.decompress(sys.stdin.buffer.read())
        handle = limits.memory_file("py-spy")
        with open(handle, "wb", closefd=False) as file:
            file.write(program)
        path = f"/proc/{os.getpid()}/fd/{handle}"
        return path if _works(path) else None
    return None


def _beside_running_pythons() -> Iterator[str]:
    """Only the user's own: we must not run what another user has chosen."""
    programs = (proc.command_line(pid)[:1] for pid in proc.numbered("/proc") if proc.owner(pid) == os.getuid())
    folders = {os.path.dirname(path) for argv in programs for path in argv if re.fullmatch(r"/.*/python[\d.]*", path)}
    return (os.path.join(folder, "py-spy") for folder in sorted(folders))


def _works(path: str) -> bool:
    version = re.match(rb"py-spy (\d+)\.(\d+)", limits.run([path, "--version"], 5)[0]) if path else None
    return version is not None and (int(version[1]), int(version[2])) >= _OLDEST
