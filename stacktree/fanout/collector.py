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
_TICK_SECONDS = 0.1
_FAREWELL_SECONDS = 0.5

Answer = tuple[str, Record]


class Collector:
    def __init__(self, transport: Transport, request: Request) -> None:
        self._transport = transport
        self._request = request
        self._seconds = request.timeout + request.window
        self._patience = request.timeout / 3
        self._stay = max(request.patience - request.window, 0)  # after the first samples
        self._deadline = time.monotonic() + self._seconds  # for the first samples
        self._staying: set[str] = set()  # the hosts that have sent those
        self._retry_at = time.monotonic() + self._patience
        self._pool = Pool()
        self._host_of_machine: dict[str, str] = {}
        # The rest is by host. A dict without values is a set that keeps its order.
        self._open = dict.fromkeys(transport.hosts)  # without a last record so far
        self._unasked = dict.fromkeys(transport.hosts)  # neither heard from nor asked directly
        self._speaker: dict[str, Launch] = {}  # the launch whose agent answered first
        self._waiting_for_input: set[str] = set()  # among the unasked
        self._regrouped: set[str] = set()  # asked again after waiting for input
        self._restarted: set[str] = set()  # asked again after their agent was cut off
        self._without_input: set[str] = set()  # their command passes none
        self._wants_py_spy: dict[str, str] = {}  # with the host's architecture; not yet asked again
        self._offered_py_spy: dict[str, str] = {}  # the same, once it has been

    def stream(self, progress: Callable[[int, int], None] | None = None) -> Generator[Answer, None, None]:
        """Yield each host's records in order, the last one an `End` or a `Lost`. Closing it ends all agents.

        `progress` gets the hosts done and the hosts in all, several times a second.
        """
        total = len(self._open)
        with closing(self.batches()) as batches:
            for batch in batches:
                yield from batch
                if progress:
                    progress(total - len(self._open), total)

    def batches(self) -> Generator[list[Answer], None, None]:
        """Yield what has arrived several times a second, even if that is nothing."""
        try:
            answers = [self._give_up(host, lost) for host, lost in self._transport.closed_hosts().items()]
            self._launch(list(self._open), self._seconds)
            while self._open and time.monotonic() < self._deadline + self._stay:
                answers += self._listen()
                self._deadline = max(self._deadline, self._pool.last_deadline)
                if time.monotonic() < self._deadline:
                    self._ask_again()
                else:
                    answers += self._time_out([host for host in self._open if host not in self._staying])
                yield answers
                answers = []
            yield answers + self._time_out(list(self._open))
            self._let_finish()
        finally:
            self._pool.close()

    def dismiss(self) -> None:
        """Tell patient agents that they may go. srun passes this signal on, and its step then ends as completed."""
        self._pool.send_signal(signal.SIGUSR1)
        self._let_finish()

    def _time_out(self, hosts: list[str]) -> list[Answer]:
        self._unasked |= dict.fromkeys(self._pool.drop_queue())
        all_silent = not self._speaker and len(self._open) == len(self._transport.hosts)
        return [self._give_up(host, self._out_of_time(host, all_silent)) for host in hosts]

    def _launch(self, hosts: Sequence[str], own_seconds: float = 0) -> None:
        """`own_seconds` count from when a command's turn comes. Without them it has until the common deadline."""
        seconds = (own_seconds or max(self._deadline - time.monotonic(), 0)) + self._stay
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
        """An agent that expects py-spy and gets none settles for an older one on its node."""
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
            "patience": self._patience,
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

    def _listen(self) -> Iterator[Answer]:
        for launch, messages in self._pool.read(_TICK_SECONDS):
            if messages is None:
                yield from self._launch_ended(launch)
                continue
            for host, message in messages:
                if host not in self._open:
                    continue
                if isinstance(message, Startup):
                    self._note_startup(host, message)
                elif answer := self._answer(launch, host, message):
                    yield answer

    def _note_startup(self, host: str, startup: Startup) -> None:
        if startup is Startup.GOT_NO_INPUT:
            if host not in self._without_input and host not in self._speaker:
                self._without_input.add(host)
                self._launch([host], self._seconds)
        elif host in self._unasked:
            self._waiting_for_input.add(host)
            all_started = len(self._waiting_for_input) == len(self._unasked)
            self._retry_after(self._patience if all_started else _QUIET_SECONDS)

    def _retry_after(self, seconds: float) -> None:
        self._retry_at = time.monotonic() + min(seconds, self._patience)

    def _answer(self, launch: Launch, host: str, record: Record) -> Answer | None:
        """Return what to pass on of a record. Of two agents on one host, only the first is heard."""
        if isinstance(record, Hello):
            self._speaker.setdefault(host, launch)
            self._mark_asked(host)
            self._retry_after(_QUIET_SECONDS)
            if record.machine and self._host_of_machine.setdefault(record.machine, host) != host:
                return self._drop_alias(host, self._host_of_machine[record.machine])
        if self._speaker.get(host) is not launch:
            return None
        if isinstance(record, RoundEnd):
            self._staying.add(host)
        if not isinstance(record, End):
            return host, record
        del self._speaker[host]
        if record.wants_py_spy_for and host not in self._offered_py_spy:
            self._wants_py_spy[host] = record.wants_py_spy_for
            return None
        del self._open[host]
        if record.wants_py_spy_for:
            return host, End(self._why_no_py_spy(host, record))
        return host, record

    def _drop_alias(self, alias: str, host: str) -> Answer:
        del self._open[alias]
        self._transport.hosts = [name for name in self._transport.hosts if name != alias]
        return host, Statements({}, [f"{alias} and {host} are the same host. It is shown as {host}."])

    def _why_no_py_spy(self, host: str, end: End) -> str:
        install = "install py-spy there, on PATH or in the job's environment"
        theirs, ours = end.wants_py_spy_for, os.uname().machine
        if theirs != ours:
            return f"it is {theirs}, and our py-spy is built for {ours}; {install}"
        if host in self._without_input:
            cause = "it has no py-spy, and the command passes no standard input to send ours on"
            return f"{cause}; add -i to kubectl or docker in --exec, or {install}"
        return f"{end.problem}; {install}"

    def _launch_ended(self, launch: Launch) -> Iterator[Answer]:
        hosts = [host for host in launch.hosts if host in self._open]
        self._restart_those_cut_off(launch, hosts)
        stranded = [host for host in hosts if host not in self._wants_py_spy and not self._pool.covers(host)]
        if stranded and self._transport.work_around(launch.complaint(), stranded):
            self._launch(stranded, self._seconds)
            self._retry_after(self._patience)
            return
        for host in stranded:
            if host not in self._unasked:
                yield self._give_up(host, self._failure(launch, host))
        if len(launch.hosts) > 1 and stranded:
            self._retry_after(0)

    def _restart_those_cut_off(self, launch: Launch, hosts: Sequence[str]) -> None:
        """srun kills the healthy tasks of a step when it cannot reach one node."""
        cut_off = [host for host in hosts if self._speaker.get(host) is launch]
        for host in cut_off:
            del self._speaker[host]
        first_time = [host for host in cut_off if host not in self._restarted]
        self._restarted.update(first_time)
        self._launch(first_time)

    def _ask_again(self) -> None:
        quiet = time.monotonic() > self._retry_at
        if self._wants_py_spy and (quiet or not self._unasked):
            wanting, self._wants_py_spy = self._wants_py_spy, {}
            self._offered_py_spy |= wanting
            self._launch(sorted(wanting))
        if not quiet:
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
            self._retry_after(self._patience)

    def _failure(self, launch: Launch, host: str) -> Lost:
        complaint = self._transport.explain(launch.complaint(), host) or "the agent ended without a word"
        if self._transport.blames_node(complaint):
            heard = host in self._restarted or host in self._offered_py_spy
            return Lost(f"cannot be reached ({complaint})", silent=not heard)
        return Lost(complaint)

    def _out_of_time(self, host: str, all_silent: bool) -> Lost:
        if host in self._speaker or host in self._restarted or host in self._wants_py_spy:
            return Lost("it stopped answering; a longer --timeout may help")
        if host in self._offered_py_spy:
            return Lost("py-spy could not be sent there in time; install it there, or raise --timeout")
        if host in self._unasked:
            return Lost("no answer, and no time was left to ask it directly; raise --timeout")
        problem = f"no answer in {self._seconds:g} s, even when asked directly"
        if all_silent and self._transport.remedy_if_all_silent:
            problem += f"; {self._transport.remedy_if_all_silent}"
        return Lost(problem, silent=True)

    def _give_up(self, host: str, lost: Lost) -> Answer:
        del self._open[host]
        self._mark_asked(host)
        return host, lost

    def _let_finish(self) -> None:
        """A step that ends by itself is recorded as completed, not as cancelled."""
        deadline = min(self._deadline + self._stay, time.monotonic() + _FAREWELL_SECONDS)
        while self._pool and time.monotonic() < deadline:
            list(self._pool.read(_TICK_SECONDS))
