"""What a job's processes do that are neither ranks nor their descendants: scripts, compilers, launchers."""

from __future__ import annotations

import time
from collections.abc import Iterable
from typing import NamedTuple

from stacktree.agent import proc
from stacktree.agent.sample import threads


class Spent(NamedTuple):
    """The fields of `model.snapshot.OtherWork`."""

    seconds: float
    cpu_ms: int
    io_bytes: int
    commands: bool
    prompts: bool


class _ProcessTotals(NamedTuple):
    cpu_ms: int = 0
    io_bytes: int = 0
    reaped_faults: int = 0


class OthersMeter:
    def __init__(self) -> None:
        self._totals: dict[tuple[int, int], _ProcessTotals] | None = None
        self._time = time.monotonic()

    def measure(self, processes: Iterable[proc.Stat]) -> Spent:
        """Return what the busiest of them has done since the last call. The first call covers no time."""
        earlier, began = self._totals, self._time
        self._totals = {(process.pid, process.born): _totals(process) for process in processes}
        self._time = time.monotonic()
        prompts = any(threads.is_at_prompt(pid) for pid, _ in self._totals)
        if earlier is None:
            return Spent(0.0, 0, 0, False, prompts)
        cpu_ms = io_bytes = 0
        commands = False
        for key, now in self._totals.items():
            then = earlier.get(key, _ProcessTotals())
            cpu_ms = max(cpu_ms, now.cpu_ms - then.cpu_ms)
            io_bytes = max(io_bytes, now.io_bytes - then.io_bytes)
            if key not in earlier or now.reaped_faults != then.reaped_faults:  # it is new, or a child has ended
                commands = True
        return Spent(round(self._time - began, 3), cpu_ms, io_bytes, commands, prompts)


def _totals(process: proc.Stat) -> _ProcessTotals:
    """Return its sums so far. They include the children that it has reaped, however short their life was."""
    cpu_ms = (proc.cpu_ms(process.pid) or 0) + process.reaped_ms
    return _ProcessTotals(cpu_ms, proc.io_bytes(process.pid), process.reaped_faults)
