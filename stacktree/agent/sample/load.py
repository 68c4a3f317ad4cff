"""How busy the whole node is."""

from __future__ import annotations

import re

from stacktree.agent import proc


class LoadWatch:
    def __init__(self) -> None:
        self._start = _ticks()

    def finish(self) -> dict[str, object]:
        """Return the fields of `model.snapshot.HostLoad`."""
        idle, total = (now - then for now, then in zip(_ticks(), self._start))
        memory = {name: int(size) >> 10 for name, size in re.findall(r"(Mem\w+): +(\d+)", proc.read("/proc/meminfo"))}
        return {
            "cpu_percent": round(100 * (total - idle) / total) if total > 0 else 0,
            "memory_used": memory.get("MemTotal", 0) - memory.get("MemAvailable", 0),
            "memory_total": memory.get("MemTotal", 0),
        }


def _ticks() -> tuple[int, int]:
    """Return the CPUs' idle time, which includes waiting for a disk, and their total time."""
    counts = [int(word) for word in proc.read("/proc/stat", 512).partition("\n")[0].split()[1:9]]
    return sum(counts[3:5]), sum(counts)
