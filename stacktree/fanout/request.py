"""What to look at, and how."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Target:
    """With no field set, the user's only running Slurm job."""

    job: str | None = None
    pids: tuple[int, ...] = ()


@dataclass(frozen=True)
class Request:
    samples: int = 3
    interval: float = 1.0
    timeout: float = 15.0  # on top of the window
    source: bool = True
    string_locals: bool = False
    gpus: bool = True  # ask nvidia-smi, where there is one

    @property
    def window(self) -> float:
        return (self.samples - 1) * self.interval
