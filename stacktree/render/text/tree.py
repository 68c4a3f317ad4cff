"""The call tree in a terminal: each branch under its ranks, outermost frame first."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from stacktree.model.report import Report
from stacktree.model.tree import Location
from stacktree.render import words
from stacktree.render.folding import Fold
from stacktree.render.outline import Branch, Ending, outline
from stacktree.render.text.lines import FAINT, SUSPECT, Line, Span, fit, length, pad, span, wrap

SIZES = ((8, 12), (8, 6), (6, 6), (4, 6), (3, 6), (2, 5))  # stacks and rows; see `outline`
LINES, LINES_OF_MANY = 36, 24  # a tree that cannot be shown whole is only a sample, and gets less room
SHORTEST_SOURCE = 16


class Glyphs(NamedTuple):
    fork: str
    last: str
    stem: str
    end: str


UNICODE = Glyphs("├─ ", "└─ ", "│", "└▸ ")
ASCII = Glyphs("|- ", "`- ", "|", "=> ")


class Row(NamedTuple):
    guides: str
    text: Line
    source: str = ""


def tree(report: Report, width: int, glyphs: Glyphs) -> list[Line]:
    if not report.traces:
        return []
    title = words.tree_title(report)
    if not report.tree.nodes[0].members:
        return wrap([], [span(f"{title}: no stacks.", FAINT)], width)
    root = outline(report, SIZES, _fits)
    rows = list(_rows(report, root, "", "", glyphs))
    lines = wrap([], [span(title, "bold")], width) + _with_sources(rows, width)
    if not root.is_whole():
        lines += wrap([], [Span("See the other stacks with --ranks, --focus or --format html.", FAINT)], width)
    return lines


def _fits(root: Branch) -> bool:
    lines = sum(1 + len(each.rows) + len(each.endings) + bool(each.omitted) for each in root.walk())
    return lines <= (LINES if root.is_whole() else LINES_OF_MANY)


def _rows(report: Report, branch: Branch, first: str, rest: str, glyphs: Glyphs) -> Iterator[Row]:
    guilty = all(report.classes[index].suspect for index in branch.classes) and branch.suspect
    yield Row(first, [span(words.who(branch.members), SUSPECT if guilty else "bold")])
    inner = rest + (f"{glyphs.stem} " if branch.children or branch.omitted else "  ")
    yield from (_frame(row, inner) for row in branch.rows)
    yield from (Row(inner, _ending(report, ending, glyphs)) for ending in branch.endings)
    for child in branch.children:
        if child is branch.children[-1] and not branch.omitted:
            yield from _rows(report, child, rest + glyphs.last, rest + "   ", glyphs)
        else:
            yield from _rows(report, child, rest + glyphs.fork, f"{rest}{glyphs.stem}  ", glyphs)
    if branch.omitted:
        yield Row(rest + glyphs.last, [span(f"... {branch.omitted}: {words.who(branch.omitted.members)}", FAINT)])


def _frame(row: Location | Fold, guides: str) -> Row:
    if isinstance(row, Fold):
        return Row(guides, [span(f"... {row}", FAINT)])
    if row.kind == "note":
        return Row(guides, [span(f"[{row.function}]")])
    return Row(guides, [span(words.frame(row), FAINT if row.library else "")], "" if row.library else row.source)


def _ending(report: Report, ending: Ending, glyphs: Glyphs) -> Line:
    style = FAINT if ending.rank_class is None else SUSPECT if report.classes[ending.rank_class].suspect else ""
    return [span(glyphs.end + ending.text, style)]


def _with_sources(rows: list[Row], width: int) -> list[Line]:
    # In a very deep tree the outer guides give way to the text.
    heads = [[Span(row.guides[max(len(row.guides) // 3 - width // 10, 0) * 3 :], FAINT), *row.text] for row in rows]
    ends = (length(head) for head, row in zip(heads, rows, strict=True) if row.source)
    column = min(max(ends, default=0), width // 2) + 2
    lines = []
    for head, row in zip(heads, rows, strict=True):
        start = max(column, length(head) + 2)
        room = row.source and width - start >= SHORTEST_SOURCE
        lines.append(fit([*pad(head, start), span(row.source, FAINT)] if room else head, width))
    return lines
