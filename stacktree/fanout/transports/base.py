"""What the collector needs of a way to reach nodes. Deadlines, retries and framing are not its business."""

from __future__ import annotations

import enum
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import IO, Any, NamedTuple

from stacktree.fanout.wire import Lost, Record
from stacktree.model.snapshot import Job


class Startup(enum.Enum):
    """What a host says before its agent runs."""

    WAITS_FOR_INPUT = enum.auto()
    GOT_NO_INPUT = enum.auto()


Message = tuple[str, Record | Startup]  # with its host


class Launch(ABC):
    """A running command, through which the agents of some hosts answer."""

    hosts: Sequence[str]
    output: IO[bytes]  # readable when `read` would not wait
    errors: IO[bytes] | None = None  # the same for `read_errors`

    @abstractmethod
    def read(self) -> list[Message] | None:
        """Return what has arrived, or None once the launch has ended."""

    @abstractmethod
    def send_signal(self, number: int) -> None: ...

    @abstractmethod
    def wait(self, seconds: float) -> None:
        """Wait at most this long for it to end."""

    def read_errors(self) -> bool:
        """Return False once there can be no more."""
        return False

    def error_line(self) -> str:
        """Return the line of its errors that best tells why it failed."""
        return ""

    def pipes(self) -> list[IO[bytes]]:
        return [self.output, self.errors] if self.errors else [self.output]


class AgentCommand(NamedTuple):
    argv: Sequence[str]
    hosts: Sequence[str]  # where it starts an agent
    labelled: bool = False  # each line of output begins with `TASK: `
    env: Mapping[str, str] | None = None
    start: Callable[[bytes], Launch] | None = None  # used in place of a process; it gets the agents' stdin


class Transport(ABC):
    hosts: Sequence[str]
    wanted_step: str | None = None
    remedy_if_all_silent = ""

    @abstractmethod
    def selection(self) -> dict[str, Any]:
        """Return the fields of the agent's orders that say which processes to sample."""

    @abstractmethod
    def commands(self, hosts: Sequence[str], agent: Sequence[str], seconds: float) -> list[AgentCommand]:
        """Return the commands that run `agent` once on each of `hosts`, for at most `seconds`."""

    @abstractmethod
    def job(self, steps: Sequence[str], alone: bool) -> Job:
        """Return the job that these steps make up. `alone`: no other step has ranks."""

    def hosts_of(self, steps: Sequence[str]) -> Sequence[str]:
        """Return the hosts where these steps may have ranks."""
        return self.hosts

    def closed_hosts(self) -> Mapping[str, Lost]:
        """Return the hosts that are known to take no command, each with the reason."""
        return {}

    def work_around(self, error_line: str, hosts: Sequence[str]) -> bool:
        """Return True if the next command for these hosts will differ in a way that may avoid this error."""
        return False

    def blames_node(self, error_line: str) -> bool:
        """Return whether a command that ended with this, and no answer, shows that its node cannot be reached."""
        return False

    def explain(self, error_line: str, host: str) -> str:
        """Return why a host gave no answer, given the error of its command."""
        return error_line
