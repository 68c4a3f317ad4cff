"""What the kernel knows of a process's threads."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import NamedTuple

from stacktree.agent import proc

_TERMINAL = re.compile(r"/dev/(pts/|tty|console)")
_AT_PROMPT = "n_tty_read"  # the kernel shows only the wait below it, which sockets share
_IN_SELECT = re.compile(r"poll_schedule_timeout|do_select")
_ON_SOCKET = re.compile(r"wait_woken|sk_wait_data|sk_stream_wait|unix_stream")


class Pulse(NamedTuple):
    """A thread's state and context switches. If it is not running, equal pulses prove that it has not run."""

    state: str
    wakeups: int
    preemptions: int
    inner_tid: int  # as its own PID namespace numbers it
    traced: bool


class ThreadActivity(NamedTuple):
    pulse: Pulse
    wchan: str
    cpu_ms: int
    io_bytes: int

    def since(self, earlier: ThreadActivity | None) -> tuple[int, int, int]:
        """Return the CPU time, wake-ups and bytes of I/O since the earlier reading. -1 stands for unknown."""
        if earlier is None:
            return -1, -1, -1
        wakeups = self.pulse.wakeups - earlier.pulse.wakeups
        return max(self.cpu_ms - earlier.cpu_ms, 0), max(wakeups, 0), max(self.io_bytes - earlier.io_bytes, 0)


def pulse(pid: int, tid: int) -> Pulse | None:
    status = proc.status(pid, tid)
    if "State" not in status:
        return None
    return Pulse(
        state=status["State"][0],
        wakeups=int(status.get("voluntary_ctxt_switches", 0)),
        preemptions=int(status.get("nonvoluntary_ctxt_switches", 0)),
        inner_tid=int(status.get("NSpid", str(tid)).split()[-1]),
        traced=status.get("TracerPid", "0") != "0",
    )


def pulses(pid: int) -> dict[int, Pulse]:
    found = {tid: pulse(pid, tid) for tid in proc.numbered(f"/proc/{pid}/task")}
    return {tid: reading for tid, reading in found.items() if reading}


def activity(pid: int, tid: int) -> ThreadActivity | None:
    now, stat = pulse(pid, tid), proc.stat(pid, tid)
    if now is None or stat is None:
        return None
    wchan = "" if now.state == "R" else _wait_channel(pid, tid)
    return ThreadActivity(now, wchan, stat.cpu_ms, proc.io_bytes(pid, tid))


def activities(pid: int, tids: Iterable[int]) -> dict[int, ThreadActivity]:
    found = {tid: activity(pid, tid) for tid in tids}
    return {tid: reading for tid, reading in found.items() if reading}


def is_at_prompt(pid: int) -> bool:
    return _wait_channel(pid, pid) == _AT_PROMPT


def is_on_socket(pid: int, tid: int) -> bool:
    return bool(_ON_SOCKET.search(_wait_channel(pid, tid)))


def _wait_channel(pid: int, tid: int) -> str:
    """Return the kernel function that the thread sleeps in, or ""."""
    wchan = proc.read(f"/proc/{pid}/task/{tid}/wchan").partition(".")[0]  # without the compiler's `.constprop.0`
    if wchan == "wait_woken" and _is_terminal(pid, _first_argument(pid, tid)):
        return _AT_PROMPT
    if _IN_SELECT.match(wchan) and _selects_only_terminal(pid, tid):
        return _AT_PROMPT
    return "" if wchan == "0" else wchan


def _selects_only_terminal(pid: int, tid: int) -> bool:
    """readline waits in a select() on one descriptor, which is stdin."""
    return _is_terminal(pid, 0) and _first_argument(pid, tid) == 1


def _first_argument(pid: int, tid: int) -> int:
    """Return the first argument of the thread's system call, or 0 if we may not know it."""
    words = proc.read(f"/proc/{pid}/task/{tid}/syscall").split()
    return int(words[1], 16) if len(words) > 3 else 0


def _is_terminal(pid: int, descriptor: int) -> bool:
    return bool(_TERMINAL.match(proc.link(f"/proc/{pid}/fd/{descriptor}")))
