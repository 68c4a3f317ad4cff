"""Takes all the evidence that was asked for from a running job."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace

from stacktree.analysis import Rules
from stacktree.fanout import Depth, Request, Target
from stacktree.fanout.targets import resolve
from stacktree.flow.patience import first_look
from stacktree.model.snapshot import Snapshot


def snapshots(
    target: Target,
    request: Request,
    depth: Depth,
    rules: Rules,
    tell: Callable[[str], None] | None = None,
    progress: Callable[[int, int], None] | None = None,
) -> Iterator[Snapshot]:
    """Yield the plain samples, and then the snapshot after each deeper look. The last one holds everything."""
    request = replace(request, counters=rules.counter_rules)
    transport = resolve(target, request.timeout)
    snapshot = first_look(transport, request, rules, tell, progress)
    yield snapshot
    if depth:
        from stacktree.flow.deeper import stages

        yield from stages(transport, snapshot, request, depth, rules, tell or _say_nothing)


def _say_nothing(message: str) -> None:
    pass
