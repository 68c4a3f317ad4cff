"""What `nvidia-smi` said of one node's GPUs during the window."""

from __future__ import annotations

import msgspec


class Gpu(msgspec.Struct, frozen=True, array_like=True, gc=False):
    index: int | None  # as nvidia-smi numbers those that the job may see; None if it no longer says
    bus: str = ""  # the PCI address
    name: str = ""
    utilization: tuple[int, ...] = ()  # percent, oldest first; empty where the driver has none, as under MIG
    memory_used: int | None = None  # MiB, in the last reading
    memory_total: int | None = None
    pids: tuple[int, ...] = ()  # the ranks that keep most of their GPU memory here
    fault: str = ""  # the driver's words, if it has lost this GPU

    @property
    def label(self) -> str:
        """`GPU 3`"""
        return f"GPU {self.bus if self.index is None else self.index}".strip()


class GpuState(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    gpus: tuple[Gpu, ...] = ()
    seconds: float = 0.0  # the longest that nvidia-smi took, or was waited for
    hung: bool = False  # it gave no answer in that time
    problem: str = ""  # why there are no readings

    def gpu_of(self, pid: int | None) -> Gpu | None:
        return next((gpu for gpu in self.gpus if pid in gpu.pids), None)
