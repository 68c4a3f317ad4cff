"""Asks every node under one deadline, and streams the answers.

All nodes are asked at once. A silent node is then asked directly, since launch messages are relayed through other
nodes and one frozen node silences healthy ones. Nodes whose agent was cut off, or lacks py-spy, are asked again.
"""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from itertools import islice

from stacktree.fanout import bundle
from stacktree.fanout.pool import Launches
from stacktree.fanout.process import Launch
from stacktree.fanout.request import Request
from stacktree.fanout.transports.base import Transport
from stacktree.fanout.wire import End, Hello, Lost, Record

MAX_LAUNCHES = 64
_QUIET_SECONDS = 1.5  # with no new node heard, before the rest are asked directly
_TICK_SECONDS = 0.1

Answer = tuple[str, Record]


class Collector:
    def __init__(self, transport: Transport, request: Request) -> None:
        self._transport = transport
        self._request = request
        self._deadline = time.monotonic() + request.timeout + request.window
        self._retry_at = time.monotonic() + request.timeout / 3
        self._launches = Launches()
        self._open = dict.fromkeys(transport.hosts)  # without a last record so far
        self._speaker: dict[str, Launch] = {}  # the launch whose agent answered first
        self._unasked = dict.fromkeys(transport.hosts)  # neither heard from nor asked directly
        self._restarted: set[str] = set()
        self._lacking: set[str] = set()  # waiting to be sent py-spy
        self._supplied: set[str] = set()

    def stream(self, progress: Callable[[int, int], None] | None = None) -> Generator[Answer, None, None]:
        """Each host's records in order, the last one an `End` or a `Lost`. Closing the generator ends all agents.

        `progress` gets the hosts done and the hosts in all, several times a second.
        """
        total = len(self._open)
        try:
            self._launch(self._transport.hosts, first=True)
            while self._open and time.monotonic() < self._deadline:
                yield from self._listen()
                self._deadline = max(self._deadline, self._launches.last_deadline)
                self._ask_again()
                if progress:
                    progress(total - len(self._open), total)
            self._unasked |= dict.fromkeys(self._launches.drop_queue())
            for host in list(self._open):
                yield self._give_up(host, self._out_of_time(host))
            self._let_finish()
        finally:
            self._launches.close()

    def _launch(self, hosts: Sequence[str], send_py_spy: bool = False, first: bool = False) -> None:
        """Waiting for its turn does not count against a host that is asked for the first time."""
        stdin = bundle.packed_py_spy() if send_py_spy else b""
        seconds = self._deadline - time.monotonic()
        agent = bundle.agent_arguments(self._orders(seconds) | {"py_spy_on_stdin": send_py_spy})
        for command in self._transport.commands(hosts, agent, seconds):
            self._launches.add(command, stdin, seconds if first else 0)
            if len(command.hosts) == 1:
                self._unasked.pop(command.hosts[0], None)

    def _orders(self, seconds: float) -> dict[str, object]:
        request = self._request
        return self._transport.selection() | {
            "samples": request.samples,
            "interval": request.interval,
            "seconds": seconds,
            "patience": request.timeout / 3,
            "source": request.source,
            "purpose": request.purpose,
            "gpus": request.gpus,
            "memory": request.memory,
            "counters": request.counters,
            "string_locals": request.string_locals,
            "py_spy": bundle.py_spy_path(),
        }

    def _listen(self) -> Iterator[Answer]:
        for launch, data in self._launches.read(_TICK_SECONDS):
            if data:
                for host, record in launch.output.feed(data):
                    if self._accepts(launch, host, record):
                        yield host, self._explained(record)
            else:
                yield from self._launch_ended(launch)

    def _accepts(self, launch: Launch, host: str, record: Record) -> bool:
        if host not in self._open:
            return False
        if isinstance(record, Hello):
            self._speaker.setdefault(host, launch)
            self._unasked.pop(host, None)
            self._retry_at = time.monotonic() + min(_QUIET_SECONDS, self._request.timeout / 3)
        if self._speaker.get(host) is not launch:
            return False
        if isinstance(record, End):
            del self._speaker[host]
            if record.wants_py_spy_for == os.uname().machine and bundle.py_spy_path() and host not in self._supplied:
                self._lacking.add(host)
                return False
            del self._open[host]
        return True

    def _explained(self, record: Record) -> Record:
        if not isinstance(record, End) or not record.wants_py_spy_for:
            return record
        theirs, ours = record.wants_py_spy_for, os.uname().machine
        cause = record.problem if theirs == ours else f"it is {theirs}, and our py-spy is built for {ours}"
        return End(f"{cause}; install py-spy there, on PATH or in the job's environment")

    def _launch_ended(self, launch: Launch) -> Iterator[Answer]:
        hosts = [host for host in launch.hosts if host in self._open]
        cut_off = [host for host in hosts if self._speaker.get(host) is launch]
        for host in cut_off:
            del self._speaker[host]
        # srun kills the healthy tasks of a step when it cannot reach one node.
        if again := [host for host in cut_off if host not in self._restarted]:
            self._restarted.update(again)
            self._launch(again, send_py_spy=not self._supplied.isdisjoint(again))
        for host in hosts:
            if not (host in self._lacking or host in self._unasked or self._launches.covers(host)):
                yield self._give_up(host, self._failure(launch, host))
        if len(launch.hosts) > 1:
            self._retry_at = 0

    def _ask_again(self) -> None:
        quiet = time.monotonic() > self._retry_at
        if self._lacking and (quiet or not self._unasked):
            hosts, self._lacking = sorted(self._lacking), set()
            self._supplied.update(hosts)
            self._launch(hosts, send_py_spy=True)
        if quiet:
            for host in list(islice(self._unasked, max(MAX_LAUNCHES - len(self._launches), 0))):
                self._launch([host])

    def _failure(self, launch: Launch, host: str) -> Lost:
        complaint = self._transport.explain(launch.complaint, host) or "the agent ended without a word"
        if self._transport.blames_node(complaint):
            heard = host in self._restarted or host in self._supplied
            return Lost(f"cannot be reached ({complaint})", silent=not heard)
        return Lost(complaint)

    def _out_of_time(self, host: str) -> Lost:
        if host in self._speaker or host in self._restarted or host in self._lacking:
            return Lost("it stopped answering; a longer --timeout may help")
        if host in self._supplied:
            return Lost("py-spy could not be sent there in time; install it there, or raise --timeout")
        if host in self._unasked:
            return Lost("no answer, and no time was left to ask it directly; raise --timeout")
        return Lost(f"no answer in {self._request.timeout + self._request.window:g} s, even when asked directly", True)

    def _give_up(self, host: str, lost: Lost) -> Answer:
        del self._open[host]
        return host, lost

    def _let_finish(self) -> None:
        """A step that ends by itself is recorded as completed, not as cancelled."""
        self._deadline = min(self._deadline, time.monotonic() + 0.5)
        while self._launches and time.monotonic() < self._deadline:
            list(self._listen())
