"""What the collector needs of a way to reach nodes. Deadlines, retries and framing are not its business."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import IO, Any, NamedTuple, Protocol

from stacktree.model.snapshot import Job


class Running(Protocol):
    """As much of `subprocess.Popen` as a launch needs."""

    stdout: IO[bytes] | None
    stderr: IO[bytes] | None

    def terminate(self) -> None: ...
    def kill(self) -> None: ...
    def wait(self, timeout: float | None = None) -> int: ...


class Command(NamedTuple):
    argv: Sequence[str]
    hosts: Sequence[str]  # where it starts an agent
    labelled: bool = False  # each line of output begins with `TASK: `
    env: Mapping[str, str] | None = None
    start: Callable[[bytes], Running] | None = None  # given the agents' stdin, if it is not a process that runs them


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

    def explain(self, complaint: str, host: str) -> str:
        """Why a host gave no answer, from the last words of its command."""
        return complaint
