"""The tree as folded stacks, for flame graph tools: `outer;inner 12`, where 12 counts ranks times samples."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cache

from stacktree.model.report import Report
from stacktree.model.tree import Location, Trace
from stacktree.render.safe import plain


def render(report: Report) -> bytes:
    return "".join(_lines(report)).encode()


def _lines(report: Report) -> Iterator[str]:
    """Yield a line for each stack, depth first."""
    nodes = report.tree.nodes
    if not nodes:
        return
    name = cache(_name)
    path: list[str] = []
    pending = [(0, 0)]  # a node's index, and its depth
    while pending:
        index, depth = pending.pop()
        node = nodes[index]
        path[depth:] = [name(node.location)]
        if node.traces:
            stack = ";".join(path[1:]) or "[hidden]"
            yield f"{stack} {sum(_weight(trace, report) for trace in node.traces)}\n"
        pending += ((child, depth + 1) for child in reversed(node.children))


def _weight(trace: Trace, report: Report) -> int:
    samples = 1 if report.options.sample else len(trace.samples)
    return len(trace.members) * samples


def _name(location: Location) -> str:
    """Return the frame as py-spy writes it. The format has no way to quote its separator."""
    place = f"{location.path}:{location.line}" if location.line else location.path
    if location.kind == "note":
        name = f"[{location.function}]"
    elif place:
        name = f"{location.function} ({place})"
    else:
        name = location.function
    return plain(name).replace(";", ",").strip() or "?"
