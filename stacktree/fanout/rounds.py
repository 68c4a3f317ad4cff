"""A long stay on the nodes, cut into rounds: a snapshot with one new sample from each node."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from typing import Any

import msgspec

from stacktree.fanout.assembly import Assembly
from stacktree.fanout.collector import Answer, Collector
from stacktree.fanout.request import Request
from stacktree.fanout.transports.base import Command, Transport
from stacktree.fanout.wire import End, Hello, Lost, Record, Sampled, Statements
from stacktree.model.errors import StacktreeError
from stacktree.model.snapshot import Job, Snapshot, Sources, merge_sources

SHIFT_SECONDS = 1200  # one Slurm step; it must fit the time limit of a debug partition
_REVIVE_SECONDS = 300  # before a shift that has lost a node gives way to a new one


def rounds(transport: Transport, request: Request, carry_on: Callable[[], bool]) -> Generator[Snapshot, None, None]:
    """For one shift, or until `carry_on` says no. A round with no rank has no nodes, and any trouble as its note."""
    request = replace(request, samples=math.ceil(SHIFT_SECONDS / request.interval) + 1, purpose="watch", gpus=False)
    tray, began = _Tray(_Unquestioning(transport), request.interval + request.timeout), time.monotonic()
    with closing(_Ticking(transport, request).stream()) as records:
        for host, record in records:
            if host:
                tray.add(host, record)
            elif not carry_on() or (tray.ended and time.monotonic() > began + _REVIVE_SECONDS):
                return
            elif tray.full():
                yield tray.empty()
    if all(last.problem for last in tray.ended.values()):
        yield tray.empty()


class _Ticking(Collector):
    """Also yields an answer from no host several times a second, so that silent nodes cannot hold up its reader."""

    def _listen(self) -> Iterator[Answer]:
        yield from super()._listen()
        yield "", End()


class _Unquestioning(Transport):
    """Does not ask the scheduler for a step's nodes: it would do so in every round."""

    def __init__(self, inner: Transport) -> None:
        self._inner, self.hosts, self.wanted_step = inner, inner.hosts, inner.wanted_step

    def selection(self) -> dict[str, Any]:
        return self._inner.selection()

    def commands(self, hosts: Sequence[str], agent: Sequence[str], seconds: float) -> list[Command]:
        return self._inner.commands(hosts, agent, seconds)

    def job(self, steps: Sequence[str], alone: bool) -> Job:
        return self._inner.job(steps, alone)


class _Tray:
    """The samples of the round that is under way."""

    def __init__(self, transport: Transport, patience: float) -> None:
        self._transport = transport
        self._patience = patience
        self._due = time.monotonic() + patience
        self._awaited = set(transport.hosts)  # a node that has missed a round is not waited for in the next
        self._sampled: dict[str, list[Sampled]] = {}
        self._sources: Sources = {}
        self.ended: dict[str, End | Lost] = {}

    def add(self, host: str, record: Record) -> None:
        if isinstance(record, Sampled):
            self._sampled.setdefault(host, []).append(record)
            self._awaited.discard(host)
        elif isinstance(record, Statements) and record.files:
            self._sources = merge_sources((self._sources, record.files))
        elif isinstance(record, End | Lost):
            self.ended[host] = record
            self._awaited.discard(host)

    def full(self) -> bool:
        return bool(self._sampled and not self._awaited) or time.monotonic() > self._due

    def empty(self) -> Snapshot:
        sampled, self._sampled = self._sampled, {}
        self._awaited, self._due = sampled.keys() - self.ended.keys(), time.monotonic() + self._patience
        assembly = Assembly(self._transport)
        for host in self._transport.hosts:
            last = End() if host in sampled else self.ended.get(host, Lost("it does not answer", silent=True))
            for record in (Hello(host), *sampled.get(host, ()), last):
                assembly.add(host, record)
        try:
            return msgspec.structs.replace(assembly.snapshot(), sources=self._sources)
        except StacktreeError as error:
            troubled = any(answer.problem for answer in assembly.answers.values())
            return Snapshot(notes=(str(error),) * troubled)
