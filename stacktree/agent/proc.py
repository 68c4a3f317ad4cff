"""Reading /proc. A process can vanish or be unreadable at any moment, which here gives an empty answer."""

from __future__ import annotations

import os
import re
import signal
import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import NamedTuple

_TICKS = os.sysconf("SC_CLK_TCK")
_PF_FORKNOEXEC = 0x40
_PF_KTHREAD = 0x200000
_IO_BYTES = re.compile(r"[rw]char: (\d+)")
_STATUS_FIELD = re.compile(r"\n(State|Uid|Tgid|TracerPid|NSpid|CapEff|Seccomp|\w+_ctxt_switches):\s*([^\n]*)")


def read_bytes(path: str, limit: int = -1) -> bytes:
    try:
        with open(path, "rb") as file:
            return file.read(limit)
    except OSError:
        return b""


def read(path: str, limit: int = -1) -> str:
    return read_bytes(path, limit).decode(errors="replace")


def link(path: str) -> str:
    try:
        return os.readlink(path)
    except OSError:
        return ""


def numbered(folder: str) -> list[int]:
    """Return the folder's entries that are numbers: pids, thread ids or descriptors."""
    try:
        return [int(name) for name in os.listdir(folder) if name.isdigit()]
    except OSError:
        return []


def descriptor_paths(pid: int) -> list[str]:
    return [f"/proc/{pid}/fd/{number}" for number in numbered(f"/proc/{pid}/fd")]


def inner_pid(pid: int) -> int:
    """Return the pid that the process has in its own PID namespace."""
    return int(status(pid).get("NSpid", str(pid)).split()[-1])


def owner(pid: int) -> int | None:
    uids = status(pid).get("Uid")
    return int(uids.split()[0]) if uids else None


class Stat(NamedTuple):
    """A process or thread. Reading this never waits for its memory, as its command line and environment can."""

    pid: int
    name: str
    state: str
    parent: int
    flags: int
    cpu_ms: int
    threads: int
    born: int  # in ticks since boot
    resident: int
    exit_status: int
    cpu: int = 0  # the one that it last ran on
    reaped_ms: int = 0  # CPU time of the children that its process has waited for
    reaped_faults: int = 0  # their page faults, which even the shortest child has

    @property
    def forked(self) -> bool:
        """Whether it still runs the program of the process that it was forked from."""
        return bool(self.flags & _PF_FORKNOEXEC)

    @property
    def dead(self) -> bool:
        return self.state in "ZX"

    def start_time(self) -> float:
        return time.time() - time.clock_gettime(time.CLOCK_BOOTTIME) + self.born / _TICKS

    def ending(self) -> str:
        number = self.exit_status & 0x7F
        if not number:
            return f"exited with code {self.exit_status >> 8}"
        names = {known.value: known.name for known in signal.Signals}
        return f"killed by {names.get(number, f'signal {number}')}"


def stat(pid: int, tid: int | None = None) -> Stat | None:
    tid = tid or pid
    head, _, tail = read(f"/proc/{pid}/task/{tid}/stat").rpartition(") ")
    if not tail:
        return None
    field = ["", "", "", *tail.split(), *["0"] * 10]  # numbered as in proc(5)
    return Stat(
        pid=tid,
        name=head.partition("(")[2],
        state=field[3],
        parent=int(field[4]),
        flags=int(field[9]),
        cpu_ms=(int(field[14]) + int(field[15])) * 1000 // _TICKS,
        threads=int(field[20]),
        born=int(field[22]),
        resident=int(field[24]),
        exit_status=int(field[52]),
        cpu=int(field[39]),
        reaped_ms=(int(field[16]) + int(field[17])) * 1000 // _TICKS,
        reaped_faults=int(field[11]),
    )


def cpu_ms(pid: int) -> int | None:
    """Return the CPU time of all its threads.

    It comes from the clock that clock_getcpuclockid(3) names, since /proc/PID/stat could block.
    """
    try:
        return int(time.clock_gettime(~pid << 3 | 2) * 1000)
    except OSError:
        return None


def io_bytes(pid: int, tid: int | None = None) -> int:
    """Return the bytes read and written by a thread, or by a process with its reaped children. recv() is left out."""
    path = f"/proc/{pid}/task/{tid}/io" if tid else f"/proc/{pid}/io"
    return sum(map(int, _IO_BYTES.findall(read(path))))


def status(pid: int, tid: int | None = None) -> dict[str, str]:
    return dict(_STATUS_FIELD.findall(read(f"/proc/{pid}/task/{tid or pid}/status")))


def command_line(pid: int) -> tuple[str, ...]:
    return tuple(filter(None, read(f"/proc/{pid}/cmdline", 8192).split("\0")))


class ProcessTable:
    """The node's processes at one moment."""

    def __init__(self) -> None:
        stats = filter(None, map(stat, numbered("/proc")))
        self.stats = {process.pid: process for process in stats if not process.flags & _PF_KTHREAD}
        self.children: dict[int, list[int]] = defaultdict(list)  # the oldest first
        for process in sorted(self.stats.values(), key=lambda process: (process.born, process.pid)):
            self.children[process.parent].append(process.pid)

    def family(self, roots: Iterable[int], skip: Callable[[int], bool] = lambda pid: False) -> list[int]:
        """Return the roots and their descendants, nearest first, without the branches that begin at a skipped one."""
        candidates = [pid for pid in roots if pid in self.stats]
        found: dict[int, None] = {}
        for pid in candidates:  # the list grows as we go
            if pid not in found and not skip(pid):
                found[pid] = None
                candidates.extend(self.children[pid])
        return list(found)
