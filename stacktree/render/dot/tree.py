"""The call tree in the picture: a box per branch, with its ranks on the arrow that leads to it."""

from __future__ import annotations

from collections.abc import Iterator

from stacktree.model.ranks import Members
from stacktree.model.report import Report
from stacktree.model.tree import Location
from stacktree.render import words
from stacktree.render.dot.markup import ALARM, GREY, RULE, Font, arrow, cell, nested, panel, statement, table, tooltip
from stacktree.render.frame_runs import Fold
from stacktree.render.outline import Omitted, OutlineSize, StackEnd, TreeBranch, outline
from stacktree.render.palette import Swatch, unlettered
from stacktree.util.words import count

SIZES = (
    OutlineSize(7, 10),
    OutlineSize(7, 5),
    OutlineSize(5, 5),
    OutlineSize(4, 5),
    OutlineSize(3, 5),
    OutlineSize(2, 5),
)
# The most that stay legible on a page.
MAX_BOXES = 13
MAX_LEVELS = 4
MAX_ROWS = 60
MAX_SIDE_BY_SIDE = 3
TOOLTIP_FRAMES = 80
TOOLTIP_RANKS = 8000  # characters
FAINT = Font(colour=GREY)


class TreeDrawing:
    def __init__(self, report: Report, colours: dict[int, Swatch]) -> None:
        self.report = report
        self.colours = colours
        self.root = outline(report, SIZES, _fits)
        side_by_side = _leaves(self.root)
        if report.waits:
            side_by_side += 1
        # So that a bushy tree keeps the shape of a page.
        self.sideways = side_by_side > max(MAX_SIDE_BY_SIDE, _depth(self.root))

    def statements(self) -> list[str]:
        if not self.report.traces:
            return []
        if self.root.members:
            body = list(self._branch(self.root, "n"))
        else:
            body = [statement("empty", label=f"<{table([cell('No stacks.', FAINT)])}>")]
        if self.sideways:
            body.reverse()  # Graphviz then puts what comes first at the bottom
        return panel("tree", words.tree_title(self.report), body)

    def _branch(self, branch: TreeBranch, name: str) -> Iterator[str]:
        yield statement(name, label=f"<{self._box(branch)}>", tooltip=tooltip(_tooltip_lines(branch)))
        for number, child in enumerate(branch.children):
            yield from self._branch(child, f"{name}_{number}")
            yield _edge(name, f"{name}_{number}", child.members, child.suspect)
        if branch.omitted:
            yield from _omitted(branch.omitted, name)

    def _box(self, branch: TreeBranch) -> str:
        is_root = branch is self.root
        rows = []
        if is_root:  # it has no arrow to carry its ranks
            rows.append(cell(words.who(branch.members), Font(bold=True), colspan=2))
        rows += self._frames(branch)
        content = [nested(table(rows, cellpadding=1), cellpadding=5), *map(self._ending, branch.endings)]
        shared_by_all = is_root and bool(branch.children)
        if branch.suspect and not shared_by_all:
            return table(content, border=3, color=ALARM, bgcolor="#fff6ef")
        return table(content, border=1, color=RULE, bgcolor="#f7f8fa")

    def _frames(self, branch: TreeBranch) -> Iterator[str]:
        # Only the classes' own lines show their source; in a recursion, the innermost.
        sites = {self.report.classes[index].site for index in branch.classes}
        last_position = {row: position for position, row in enumerate(branch.rows)}
        for position, row in enumerate(branch.rows):
            is_innermost = position == last_position[row]
            yield from self._frame(row, with_source=is_innermost and row in sites)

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

    def _ending(self, ending: StackEnd) -> str:
        if ending.rank_class is None:
            return cell(ending.text, FAINT, cellpadding=5)
        swatch = self.colours.get(ending.rank_class) or unlettered(self.report.classes[ending.rank_class])
        text = f"{swatch.letter}  {ending.text}".strip()
        return cell(text, Font(colour=swatch.ink, bold=True), 52, bgcolor=swatch.colour, cellpadding=5)


def _fits(root: TreeBranch) -> bool:
    branches = list(root.walk())
    boxes = len(branches) + sum(1 for branch in branches if branch.omitted)
    rows = sum(len(branch.rows) for branch in branches)
    if boxes > MAX_BOXES or rows > MAX_ROWS:
        return False
    return root.is_whole() or _depth(root) <= MAX_LEVELS


def _leaves(branch: TreeBranch) -> int:
    """Return the number of boxes that have none below them."""
    leaves = sum(map(_leaves, branch.children)) if branch.children else 1
    return leaves + 1 if branch.omitted else leaves


def _depth(branch: TreeBranch) -> int:
    return 1 + max(map(_depth, branch.children), default=0)


def _edge(tail: str, head: str, members: Members, suspect: bool) -> str:
    return arrow(tail, head, words.who(members, 24), tooltip([words.who(members, TOOLTIP_RANKS)]), suspect)


def _omitted(omitted: Omitted, parent: str) -> Iterator[str]:
    box = table([cell(f"... {omitted}", FAINT)], border=1, color=RULE, style="dashed", cellpadding=5)
    yield statement(f"{parent}_more", label=f"<{box}>", tooltip='"report.html shows all stacks"')
    yield _edge(parent, f"{parent}_more", omitted.members, suspect=False)


def _tooltip_lines(branch: TreeBranch) -> list[str]:
    """Return the branch's ranks, and its frames with their full paths."""
    frames: list[Location] = []
    for row in branch.rows:
        frames += row.locations if isinstance(row, Fold) else [row]
    lines = [words.who(branch.members, TOOLTIP_RANKS // 2)]
    if len(frames) > TOOLTIP_FRAMES:
        lines.append(f"... {count(len(frames) - TOOLTIP_FRAMES, 'frame')}")
    for frame in frames[-TOOLTIP_FRAMES:]:
        place = f"{frame.file}:{frame.line}" if frame.line else frame.file
        lines.append(f"{frame.function} {place}")
    return lines
