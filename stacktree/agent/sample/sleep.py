"""How long a thread has not run, from the scheduler's own record."""

from __future__ import annotations

import os
import re
import time

from stacktree.agent import proc

_LAST_RAN = re.compile(r"se\.exec_start\s*:\s*([\d.]+)")
_TRUSTED_SECONDS = 60

# By CPU: when we compared its scheduler clock with the monotonic one, and how far behind it was.
_lags: dict[int, tuple[float, float]] = {}


def last_ran(pid: int, tid: int) -> float | None:
    """Return when the thread last ran, on the monotonic clock. Not every kernel tells."""
    stat, stamp = proc.stat(pid, tid), _stamp(f"/proc/{pid}/task/{tid}")
    if stat is None or not stamp:
        return None
    lag = _lag(stat.cpu)
    return None if lag is None else stamp + lag


def _stamp(folder: str) -> float:
    """Return when the thread last ran, on its CPU's scheduler clock, or 0."""
    found = _LAST_RAN.search(proc.read(f"{folder}/sched", 512))
    return float(found[1]) / 1000 if found else 0.0


def _lag(cpu: int) -> float | None:
    """Return how far a CPU's scheduler clock is behind the monotonic one.

    Each CPU has its own, and they drift apart. So this thread visits that CPU to read it.
    """
    if cpu in _lags and time.monotonic() < _lags[cpu][0] + _TRUSTED_SECONDS:
        return _lags[cpu][1]
    allowed = os.sched_getaffinity(0)
    try:
        os.sched_setaffinity(0, {cpu})
    except OSError:
        return None
    try:
        for _ in range(5):
            began = time.monotonic()
            time.thread_time()  # makes the kernel bring our own stamp up to date
            stamp, now = _stamp("/proc/thread-self"), time.monotonic()
            if stamp and now - began < 0.05:  # otherwise we lost the CPU in between
                _lags[cpu] = now, now - stamp
                return now - stamp
        return None
    finally:
        os.sched_setaffinity(0, allowed)
