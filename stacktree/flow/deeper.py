"""A deeper look at a job, in stages of rising risk: RAS, then the tools that pause ranks."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator

from msgspec.structs import replace

from stacktree.analysis import Rules, analyze
from stacktree.fanout import Depth, Request, deep
from stacktree.fanout.transports.base import Transport
from stacktree.model.errors import StacktreeError
from stacktree.model.recorders import merge_ledgers
from stacktree.model.report import Report
from stacktree.model.snapshot import Node, Process, Snapshot
from stacktree.readers.formats import ras
from stacktree.util.words import count

MAX_SUSPECTS = 16
MAX_CLASSES = 16


def stages(
    transport: Transport, snapshot: Snapshot, request: Request, depth: Depth, rules: Rules, tell: Callable[[str], None]
) -> Iterator[Snapshot]:
    """Yield the snapshot after each stage, so that it can be saved before the next. A failure becomes a note in it."""
    request = dataclasses.replace(request, patience=0)

    def look(snapshot: Snapshot, tools: Depth, chosen: deep.Chosen) -> Snapshot:
        tell(_announcement(tools, chosen))
        return deep.look_deeper(transport, request, tools, snapshot, chosen, tell)

    try:
        if depth.ras:  # first, because after a long pause RAS would report the paused ranks as lost
            snapshot = _with_ras(snapshot, transport, request)
            yield snapshot
        if depth.gdb:
            # Take every rank that is not Python: they have no stacks yet, and so no classes to choose from.
            chosen = deep.not_python(snapshot)
            if chosen:
                snapshot = look(snapshot, Depth(gdb=True), chosen)
                yield snapshot
        if depth.pauses:
            chosen = choose(snapshot, analyze(snapshot, rules), depth)
            if chosen:
                yield look(snapshot, depth, chosen)
    except StacktreeError as error:
        yield _noted(snapshot, f"The deeper look failed. {error}")


def choose(snapshot: Snapshot, report: Report, depth: Depth) -> deep.Chosen:
    """Return the suspects and one rank of each class. Of a rank that is not Python, only the GPU is left to see."""
    suspects = report.verdict.processes[:MAX_SUSPECTS]
    representatives = [group.representative for group in report.classes[:MAX_CLASSES]]
    wanted = {(place.host, place.pid) for place in (*suspects, *representatives) if place}

    def is_wanted(node: Node, process: Process) -> bool:
        has_more_to_show = depth.cuda_gdb if _has_native_stack(process) else deep.is_python(process)
        if not has_more_to_show:
            return False
        return depth.all_ranks or (node.host, process.pid) in wanted

    return deep.living_where(snapshot, is_wanted)


def _has_native_stack(process: Process) -> bool:
    threads = process.samples[-1].view.threads
    return bool(threads) and any(frame.kind == "native" for frame in threads[0].frames)


def _with_ras(snapshot: Snapshot, transport: Transport, request: Request) -> Snapshot:
    answers, problem = deep.ask_ras(transport, request, snapshot)
    if not answers:
        return _noted(snapshot, f"No RAS report from {problem}.")
    try:
        return replace(snapshot, ledger=merge_ledgers([snapshot.ledger, ras.ledger(answers, snapshot)]))
    except StacktreeError as error:
        return _noted(snapshot, str(error))


def _noted(snapshot: Snapshot, note: str) -> Snapshot:
    return replace(snapshot, notes=(*snapshot.notes, note))


def _announcement(depth: Depth, chosen: deep.Chosen) -> str:
    ranks = sum(map(len, chosen.values()))
    if depth.cuda_gdb:
        return (
            f"Pausing {count(ranks, 'rank')} for cuda-gdb. This can take minutes. "
            "Do not kill cuda-gdb: that can kill the ranks."
        )
    return f"Pausing {count(ranks, 'rank')} briefly for native stacks."
