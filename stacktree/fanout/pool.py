"""Starts commands a few at a time, and watches their output."""

from __future__ import annotations

import resource
import selectors
import time
from collections import Counter, deque
from collections.abc import Iterator
from contextlib import suppress

from stacktree.fanout.process import ProcessLaunch, stop
from stacktree.fanout.transports.base import AgentCommand, Launch, Message

MAX_CONNECTING = 32  # a jump host refuses many more
MAX_RUNNING = 2048
_CONNECT_SECONDS = 2.0  # after which a silent host no longer keeps another waiting
_SPARE_FILES = 128


class Pool:
    def __init__(self) -> None:
        self._selector = selectors.DefaultSelector()
        self._queue: deque[tuple[AgentCommand, bytes, float]] = deque()
        self._connecting: dict[Launch, float] = {}
        self._running: set[Launch] = set()
        self._ended: list[Launch] = []
        self._commands_per_host: Counter[str] = Counter()  # queued or running
        self._max_running = 0
        self.last_deadline = 0.0

    def __len__(self) -> int:
        return len(self._queue) + len(self._running)

    def drop_queue(self) -> list[str]:
        """Forget the commands that have not started, and return their hosts."""
        queue, self._queue = self._queue, deque()
        return [host for command, _, _ in queue for host in command.hosts]

    def covers(self, host: str) -> bool:
        """Return whether a command for this host is queued or running."""
        return self._commands_per_host[host] > 0

    def add(self, command: AgentCommand, stdin: bytes, seconds: float) -> None:
        """Queue a command. It has `seconds` from when its turn comes, and `last_deadline` moves to allow for that."""
        self._queue.append((command, stdin, seconds))
        self._commands_per_host.update(command.hosts)

    def read(self, seconds: float) -> Iterator[tuple[Launch, list[Message] | None]]:
        """Yield what has arrived, or arrives within `seconds`. None means that the launch has ended."""
        self._start_some()
        for key, _ in self._selector.select(seconds):
            launch = key.data
            if launch not in self._running:
                continue
            if key.fileobj is launch.output:
                messages = launch.read()
                self._connecting.pop(launch, None)
                if messages is None:
                    self._retire(launch)
                yield launch, messages
            elif not launch.read_errors():
                self._selector.unregister(key.fileobj)

    def _start_some(self) -> None:
        now = time.monotonic()
        self._connecting = {launch: due for launch, due in self._connecting.items() if now < due}
        wanted = min(len(self), MAX_RUNNING)
        if self._queue and self._max_running < wanted:
            self._max_running = _raise_file_limit(wanted)
        while self._queue and self._has_room():
            self._start(*self._queue.popleft())

    def _has_room(self) -> bool:
        return len(self._connecting) < MAX_CONNECTING and len(self._running) < self._max_running

    def _start(self, command: AgentCommand, stdin: bytes, seconds: float) -> None:
        launch = command.start(stdin) if command.start else ProcessLaunch(command, stdin)
        now = time.monotonic()
        self._running.add(launch)
        connect_seconds = min(_CONNECT_SECONDS, seconds / 2) if seconds else _CONNECT_SECONDS
        self._connecting[launch] = now + connect_seconds
        for pipe in launch.pipes():
            self._selector.register(pipe, selectors.EVENT_READ, launch)
        self.last_deadline = max(self.last_deadline, now + seconds)

    def _retire(self, launch: Launch) -> None:
        self._running.remove(launch)
        self._ended.append(launch)
        self._commands_per_host.subtract(launch.hosts)
        launch.read_errors()
        for pipe in launch.pipes():
            with suppress(KeyError):
                self._selector.unregister(pipe)
            pipe.close()

    def send_signal(self, number: int) -> None:
        for launch in self._running:
            launch.send_signal(number)

    def close(self) -> None:
        stop([*self._running, *self._ended])
        self._selector.close()


def _raise_file_limit(launches: int) -> int:
    """Raise our limit on open files, and return how many of the launches can run at once. Each needs two pipes."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = min(2 * launches + _SPARE_FILES, hard)
    if soft < wanted:
        soft = wanted
        resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))
    return min(launches, max((soft - _SPARE_FILES) // 2, 1))
