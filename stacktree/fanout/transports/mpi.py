"""The hosts of the MPI job that we are the root of."""

from __future__ import annotations

import os
import queue
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import count
from typing import Any

from stacktree.fanout.hosts import fold, name_of
from stacktree.fanout.transports import mpi_world
from stacktree.fanout.transports.base import Command, Launch, Message, Transport
from stacktree.fanout.transports.mpi_relay import Batch, Order, put_together
from stacktree.fanout.wire import Reader
from stacktree.model.snapshot import Job
from stacktree.model.target import Target

_run_numbers = count()


class Mpi(Transport):
    def __init__(self, match: str | None, timeout: float) -> None:
        self._world = mpi_world.join(timeout)
        self._match = match
        self._silent_ranks: set[int] = set()
        self.hosts = list(self._world.hosts)

    def selection(self) -> dict[str, Any]:
        return {"match": self._match}

    def commands(self, hosts: Sequence[str], agent: Sequence[str], seconds: float) -> list[Command]:
        """A rank that has gone silent once is not trusted with others' answers again."""
        silent = [host for host in hosts if self._world.hosts[host] in self._silent_ranks]
        trusted = [host for host in hosts if host not in silent]
        groups = [[host] for host in silent]
        if trusted:
            groups.insert(0, trusted)
        return [Command(agent, group, start=partial(self._start, group, agent, seconds)) for group in groups]

    def _start(self, hosts: Sequence[str], agent: Sequence[str], seconds: float, stdin: bytes) -> Launch:
        host_of = {self._world.hosts[host]: host for host in hosts}
        order = Order(next(_run_numbers), sorted(host_of), agent, stdin, seconds)
        return TreeLaunch(self._world.station, order, host_of, self._silent_ranks)

    def job(self, steps: Sequence[str], alone: bool) -> Job:
        """Advice repeats the look over ssh: the flag alone, without its mpiexec, would ask one host."""
        target = Target(hosts=fold(self.hosts), match=self._match)
        return Job(origin="mpi", name=name_of(self.hosts), target=target, label=self.hosts[0])


class TreeLaunch(Launch):
    """One run over the tree. Its batches arrive in MPI's thread, which wakes the collector through a pipe."""

    def __init__(
        self, station: mpi_world.Station, order: Order, host_of: Mapping[int, str], silent_ranks: set[int]
    ) -> None:
        self.hosts = list(host_of.values())
        self._station = station
        self._run = order.run
        self._host_of = host_of
        self._silent_ranks = silent_ranks
        self._batches: queue.SimpleQueue[Batch] = queue.SimpleQueue()
        self._shared: dict[bytes, bytes] = {}
        self._readers: dict[int, Reader] = defaultdict(Reader)
        reading, writing = os.pipe()
        self.output = open(reading, "rb", buffering=0)  # noqa: SIM115
        self._wake_up = open(writing, "wb", buffering=0)  # noqa: SIM115
        station.start(order, self._deliver)

    def _deliver(self, batch: Batch) -> None:
        """A silent relay ends the run, and the collector starts another for the hosts that have not finished."""
        self._batches.put(batch)
        with suppress(BrokenPipeError, ValueError):  # the run has ended already
            self._wake_up.write(b".")
        if batch.done or batch.silent:
            self._wake_up.close()
            self._station.cancel(self._run)

    def read(self) -> list[Message] | None:
        if not self.output.read(1):
            return None
        batch = self._batches.get()
        self._shared |= batch.shared
        self._silent_ranks.update(batch.silent)
        return [
            (self._host_of[rank], self._readers[rank].decode(put_together(fields, self._shared)))
            for rank, fields in batch.records
        ]

    def send_signal(self, number: int) -> None:
        self._station.cancel(self._run)

    def wait(self, seconds: float) -> None:
        """The relays end their agents by themselves."""
