"""Starts the agent on every node of a job and turns the answers into a snapshot.

A `Target` resolves to a `Transport`, the collector streams each node's records through it, and assembly joins them.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import closing
from typing import TYPE_CHECKING

from stacktree.fanout.request import Depth, Request
from stacktree.model.target import Target

if TYPE_CHECKING:
    from stacktree.fanout.transports.base import Transport
    from stacktree.model.snapshot import Snapshot

__all__ = ["Depth", "Request", "Target", "collect"]


def collect(
    target: Target | Transport, request: Request, progress: Callable[[int, int], None] | None = None
) -> Snapshot:
    """`progress` gets the nodes done and the nodes in all. Raises StacktreeError if no rank is found at all."""
    from stacktree.fanout.assembly import assemble
    from stacktree.fanout.collector import Collector
    from stacktree.fanout.targets import resolve

    transport = resolve(target, request.timeout) if isinstance(target, Target) else target
    with closing(Collector(transport, request).stream(progress)) as records:
        return assemble(transport, records)
