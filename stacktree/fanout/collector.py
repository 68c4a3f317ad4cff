"""Asks every node under one deadline, and streams the answers.

All nodes are asked at once. One frozen node silences healthy ones: srun relays its launch through other nodes, and
sends no input until every task has started. So when the answers stop, the nodes that only wait for input are asked
again together, and each silent node by itself. Nodes whose agent was cut off, or lacks py-spy, are asked again too.
"""

from __future__ import annotations

import os
import signal
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing

from stacktree.fanout import bundle
from stacktree.fanout.pool import Pool
from stacktree.fanout.request import Request
from stacktree.fanout.transports.base import Launch, Startup, Transport
from stacktree.fanout.wire import End, Hello, Lost, Record, RoundEnd, Statements

MAX_LAUNCHES = 64
_QUIET_SECONDS = 1.5  # with no new node heard, before the rest are asked again
_POLL_SECONDS = 0.1
_EXIT_SECONDS = 0.5

HostRecord = tuple[str, Record]


class Collector:
    def __init__(self, transport: Transport, request: Request) -> None:
        self._transport = transport
        self._request = request
        self._seconds = request.timeout + request.window
        self._stuck_seconds = request.timeout / 3  # the longest wait for any one thing that may be stuck
        self._stay_seconds = max(request.patience - request.window, 0)  # after the first samples
        self._deadline = time.monotonic() + self._seconds  # for the first samples
        self._staying: set[str] = set()  # the hosts that have sent those
        self._retry_at = time.monotonic() + self._stuck_seconds
        self._pool = Pool()
        self._host_of_machine: dict[str, str] = {}
        # The rest is by host. A dict without values is a set that keeps its order.
        self._unfinished = dict.fromkeys(transport.hosts)  # no `End` or `Lost` so far
        self._unasked = dict.fromkeys(transport.hosts)  # neither heard from nor asked directly
        self._answering: dict[str, Launch] = {}  # the launch whose agent answered first
        self._waiting_for_input: set[str] = set()  # among the unasked
        self._regrouped: set[str] = set()  # asked again after waiting for input
        self._restarted: set[str] = set()  # asked again after their agent was cut off
        self._without_input: set[str] = set()  # their command passes no standard input
        self._wants_py_spy: dict[str, str] = {}  # with the host's architecture; not yet asked again
        self._offered_py_spy: dict[str, str] = {}  # the same, once it has been

    def stream(self, progress: Callable[[int, int], None] | None = None) -> Generator[HostRecord, None, None]:
        """Yield each host's records in order, the last one an `End` or a `Lost`. Closing it ends all agents.

        `progress` gets the hosts done and the hosts in all, several times a second.
        """
        total = len(self._unfinished)
        with closing(self.batches()) as batches:
            for batch in batches:
                yield from batch
                if progress:
                    progress(total - len(self._unfinished), total)

    def batches(self) -> Generator[list[HostRecord], None, None]:
        """Yield what has arrived several times a second, even if that is nothing."""
        try:
            records = [self._give_up(host, lost) for host, lost in self._transport.closed_hosts().items()]
            self._launch(list(self._unfinished), self._seconds)
            while self._unfinished and time.monotonic() < self._deadline + self._stay_seconds:
                records += self._receive()
                self._deadline = max(self._deadline, self._pool.last_deadline)
                if time.monotonic() < self._deadline:
                    self._ask_again()
                else:
                    late = [host for host in self._unfinished if host not in self._staying]
                    records += self._time_out(late)
                yield records
                records = []
            yield records + self._time_out(list(self._unfinished))
            self._wait_for_exits()
        finally:
            self._pool.close()

    def dismiss(self) -> None:
        """Tell patient agents that they may go. srun passes this signal on, and its step then ends as completed."""
        self._pool.send_signal(signal.SIGUSR1)
        self._wait_for_exits()

    def _time_out(self, hosts: list[str]) -> list[HostRecord]:
        self._unasked |= dict.fromkeys(self._pool.drop_queue())
        all_silent = not self._answering and len(self._unfinished) == len(self._transport.hosts)
        return [self._give_up(host, self._out_of_time(host, all_silent)) for host in hosts]

    def _launch(self, hosts: Sequence[str], own_seconds: float = 0) -> None:
        """Queue the commands that start an agent on each host.

        `own_seconds` count from when a command's turn comes. Without them it has until the common deadline.
        """
        seconds_left = max(self._deadline - time.monotonic(), 0)
        seconds = (own_seconds or seconds_left) + self._stay_seconds
        groups: dict[tuple[bool, str], list[str]] = {}
        for host in hosts:
            needs = host in self._without_input, self._offered_py_spy.get(host, "")
            groups.setdefault(needs, []).append(host)
        for (without_input, architecture), group in groups.items():
            agent = self._agent(seconds, without_input, architecture)
            for command in self._transport.commands(group, agent.arguments, seconds):
                self._pool.add(command, agent.stdin, own_seconds)
                if len(command.hosts) == 1:
                    self._mark_asked(command.hosts[0])

    def _agent(self, seconds: float, without_input: bool, wants_py_spy_for: str) -> bundle.Agent:
        """Return the packed agent. One that expects our py-spy and gets none settles for an older one on its node."""
        orders = self._orders(seconds) | {"py_spy_on_stdin": bool(wants_py_spy_for)}
        if without_input:
            return bundle.in_arguments(orders)
        agent = bundle.on_stdin(orders)
        if wants_py_spy_for == os.uname().machine and bundle.py_spy_path():
            return agent._replace(stdin=agent.stdin + bundle.packed_py_spy())
        return agent

    def _orders(self, seconds: float) -> dict[str, object]:
        request = self._request
        return self._transport.selection() | {
            "samples": request.samples,
            "interval": request.interval,
            "seconds": seconds,
            "patience": self._stuck_seconds,
            "stay": request.patience,
            "source": request.source,
            "purpose": request.purpose,
            "gpus": request.gpus,
            "memory": request.memory,
            "counters": request.counters,
            "string_locals": request.string_locals,
            "py_spy": bundle.py_spy_path(),
        }

    def _mark_asked(self, host: str) -> None:
        self._unasked.pop(host, None)
        self._waiting_for_input.discard(host)

    def _receive(self) -> Iterator[HostRecord]:
        for launch, messages in self._pool.read(_POLL_SECONDS):
            if messages is None:
                yield from self._launch_ended(launch)
                continue
            for host, message in messages:
                if host not in self._unfinished:
                    continue
                if isinstance(message, Startup):
                    self._note_startup(host, message)
                elif accepted := self._accept(launch, host, message):
                    yield accepted

    def _note_startup(self, host: str, startup: Startup) -> None:
        if startup is Startup.GOT_NO_INPUT:
            if host not in self._without_input and host not in self._answering:
                self._without_input.add(host)
                self._launch([host], self._seconds)
        elif host in self._unasked:
            self._waiting_for_input.add(host)
            all_started = len(self._waiting_for_input) == len(self._unasked)
            self._retry_after(self._stuck_seconds if all_started else _QUIET_SECONDS)

    def _retry_after(self, seconds: float) -> None:
        self._retry_at = time.monotonic() + min(seconds, self._stuck_seconds)

    def _accept(self, launch: Launch, host: str, record: Record) -> HostRecord | None:
        """Return what to pass on of a record. Of two agents on one host, only the first is heard."""
        if isinstance(record, Hello):
            self._answering.setdefault(host, launch)
            self._mark_asked(host)
            self._retry_after(_QUIET_SECONDS)
            if record.machine:
                first_name = self._host_of_machine.setdefault(record.machine, host)
                if first_name != host:
                    return self._drop_alias(host, first_name)
        if self._answering.get(host) is not launch:
            return None
        if isinstance(record, End):
            return self._accept_end(host, record)
        if isinstance(record, RoundEnd):
            self._staying.add(host)
        return host, record

    def _accept_end(self, host: str, end: End) -> HostRecord | None:
        """Return the host's last record, or None if it will be asked again with our py-spy."""
        del self._answering[host]
        if end.wants_py_spy_for:
            if host not in self._offered_py_spy:
                self._wants_py_spy[host] = end.wants_py_spy_for
                return None
            end = End(self._why_no_py_spy(host, end))
        del self._unfinished[host]
        return host, end

    def _drop_alias(self, alias: str, host: str) -> HostRecord:
        del self._unfinished[alias]
        self._transport.hosts = [name for name in self._transport.hosts if name != alias]
        return host, Statements({}, [f"{alias} and {host} are the same host. It is shown as {host}."])

    def _why_no_py_spy(self, host: str, end: End) -> str:
        install = "install py-spy on that node, on PATH or in the job's environment"
        theirs, ours = end.wants_py_spy_for, os.uname().machine
        if theirs != ours:
            return f"its architecture is {theirs}, but our py-spy is built for {ours}; {install}"
        if host in self._without_input:
            cause = "it has no py-spy, and ours cannot be sent because the command passes no standard input"
            return f"{cause}; add -i to kubectl or docker in --exec, or {install}"
        return f"{end.problem}; {install}"

    def _launch_ended(self, launch: Launch) -> Iterator[HostRecord]:
        hosts = [host for host in launch.hosts if host in self._unfinished]
        self._restart_those_cut_off(launch, hosts)
        failed = [host for host in hosts if not self._has_another_try(host)]
        if not failed:
            return
        if self._transport.work_around(launch.error_line(), failed):
            self._launch(failed, self._seconds)
            self._retry_after(self._stuck_seconds)
            return
        for host in failed:
            if host not in self._unasked:
                yield self._give_up(host, self._failure(launch, host))
        if len(launch.hosts) > 1:
            self._retry_after(0)  # the rest are asked one by one

    def _has_another_try(self, host: str) -> bool:
        return host in self._wants_py_spy or self._pool.covers(host)

    def _restart_those_cut_off(self, launch: Launch, hosts: Sequence[str]) -> None:
        """Ask once more where an agent ended early. srun kills a step's healthy tasks when it cannot reach one node."""
        cut_off = [host for host in hosts if self._answering.get(host) is launch]
        for host in cut_off:
            del self._answering[host]
        first_time = [host for host in cut_off if host not in self._restarted]
        self._restarted.update(first_time)
        self._launch(first_time)

    def _ask_again(self) -> None:
        is_quiet = time.monotonic() > self._retry_at
        if is_quiet or not self._unasked:
            self._offer_py_spy()
        if not is_quiet:
            return
        held_up = self._waiting_for_input - self._regrouped
        silent = [host for host in self._unasked if host not in held_up]
        room = max(MAX_LAUNCHES - len(self._pool), 0)
        for host in silent[:room]:
            self._launch([host])
        if held_up:
            self._regrouped |= held_up
            self._waiting_for_input -= held_up
            self._launch(sorted(held_up))
            self._retry_after(self._stuck_seconds)

    def _offer_py_spy(self) -> None:
        hosts = sorted(self._wants_py_spy)
        self._offered_py_spy |= self._wants_py_spy
        self._wants_py_spy.clear()
        self._launch(hosts)

    def _failure(self, launch: Launch, host: str) -> Lost:
        error_line = (
            self._transport.explain(launch.error_line(), host)
            or "the agent exited without an answer or an error message"
        )
        if self._transport.blames_node(error_line):
            has_answered = host in self._restarted or host in self._offered_py_spy
            return Lost(f"cannot be reached ({error_line})", silent=not has_answered)
        return Lost(error_line)

    def _out_of_time(self, host: str, all_silent: bool) -> Lost:
        has_answered = host in self._answering or host in self._restarted or host in self._wants_py_spy
        if has_answered:
            return Lost("it stopped answering; try a longer --timeout")
        if host in self._offered_py_spy:
            return Lost("sending py-spy took too long; install py-spy on that node, or raise --timeout")
        if host in self._unasked:
            return Lost("no answer, and no time was left to ask it directly; raise --timeout")
        problem = f"no answer in {self._seconds:g} s, even when asked directly"
        if all_silent and self._transport.remedy_if_all_silent:
            problem += f"; {self._transport.remedy_if_all_silent}"
        return Lost(problem, silent=True)

    def _give_up(self, host: str, lost: Lost) -> HostRecord:
        del self._unfinished[host]
        self._mark_asked(host)
        return host, lost

    def _wait_for_exits(self) -> None:
        """Give the launches a moment to end by themselves. Slurm then records a step as completed, not cancelled."""
        deadline = min(self._deadline + self._stay_seconds, time.monotonic() + _EXIT_SECONDS)
        while self._pool and time.monotonic() < deadline:
            list(self._pool.read(_POLL_SECONDS))
