"""Samples a job until it moves, until it is clear that it cannot, or until the patience is over."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import closing

from stacktree.analysis import Rules
from stacktree.analysis.explain.verdict import provisional
from stacktree.fanout import Request, collect
from stacktree.fanout.patient import PatientCollector
from stacktree.fanout.transports.base import Transport
from stacktree.model.errors import StacktreeError
from stacktree.model.snapshot import Snapshot
from stacktree.util.words import duration


def first_look(
    transport: Transport,
    request: Request,
    rules: Rules,
    tell: Callable[[str], None] | None = None,
    progress: Callable[[int, int], None] | None = None,
) -> Snapshot:
    """Return the plain samples. With `tell`, a user is waiting: they get the answer so far, and may press Ctrl-C."""
    if not request.patience:
        return collect(transport, request, progress)
    look = PatientCollector(transport, request)
    told = False
    try:
        with closing(look.snapshots(progress)) as snapshots:
            for snapshot in snapshots:
                answer = provisional(snapshot, rules)
                if answer is None:
                    break
                if tell and not told:
                    tell(f"So far: {answer}")
                    tell(f"Waiting up to {duration(request.patience)} to see if the job moves. Ctrl-C reports now.")
                told = True
    except KeyboardInterrupt:
        if tell is None:
            raise
        try:
            return look.snapshot()
        except StacktreeError:
            raise KeyboardInterrupt from None
    return snapshot
