"""What the kernel knows of a process's threads."""

from __future__ import annotations

import re
from typing import NamedTuple

from stacktree.agent import proc

_IO_BYTES = re.compile(r"[rw]char: (\d+)")


class Pulse(NamedTuple):
    """Equal pulses of a thread that is not running prove that it has not run in between."""

    state: str
    wakeups: int
    preemptions: int
    inner_tid: int  # as its own PID namespace numbers it
    traced: bool


class Activity(NamedTuple):
    pulse: Pulse
    wchan: str
    cpu_ms: int
    io_bytes: int

    def since(self, earlier: Activity | None) -> tuple[int, int, int]:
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
    return {tid: found for tid in proc.numbered(f"/proc/{pid}/task") if (found := pulse(pid, tid))}


def activity(pid: int, tid: int) -> Activity | None:
    now, stat = pulse(pid, tid), proc.stat(pid, tid)
    if now is None or stat is None:
        return None
    folder = f"/proc/{pid}/task/{tid}"
    wchan = proc.read(f"{folder}/wchan").partition(".")[0]  # without the compiler's `.constprop.0`
    io_bytes = sum(map(int, _IO_BYTES.findall(proc.read(f"{folder}/io"))))
    return Activity(now, "" if wchan == "0" or now.state == "R" else wchan, stat.cpu_ms, io_bytes)
