"""What a process does outside its Python threads: in native threads, and in children that have ended."""

from __future__ import annotations

from typing import NamedTuple

from stacktree.agent import proc
from stacktree.agent.sample import threads
from stacktree.agent.sample.threads import Pulse, ThreadActivity


class _Totals(NamedTuple):
    cpu_ms: int
    io_bytes: int
    stat: proc.Stat
    python: dict[int, ThreadActivity]
    pulses: dict[int, Pulse]


class BackgroundMeter:
    """Subtracts the Python threads' share from the process's sums, since reading every thread's would be slow."""

    def __init__(self, pid: int) -> None:
        self._pid = pid
        self._last: _Totals | None = None

    def measure(self, python: dict[int, ThreadActivity], pulses: dict[int, Pulse]) -> tuple[int, tuple[int, ...]]:
        """Return `native_ms` and `background` of a `model.stacks.Sample`, since the last call."""
        total_ms, stat = proc.cpu_ms(self._pid), proc.stat(self._pid)
        if total_ms is None or stat is None:
            return -1, ()
        then = self._last
        now = self._last = _Totals(total_ms, proc.io_bytes(self._pid), stat, python, pulses)
        if then is None:
            return -1, ()
        cpu_ms = now.cpu_ms - then.cpu_ms
        io_bytes = now.io_bytes - then.io_bytes
        for tid, activity in python.items():
            earlier = then.python.get(tid, activity._replace(cpu_ms=0, io_bytes=0))
            cpu_ms -= activity.cpu_ms - earlier.cpu_ms
            io_bytes -= activity.io_bytes - earlier.io_bytes
        background = max(io_bytes, 0), self._socket_wakeups(then, now), _reaped_ms(then.stat, now.stat)
        return max(cpu_ms, 0), (background if any(background) else ())

    def _socket_wakeups(self, then: _Totals, now: _Totals) -> int:
        total = 0
        for tid in now.pulses.keys() - now.python.keys():
            wakeups = now.pulses[tid].wakeups - then.pulses.get(tid, now.pulses[tid]).wakeups
            if wakeups > 0 and threads.is_on_socket(self._pid, tid):
                total += wakeups
        return total


def _reaped_ms(then: proc.Stat, now: proc.Stat) -> int:
    if now.reaped_faults == then.reaped_faults:
        return 0
    return max(now.reaped_ms - then.reaped_ms, 1)
