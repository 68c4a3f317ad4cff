"""Keeps the agents sampling, and yields a longer snapshot after each round, until the caller has seen enough."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Generator
from contextlib import closing

from msgspec.structs import replace

from stacktree.fanout.assembly import Assembly
from stacktree.fanout.collector import Collector, HostRecord
from stacktree.fanout.request import Request
from stacktree.fanout.transports.base import Transport
from stacktree.fanout.wire import End, Hello, Lost, RoundEnd
from stacktree.model.snapshot import Snapshot
from stacktree.util.bulk import without_cycle_collection


class PatientCollector:
    def __init__(self, transport: Transport, request: Request) -> None:
        self._transport = transport
        self._request = request
        self._host_count = len(transport.hosts)
        self._records: list[HostRecord] = []
        self._rounds_by_host = Counter(dict.fromkeys(transport.hosts, 0))  # finished by each host that has not ended

    def snapshots(self, progress: Callable[[int, int], None] | None = None) -> Generator[Snapshot, None, None]:
        """Yield all samples so far, whenever every node has taken one more or has ended. Closing it ends the agents."""
        collector = Collector(self._transport, self._request)
        total = len(self._rounds_by_host)
        rounds_yielded = 0
        with closing(collector.batches()) as batches:
            for batch in batches:
                self._add(batch)
                rounds_finished = min(self._rounds_by_host.values(), default=rounds_yielded)
                if progress and not rounds_yielded:
                    without_a_round = list(self._rounds_by_host.values()).count(0)
                    progress(total - without_a_round, total)
                if rounds_finished <= rounds_yielded:
                    continue
                rounds_yielded = rounds_finished
                try:
                    yield self.snapshot()
                except GeneratorExit:
                    collector.dismiss()
                    raise
        yield self.snapshot()

    def _add(self, batch: list[HostRecord]) -> None:
        self._records += batch
        for host, record in batch:
            if isinstance(record, RoundEnd):
                self._rounds_by_host[host] += 1
            elif isinstance(record, Hello):
                self._rounds_by_host[host] = 0
            elif isinstance(record, End | Lost):
                del self._rounds_by_host[host]
        if len(self._transport.hosts) < self._host_count:
            self._forget_aliases()

    def _forget_aliases(self) -> None:
        """Stop waiting for the names that the transport has dropped, because they are second names of a host."""
        self._host_count = len(self._transport.hosts)
        for alias in self._rounds_by_host.keys() - set(self._transport.hosts):
            del self._rounds_by_host[alias]

    @without_cycle_collection()
    def snapshot(self) -> Snapshot:
        """Return what has arrived. Raises StacktreeError if that holds no rank."""
        assembly = Assembly(self._transport)
        for host, record in self._records:
            assembly.add(host, record)
        for host in self._rounds_by_host:
            assembly.finish_early(host)
        snapshot = assembly.snapshot()
        return replace(snapshot, job=replace(snapshot.job, patience=self._request.patience))
