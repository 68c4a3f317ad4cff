"""The call tree in a terminal: each branch under its ranks, outermost frame first."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from stacktree.model.report import Report
from stacktree.model.tree import Location
from stacktree.render import words
from stacktree.render.frame_runs import Fold
from stacktree.render.outline import OutlineSize, StackEnd, TreeBranch, outline
from stacktree.render.text.lines import FAINT, SUSPECT, Line, Span, fit, length, pad, span, wrap

SIZES = (
    OutlineSize(8, 12),
    OutlineSize(8, 6),
    OutlineSize(6, 6),
    OutlineSize(4, 6),
    OutlineSize(3, 6),
    OutlineSize(2, 5),
)
MAX_LINES = 36
MAX_LINES_OF_A_PART = 24  # a tree that cannot be shown whole gets less room
GUIDE_WIDTH = 3  # for each level of the tree
SHORTEST_SOURCE = 16


class Glyphs(NamedTuple):
    fork: str
    last: str
    stem: str
    end: str


UNICODE = Glyphs("├─ ", "└─ ", "│", "└▸ ")
ASCII = Glyphs("|- ", "`- ", "|", "=> ")


class TreeRow(NamedTuple):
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


def _fits(root: TreeBranch) -> bool:
    lines = 0
    for branch in root.walk():
        lines += 1 + len(branch.rows) + len(branch.endings)
        if branch.omitted:
            lines += 1
    return lines <= (MAX_LINES if root.is_whole() else MAX_LINES_OF_A_PART)


def _rows(report: Report, branch: TreeBranch, first: str, rest: str, glyphs: Glyphs) -> Iterator[TreeRow]:
    """Yield the branch and all below it. `first` has the guides of its first row, and `rest` those of the others."""
    yield TreeRow(first, _ranks(report, branch))
    yield from _frames_and_endings(report, branch, rest, glyphs)
    for child in branch.children:
        is_last = child is branch.children[-1] and not branch.omitted
        if is_last:
            yield from _rows(report, child, rest + glyphs.last, rest + "   ", glyphs)
        else:
            yield from _rows(report, child, rest + glyphs.fork, f"{rest}{glyphs.stem}  ", glyphs)
    if branch.omitted:
        yield TreeRow(rest + glyphs.last, [span(f"... {branch.omitted}: {words.who(branch.omitted.members)}", FAINT)])


def _ranks(report: Report, branch: TreeBranch) -> Line:
    only_suspects = branch.suspect and all(report.classes[index].suspect for index in branch.classes)
    return [span(words.who(branch.members), SUSPECT if only_suspects else "bold")]


def _frames_and_endings(report: Report, branch: TreeBranch, guides: str, glyphs: Glyphs) -> Iterator[TreeRow]:
    goes_on_below = branch.children or branch.omitted
    guides += f"{glyphs.stem} " if goes_on_below else "  "
    for row in branch.rows:
        yield _frame(row, guides)
    for ending in branch.endings:
        yield TreeRow(guides, _ending(report, ending, glyphs))


def _frame(row: Location | Fold, guides: str) -> TreeRow:
    if isinstance(row, Fold):
        return TreeRow(guides, [span(f"... {row}", FAINT)])
    if row.kind == "note":
        return TreeRow(guides, [span(f"[{row.function}]")])
    if row.library:
        return TreeRow(guides, [span(words.frame(row), FAINT)])
    return TreeRow(guides, [span(words.frame(row))], row.source)


def _ending(report: Report, ending: StackEnd, glyphs: Glyphs) -> Line:
    if ending.rank_class is None:
        style = FAINT
    elif report.classes[ending.rank_class].suspect:
        style = SUSPECT
    else:
        style = ""
    return [span(glyphs.end + ending.text, style)]


def _with_sources(rows: list[TreeRow], width: int) -> list[Line]:
    """Return the rows as lines, with their source in one column where there is room."""
    heads = [[Span(_inner_guides(row.guides, width), FAINT), *row.text] for row in rows]
    ends = [length(head) for head, row in zip(heads, rows, strict=True) if row.source]
    column = min(max(ends, default=0), width // 2) + 2
    lines = []
    for line, row in zip(heads, rows, strict=True):
        start = max(column, length(line) + 2)
        if row.source and width - start >= SHORTEST_SOURCE:
            line = [*pad(line, start), span(row.source, FAINT)]
        lines.append(fit(line, width))
    return lines


def _inner_guides(guides: str, width: int) -> str:
    """Return the guides that there is room for. In a very deep tree, the outer ones give way to the text."""
    levels = len(guides) // GUIDE_WIDTH
    dropped = max(levels - width // 10, 0)
    return guides[dropped * GUIDE_WIDTH :]
