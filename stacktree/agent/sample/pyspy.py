"""Finding py-spy, and reading one process's Python stacks with it."""

from __future__ import annotations

import json
import os
import re
import shutil
import struct
import sys
import zlib
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any, NamedTuple

from stacktree.agent import parallel, proc, subprocesses
from stacktree.agent.memory.raw import Memory

_WANTED = (0, 4, 4)  # older ones cannot read every Python from 3.14 on
_OLDEST = (0, 4, 0)  # will do where ours cannot be sent
_SECOND_SEARCH_SECONDS = 5


class PySpyFrame(NamedTuple):
    function: str
    file: str
    line: int
    locals: dict[str, str]  # as py-spy prints them


class Stack(NamedTuple):
    frames: list[PySpyFrame]  # outermost first
    name: str = ""
    inner_tid: int | None = None  # as the process's own PID namespace numbers the thread
    holds_gil: bool = False


class StackDump(NamedTuple):
    stacks: list[Stack]  # the oldest thread first
    error: str = ""
    timed_out: bool = False


class PySpy(NamedTuple):
    path: str
    seconds: float

    def dump(self, pid: int, pause: bool = False) -> StackDump:
        # Without --full-filenames py-spy looks at source folders, which may be what hangs, while the rank is paused.
        command = [self.path, "dump", "--pid", str(pid), "--json", "--locals", "--full-filenames"]
        if not pause:
            command.append("--nonblocking")
        output, error, code = subprocesses.run(command, self.seconds, harmless=not pause)
        try:
            threads = json.loads(output.decode(errors="replace"))[::-1]
        except ValueError:
            return StackDump([], error or "its output is not JSON", timed_out=code is None)
        return StackDump([_stack(thread, tid) for thread, tid in zip(threads, _thread_ids(pid, threads))])


def _stack(thread: dict[str, Any], tid: int | None) -> Stack:
    frames = [_frame(frame) for frame in reversed(thread["frames"])]
    return Stack(frames, thread["thread_name"] or "", tid, thread["owns_gil"])


def _frame(frame: dict[str, Any]) -> PySpyFrame:
    listed = frame["locals"] or ()
    variables = {variable["name"]: variable["repr"] or "" for variable in listed}
    return PySpyFrame(frame["name"], frame["filename"], frame["line"], variables)


def _thread_ids(pid: int, threads: list[dict[str, Any]]) -> list[int | None]:
    """Return each thread's id.

    Before Python 3.11 py-spy gives only `pthread_t` addresses. The main thread shows where those keep the id.
    """
    given = [thread["os_thread_id"] for thread in threads]
    if not all(given):
        inner_pid = proc.inner_pid(pid)
        with suppress(OSError, OverflowError, ValueError, struct.error), Memory(pid) as memory:
            offset = 4 * memory.unpack("256i", threads[0]["thread_id"]).index(inner_pid)
            return [memory.unpack("i", thread["thread_id"] + offset)[0] for thread in threads]
    return given


def find(preferred: str, seconds: float, oldest: tuple[int, ...] = _WANTED) -> str | None:
    """Return the path of a py-spy on this node. Each search has its own limit: it may touch storage that hangs."""

    def first_usable(search: Callable[[], Iterable[str]]) -> str | None:
        for path in search():
            if _version(path) >= oldest:
                return path
        return None

    for search in (lambda: [preferred], lambda: [shutil.which("py-spy") or ""], _beside_running_pythons):
        if path := parallel.gather(first_usable, [search], seconds / 3).get(search):
            return path
    return None


def receive() -> str | None:
    """Return the path of the py-spy on stdin, or else of an older one on this node.

    It is kept in memory, so that there is no file to clean up, however we end.
    """
    with suppress(OSError, zlib.error):
        program = zlib.decompress(b"" if os.isatty(0) else sys.stdin.buffer.read())
        handle = subprocesses.memory_file("py-spy")
        with open(handle, "wb", closefd=False) as file:
            file.write(program)
        path = f"/proc/{os.getpid()}/fd/{handle}"
        if _version(path):
            return path
    return find("", _SECOND_SEARCH_SECONDS, _OLDEST)


def _beside_running_pythons() -> list[str]:
    """Return where py-spy may be, beside the user's own Pythons. We must not run what another user has chosen."""
    folders = set()
    for pid in proc.numbered("/proc"):
        argv = proc.command_line(pid) if proc.owner(pid) == os.getuid() else ()
        if argv and re.fullmatch(r"/.*/python[\d.]*", argv[0]):
            folders.add(os.path.dirname(argv[0]))
    return [os.path.join(folder, "py-spy") for folder in sorted(folders)]


def _version(path: str) -> tuple[int, ...]:
    """Return the version of the py-spy at this path, or () if none runs there."""
    if not path:
        return ()
    output = subprocesses.run([path, "--version"], 5, harmless=True).output
    version = re.match(rb"py-spy (\d+)\.(\d+)\.(\d+)", output)
    return tuple(map(int, version.groups())) if version else ()
