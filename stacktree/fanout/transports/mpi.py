"""The hosts of the MPI job that we are the root of. To the collector, a run over its tree looks like one `srun`."""

from __future__ import annotations

import os
import shlex
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from itertools import count
from typing import IO, Any

from stacktree.fanout.hosts import fold, name_of
from stacktree.fanout.transports import mpi_world
from stacktree.fanout.transports.base import Command, Transport
from stacktree.fanout.transports.mpi_relay import Batch, Order, labelled_line
from stacktree.model.snapshot import Job

_runs = count()


class Mpi(Transport):
    def __init__(self, match: str | None, timeout: float) -> None:
        self._world = mpi_world.join(timeout)
        self._match = match
        self._silent: set[int] = set()
        self.hosts = list(self._world.hosts)

    def selection(self) -> dict[str, Any]:
        return {"match": self._match}

    def commands(self, hosts: Sequence[str], agent: Sequence[str], seconds: float) -> list[Command]:
        """A rank that has gone silent once is not trusted with others' answers again."""
        ranks = self._world.hosts
        shares = [[host for host in hosts if ranks[host] not in self._silent]]
        shares += [[host] for host in hosts if ranks[host] in self._silent]
        return [
            Command(agent, share, True, start=partial(self._start, [ranks[host] for host in share], agent, seconds))
            for share in shares
            if share
        ]

    def _start(self, ranks: list[int], agent: Sequence[str], seconds: float, stdin: bytes) -> Run:
        return Run(self._world.station, Order(next(_runs), sorted(ranks), agent, stdin, seconds), self._silent)

    def job(self, steps: Sequence[str], alone: bool) -> Job:
        """Advice repeats the look over ssh: the flag alone, without its mpiexec, would ask one host."""
        again = ["--hosts", fold(self.hosts), *(["--match", self._match] if self._match else [])]
        return Job(origin="mpi", name=name_of(self.hosts), again=shlex.join(again))


class Run:
    """Stands in for a launcher's process."""

    def __init__(self, station: mpi_world.Station, order: Order, silent: set[int]) -> None:
        self._station, self._run, self._silent = station, order.run, silent
        self._shared: dict[bytes, bytes] = {}
        self.stdout, self._output = _pipe()
        self.stderr, unused = _pipe()
        unused.close()
        station.start(order, self._deliver)

    def _deliver(self, batch: Batch) -> None:
        """A silent relay ends the run, and the collector starts another for the hosts that have not finished."""
        self._shared |= batch.shared
        self._silent.update(batch.silent)
        with suppress(BrokenPipeError, ValueError):
            self._output.writelines(labelled_line(rank, fields, self._shared) for rank, fields in batch.records)
            self._output.flush()
            if batch.done or batch.silent:
                self._output.close()
                self.terminate()

    def terminate(self) -> None:
        self._station.cancel(self._run)

    def kill(self) -> None:
        pass

    def wait(self, timeout: float | None = None) -> int:
        return 0


def _pipe() -> tuple[IO[bytes] | None, IO[bytes]]:
    reading, writing = os.pipe()
    return open(reading, "rb"), open(writing, "wb")
