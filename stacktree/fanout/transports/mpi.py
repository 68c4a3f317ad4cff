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
from stacktree.fanout.transports.base import AgentCommand, Launch, Message, Transport
from stacktree.fanout.transports.mpi_relay import Batch, StartRun, put_together
from stacktree.fanout.wire import RecordReader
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

    def commands(self, hosts: Sequence[str], agent: Sequence[str], seconds: float) -> list[AgentCommand]:
        """Return one run for all hosts, and one more for each that has gone silent: it must not relay for others."""
        silent = [host for host in hosts if self._world.hosts[host] in self._silent_ranks]
        trusted = [host for host in hosts if host not in silent]
        groups = [[host] for host in silent]
        if trusted:
            groups.insert(0, trusted)
        return [AgentCommand(agent, group, start=partial(self._start, group, agent, seconds)) for group in groups]

    def _start(self, hosts: Sequence[str], agent: Sequence[str], seconds: float, stdin: bytes) -> Launch:
        host_of = {self._world.hosts[host]: host for host in hosts}
        request = StartRun(next(_run_numbers), sorted(host_of), agent, stdin, seconds)
        return TreeLaunch(self._world.server, request, host_of, self._silent_ranks)

    def job(self, steps: Sequence[str], alone: bool) -> Job:
        """Return the job, with a target that uses ssh. In advice, --mpi without its mpiexec would ask only one host."""
        target = Target(hosts=fold(self.hosts), match=self._match)
        return Job(origin="mpi", name=name_of(self.hosts), target=target, label=self.hosts[0])


class TreeLaunch(Launch):
    """One run over the tree. Its batches arrive in MPI's thread, which wakes the collector through a pipe."""

    def __init__(
        self, server: mpi_world.RelayServer, request: StartRun, host_of: Mapping[int, str], silent_ranks: set[int]
    ) -> None:
        self.hosts = list(host_of.values())
        self._server = server
        self._run = request.run
        self._host_of = host_of
        self._silent_ranks = silent_ranks
        self._batches: queue.SimpleQueue[Batch] = queue.SimpleQueue()
        self._shared: dict[bytes, bytes] = {}
        self._readers: dict[int, RecordReader] = defaultdict(RecordReader)
        reading, writing = os.pipe()
        self.output = open(reading, "rb", buffering=0)  # noqa: SIM115
        self._wake_up = open(writing, "wb", buffering=0)  # noqa: SIM115
        server.start(request, self._deliver)

    def _deliver(self, batch: Batch) -> None:
        """Hand a batch to the collector's thread.

        A silent relay ends the run. The collector then starts another for the hosts that have not finished.
        """
        self._batches.put(batch)
        with suppress(BrokenPipeError, ValueError):  # the run has ended already
            self._wake_up.write(b".")
        if batch.done or batch.silent:
            self._wake_up.close()
            self._server.cancel(self._run)

    def read(self) -> list[Message] | None:
        if not self.output.read(1):
            return None
        batch = self._batches.get()
        self._shared |= batch.shared
        self._silent_ranks.update(batch.silent)
        messages: list[Message] = []
        for rank, fields in batch.records:
            record = self._readers[rank].decode(put_together(fields, self._shared))
            messages.append((self._host_of[rank], record))
        return messages

    def send_signal(self, number: int) -> None:
        self._server.cancel(self._run)

    def wait(self, seconds: float) -> None:
        """Return at once: the relays end their agents by themselves."""
