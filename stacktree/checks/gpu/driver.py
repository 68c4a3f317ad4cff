"""The GPUs and their processes as nvidia-smi sees them, which costs no memory on the device."""

from __future__ import annotations

import shutil
from typing import NamedTuple

import msgspec

from stacktree.agent import proc, subprocesses
from stacktree.agent.sample.gpus import GPUS_QUERY, USERS_QUERY, GpuRow, parse
from stacktree.checks.units import MB


class GpuProcess(msgspec.Struct, frozen=True):
    pid: int
    name: str  # empty if it runs outside our container
    bytes: int | None


class SmiListing(NamedTuple):
    gpus: list[GpuRow]
    processes: dict[str, list[GpuProcess]]  # by the GPU's UUID, the largest first
    hung: bool = False
    error: str = ""

    @property
    def working_gpus(self) -> list[GpuRow]:
        return [row for row in self.gpus if not row.fault]


def ask(seconds: float) -> SmiListing | None:
    """Return what nvidia-smi lists, or None if it is not installed."""
    program = shutil.which("nvidia-smi")
    if program is None:
        return None

    def query(what: str) -> subprocesses.ToolResult:
        return subprocesses.execute([program, what, "--format=csv,noheader,nounits"], seconds)

    answer = query(GPUS_QUERY)
    if gpus := parse(answer.text, answer.code):
        return SmiListing(gpus, _processes(query(USERS_QUERY).text))
    first_line = answer.text.strip().partition("\n")[0]
    return SmiListing([], {}, hung=answer.code is None, error=first_line[:200])


def _processes(table: str) -> dict[str, list[GpuProcess]]:
    by_gpu: dict[str, list[GpuProcess]] = {}
    for line in table.splitlines():
        fields = [field.strip() for field in line.split(",")]
        if len(fields) != 3 or not fields[1].isdecimal():
            continue
        uuid, pid, megabytes = fields
        name = proc.read(f"/proc/{pid}/comm").strip()
        used = int(megabytes) * MB if megabytes.isdecimal() else None
        by_gpu.setdefault(uuid, []).append(GpuProcess(int(pid), name, used))

    for processes in by_gpu.values():
        processes.sort(key=lambda process: process.bytes or 0, reverse=True)
    return by_gpu
