"""The tree as folded stacks, for flame graph tools: `outer;inner 12`, where 12 counts ranks times samples."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cache

from stacktree.model.report import Report
from stacktree.model.tree import Location
from stacktree.render.safe import plain


def render(report: Report) -> bytes:
    return "".join(_lines(report)).encode()


def _lines(report: Report) -> Iterator[str]:
    nodes, name = report.tree.nodes, cache(_name)
    path: list[str] = []
    pending = [(0, 0)] if nodes else []
    while pending:
        index, depth = pending.pop()
        node = nodes[index]
        path[depth:] = [name(node.location)]
        if node.traces:
            weight = sum(
                len(each.members) * (1 if report.options.sample else len(each.samples)) for each in node.traces
            )
            yield f"{';'.join(path[1:]) or '[hidden]'} {weight}\n"
        pending += ((child, depth + 1) for child in reversed(node.children))


def _name(location: Location) -> str:
    """As py-spy writes it. The format has no way to quote its separator."""
    place = f"{location.path}:{location.line}" if location.line else location.path
    if location.kind == "note":
        name = f"[{location.function}]"
    else:
        name = f"{location.function} ({place})" if place else location.function
    return plain(name).replace(";", ",").strip() or "?"
