"""The call tree in the picture: a box per branch, with its ranks on the arrow that leads to it."""

from __future__ import annotations

from collections.abc import Iterator

from stacktree.model.ranks import Members
from stacktree.model.report import Report
from stacktree.model.tree import Location
from stacktree.render import words
from stacktree.render.dot.markup import ALARM, GREY, RULE, Font, arrow, cell, nested, panel, statement, table, tooltip
from stacktree.render.folding import Fold
from stacktree.render.outline import Branch, Ending, Omitted, outline
from stacktree.render.palette import Swatch, unlettered

SIZES = ((7, 10), (7, 5), (5, 5), (4, 5), (3, 5), (2, 5))  # stacks and rows; see `outline`
BOXES, LEVELS, ROWS = 13, 4, 60  # the most that stay legible on a page
WIDEST = 3  # ends side by side
TOOLTIP_FRAMES, TOOLTIP_RANKS = 80, 8000
FAINT = Font(colour=GREY)


class TreeDrawing:
    def __init__(self, report: Report, colours: dict[int, Swatch]) -> None:
        self.report = report
        self.colours = colours
        self.root = outline(report, SIZES, _fits)
        ends = sum((not branch.children) + bool(branch.omitted) for branch in self.root.walk())
        # So that a bushy tree keeps the shape of a page.
        self.sideways = ends + bool(report.waits) > max(WIDEST, _depth(self.root))

    def statements(self) -> list[str]:
        if not self.report.traces:
            return []
        nothing = statement("empty", label=f"<{table([cell('No stacks.', FAINT)])}>")
        body = list(self._branch(self.root, "n")) if self.root.members else [nothing]
        # Sideways, Graphviz puts what comes first at the bottom.
        return panel("tree", words.tree_title(self.report), reversed(body) if self.sideways else body)

    def _branch(self, branch: Branch, name: str) -> Iterator[str]:
        yield statement(name, label=f"<{self._box(branch)}>", tooltip=tooltip(_paths(branch)))
        for number, child in enumerate(branch.children):
            yield from self._branch(child, f"{name}_{number}")
            yield _edge(name, f"{name}_{number}", child.members, child.suspect)
        if branch.omitted:
            yield from _omitted(branch.omitted, name)

    def _box(self, branch: Branch) -> str:
        rows = [cell(words.who(branch.members), Font(bold=True), colspan=2)] if branch is self.root else []
        sites = {self.report.classes[index].site for index in branch.classes}
        innermost = {row: at for at, row in enumerate(branch.rows) if row in sites}.values()
        rows += (row for at, each in enumerate(branch.rows) for row in self._frame(each, with_source=at in innermost))
        alarming = branch.suspect and (branch is not self.root or not branch.children)
        return table(
            [nested(table(rows, cellpadding=1), cellpadding=5), *map(self._ending, branch.endings)],
            border=3 if alarming else 1,
            color=ALARM if alarming else RULE,
            bgcolor="#fff6ef" if alarming else "#f7f8fa",
        )

    def _frame(self, row: Location | Fold, with_source: bool) -> Iterator[str]:
        if isinstance(row, Fold):
            yield cell(f"... {row}", FAINT, 52, colspan=2)
        elif row.kind == "note":
            yield cell(f"[{row.function}]", Font(), 52, colspan=2)
        else:
            name = cell(words.function(row, 28), FAINT if row.library else Font(bold=True), 28)
            yield name + cell(row.place(), FAINT, 30)
            if row.source and with_source:
                yield cell(f"  {row.source}", Font(), 52, colspan=2)

    def _ending(self, ending: Ending) -> str:
        if ending.rank_class is None:
            return cell(ending.text, FAINT, cellpadding=5)
        swatch = self.colours.get(ending.rank_class) or unlettered(self.report.classes[ending.rank_class])
        text = f"{swatch.letter}  {ending.text}".strip()
        return cell(text, Font(colour=swatch.ink, bold=True), 52, bgcolor=swatch.colour, cellpadding=5)


def _fits(root: Branch) -> bool:
    boxes = sum(1 + bool(branch.omitted) for branch in root.walk())
    rows = sum(len(branch.rows) for branch in root.walk())
    return boxes <= BOXES and rows <= ROWS and (root.is_whole() or _depth(root) <= LEVELS)


def _depth(branch: Branch) -> int:
    return 1 + max(map(_depth, branch.children), default=0)


def _edge(tail: str, head: str, members: Members, suspect: bool) -> str:
    return arrow(tail, head, words.who(members, 24), tooltip([words.who(members, TOOLTIP_RANKS)]), suspect)


def _omitted(omitted: Omitted, parent: str) -> Iterator[str]:
    box = table([cell(f"... {omitted}", FAINT)], border=1, color=RULE, style="dashed", cellpadding=5)
    yield statement(f"{parent}_more", label=f"<{box}>", tooltip='"report.html has them all"')
    yield _edge(parent, f"{parent}_more", omitted.members, suspect=False)


def _paths(branch: Branch) -> list[str]:
    frames = [each for row in branch.rows for each in (row.locations if isinstance(row, Fold) else (row,))]
    skipped = [f"... {words.count(len(frames) - TOOLTIP_FRAMES, 'frame')}"] if len(frames) > TOOLTIP_FRAMES else []
    lines = [f"{each.function} {each.file}{f':{each.line}' if each.line else ''}" for each in frames[-TOOLTIP_FRAMES:]]
    return [words.who(branch.members, TOOLTIP_RANKS // 2), *skipped, *lines]
