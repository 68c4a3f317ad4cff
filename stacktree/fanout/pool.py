"""Starts commands a few at a time, and watches their output."""

from __future__ import annotations

import math
import resource
import selectors
import time
from collections import Counter, deque
from collections.abc import Iterator
from contextlib import suppress

from stacktree.fanout.process import ProcessLaunch, stop
from stacktree.fanout.transports.base import Command, Launch, Message

MAX_CONNECTING = 32  # a jump host refuses many more
MAX_RUNNING = 2048
_CONNECT_SECONDS = 2.0  # after which a silent host no longer keeps another waiting
_SPARE_FILES = 128


class Pool:
    def __init__(self) -> None:
        self._selector = selectors.DefaultSelector()
        self._queue: deque[tuple[Command, bytes, float]] = deque()
        self._connecting: dict[Launch, float] = {}
        self._running: set[Launch] = set()
        self._ended: list[Launch] = []
        self._load: Counter[str] = Counter()  # the commands for each host, queued or running
        self._room = 0
        self.last_deadline = 0.0

    def __len__(self) -> int:
        return len(self._queue) + len(self._running)

    def drop_queue(self) -> list[str]:
        """Returns the hosts whose turn never came."""
        queue, self._queue = self._queue, deque()
        return [host for command, _, _ in queue for host in command.hosts]

    def covers(self, host: str) -> bool:
        return self._load[host] > 0

    def add(self, command: Command, stdin: bytes, seconds: float) -> None:
        """It has `seconds` from when its turn comes; `last_deadline` tells until when."""
        self._queue.append((command, stdin, seconds))
        self._load.update(command.hosts)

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
        if self._queue and self._room < wanted:
            self._room = _make_room(wanted)
        while self._queue and len(self._connecting) < MAX_CONNECTING and len(self._running) < self._room:
            command, stdin, seconds = self._queue.popleft()
            launch = command.start(stdin) if command.start else ProcessLaunch(command, stdin)
            now = time.monotonic()
            self._running.add(launch)
            self._connecting[launch] = now + min(_CONNECT_SECONDS, seconds / 2 or math.inf)
            for pipe in launch.pipes():
                self._selector.register(pipe, selectors.EVENT_READ, launch)
            self.last_deadline = max(self.last_deadline, now + seconds)

    def _retire(self, launch: Launch) -> None:
        self._running.remove(launch)
        self._ended.append(launch)
        self._load.subtract(launch.hosts)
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


def _make_room(launches: int) -> int:
    """How many of them can run at once, with two pipes each, once we have raised our limit on open files."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if soft < (wanted := min(2 * launches + _SPARE_FILES, hard)):
        soft = wanted
        resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))
    return min(launches, max((soft - _SPARE_FILES) // 2, 1))
