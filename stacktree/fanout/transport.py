"""What the collector needs of a way to reach nodes. Deadlines, retries and framing are not its business."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from stacktree.model.snapshot import Job


class Command(NamedTuple):
    argv: Sequence[str]
    hosts: Sequence[str]  # where it starts an agent
    labelled: bool = False  # each line of output begins with `TASK: `
    env: Mapping[str, str] | None = None


class Transport(ABC):
    hosts: Sequence[str]
    wanted_step: str | None = None

    @abstractmethod
    def selection(self) -> dict[str, Any]:
        """The fields of the agent's orders that say which processes to sample."""

    @abstractmethod
    def commands(self, hosts: Sequence[str], agent: Sequence[str], seconds: float) -> list[Command]:
        """How to run `agent` once on each of `hosts`, for at most `seconds`."""

    @abstractmethod
    def job(self, steps: Sequence[str], alone: bool) -> Job:
        """The job that these steps make up. `alone`: no other step has ranks."""

    def hosts_of(self, steps: Sequence[str]) -> Sequence[str]:
        """Where these steps may have ranks."""
        return self.hosts

    def blames_node(self, complaint: str) -> bool:
        """Whether a command that ended with this, and no answer, shows that its node cannot be reached."""
        return False
