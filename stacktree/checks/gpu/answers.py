"""What the probes answer. Plain data, without torch."""

from __future__ import annotations

import msgspec

from stacktree.checks.gpu.driver import GpuProcess


class Inventory(msgspec.Struct, frozen=True):
    torch: str
    cuda: str | None  # None in a build for CPUs
    count: int
    error: str = ""


class Device(msgspec.Struct):
    index: int  # torch's
    name: str = ""
    uuid: str = ""
    used_bytes: int | None = None
    total_bytes: int | None = None
    processes: list[GpuProcess] = []
    problem: str | None = None  # its kind
    message: str = ""
