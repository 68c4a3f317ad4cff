"""Starts the agent on every node of a job and turns the answers into a snapshot.

A `Target` resolves to a `Transport`, the collector streams each node's records through it, and assembly joins them.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from typing import TYPE_CHECKING

from stacktree.fanout.request import Depth, Request
from stacktree.model.target import Target

if TYPE_CHECKING:
    from stacktree.fanout.collector import HostRecord
    from stacktree.fanout.transports.base import Transport
    from stacktree.fanout.wire import Record
    from stacktree.model.snapshot import Snapshot

__all__ = ["Depth", "Request", "Target", "collect"]


def collect(
    target: Target | Transport,
    request: Request,
    progress: Callable[[int, int], None] | None = None,
    listen: Callable[[str, Record], None] | None = None,
) -> Snapshot:
    """Return the job's snapshot. Raises StacktreeError if no rank is found at all.

    `progress` gets the nodes done and the nodes in all. `listen` gets each host's records.
    """
    from stacktree.fanout.assembly import assemble
    from stacktree.fanout.collector import Collector
    from stacktree.fanout.targets import resolve

    transport = resolve(target, request.timeout) if isinstance(target, Target) else target
    with closing(Collector(transport, request).stream(progress)) as records:
        if listen:
            return assemble(transport, _with_listener(records, listen))
        return assemble(transport, records)


def _with_listener(records: Iterable[HostRecord], listen: Callable[[str, Record], None]) -> Iterator[HostRecord]:
    for host, record in records:
        listen(host, record)
        yield host, record
