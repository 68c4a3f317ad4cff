"""A long stay on the nodes, cut into rounds: a snapshot with one new sample from each node."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from dataclasses import replace
from typing import Any

import msgspec

from stacktree.fanout.assembly import Assembly
from stacktree.fanout.collector import Collector
from stacktree.fanout.request import Request
from stacktree.fanout.transports.base import AgentCommand, Transport
from stacktree.fanout.wire import End, Lost, Record, Sampled, Statements
from stacktree.model.errors import StacktreeError
from stacktree.model.snapshot import Branches, Job, Loops, OtherWork, Snapshot, Sources, busiest, merge_by_line

SHIFT_SECONDS = 1200  # how long one set of agents stays; in Slurm, one step
_RETRY_SECONDS = 300  # before a shift that has lost a node gives way to a new one


def rounds(transport: Transport, request: Request, carry_on: Callable[[], bool]) -> Generator[Snapshot, None, None]:
    """Yield the rounds of one shift, which is the stay of one set of agents, for as long as `carry_on` agrees.

    A round in which no rank was found has no nodes. If a node had a problem, a note says which.
    """
    samples = math.ceil(SHIFT_SECONDS / request.interval) + 1
    request = replace(request, samples=samples, purpose="watch", gpus=False)
    buffer = _RoundBuffer(transport, round_seconds=request.interval + request.timeout)
    retry_at = time.monotonic() + _RETRY_SECONDS
    with closing(Collector(transport, request).batches()) as batches:
        for batch in batches:
            for host, record in batch:
                buffer.add(host, record)
            if not carry_on():
                return
            if buffer.ended and time.monotonic() > retry_at:
                return
            if buffer.is_complete():
                yield buffer.take()
    if all(last.problem for last in buffer.ended.values()):
        yield buffer.take()


class _WithoutQueries(Transport):
    """Does not ask the scheduler for a step's nodes: it would do so in every round."""

    def __init__(self, inner: Transport) -> None:
        self._inner = inner
        self.hosts = inner.hosts
        self.wanted_step = inner.wanted_step

    def selection(self) -> dict[str, Any]:
        return self._inner.selection()

    def commands(self, hosts: Sequence[str], agent: Sequence[str], seconds: float) -> list[AgentCommand]:
        return self._inner.commands(hosts, agent, seconds)

    def job(self, steps: Sequence[str], alone: bool) -> Job:
        return self._inner.job(steps, alone)


class _RoundBuffer:
    """The samples of the round that is under way."""

    def __init__(self, transport: Transport, round_seconds: float) -> None:
        self._transport = transport
        self._round_seconds = round_seconds
        self._due = time.monotonic() + round_seconds
        self._awaited = set(transport.hosts)  # a node that has missed a round is not waited for in the next
        self._sampled: dict[str, list[Sampled]] = {}
        self._sources: Sources = {}
        self._branches: Branches = {}
        self._loops: Loops = {}
        self.ended: dict[str, End | Lost] = {}

    def add(self, host: str, record: Record) -> None:
        if isinstance(record, Sampled):
            self._sampled.setdefault(host, []).append(record)
            self._awaited.discard(host)
        elif isinstance(record, Statements) and record.files:
            self._sources = merge_by_line((self._sources, record.files))
            self._branches = merge_by_line((self._branches, record.branches))
            self._loops = merge_by_line((self._loops, record.loops))
        elif isinstance(record, End | Lost):
            self.ended[host] = record
            self._awaited.discard(host)

    def is_complete(self) -> bool:
        all_answered = bool(self._sampled) and self._awaited.isdisjoint(self._transport.hosts)
        return all_answered or time.monotonic() > self._due

    def take(self) -> Snapshot:
        """Return the round, and begin the next."""
        sampled, self._sampled = self._sampled, {}
        self._awaited = sampled.keys() - self.ended.keys()
        self._due = time.monotonic() + self._round_seconds
        assembly = Assembly(_WithoutQueries(self._transport))
        for host in self._transport.hosts:
            if host in sampled:
                assembly.finish(host, sampled[host])
            else:
                assembly.finish(host, [], self.ended.get(host, Lost("it does not answer", silent=True)))
        try:
            snapshot = assembly.snapshot()
        except StacktreeError as error:
            if assembly.problems():
                return Snapshot(notes=(str(error),))
            return Snapshot()
        return msgspec.structs.replace(
            snapshot, sources=self._sources, branches=self._branches, loops=self._loops, others=_other_work(sampled)
        )


def _other_work(sampled: dict[str, list[Sampled]]) -> tuple[OtherWork, ...]:
    measured: list[OtherWork] = []
    for records in sampled.values():
        measured += [record.others for record in records if record.others]
    if not measured:
        return ()
    return (busiest(measured),)
