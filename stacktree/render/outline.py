"""Cuts a report down to what fits one screen or one picture, and counts what was left out."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby

from stacktree.model.ranks import Members
from stacktree.model.report import RankClass, Report, Wait
from stacktree.model.tree import Location, TreeNode
from stacktree.render import words


@dataclass(frozen=True)
class Fold:
    """Frames that are shown as one row."""

    locations: tuple[Location, ...]

    def __str__(self) -> str:
        library = all(each.library for each in self.locations)
        origins = list(dict.fromkeys(filter(None, map(_origin, self.locations))))
        names = ", ".join(origins[:3]) + (", ..." if len(origins) > 3 else "")
        size = words.count(len(self.locations), "library frame" if library else "frame")
        return f"{size} in {names}" if names else size


def _origin(location: Location) -> str:
    """The package of a library frame, or the file of the user's."""
    if location.library and not location.path.startswith("/"):
        return location.path.partition("/")[0].removesuffix(".py")
    return location.path.rpartition("/")[2]


@dataclass(frozen=True)
class Omitted:
    """Stacks that leave a branch and are not shown."""

    stacks: int
    members: Members

    def __str__(self) -> str:
        return words.count(self.stacks, "more stack")


@dataclass
class Branch:
    """A chain of frames with no fork that is shown."""

    members: Members
    suspect: bool
    classes: tuple[int, ...]  # those that pass through
    ending: tuple[int, ...]  # those with a stack that ends at the last row
    rows: list[Location | Fold]
    children: list[Branch] = field(default_factory=list)
    omitted: Omitted | None = None

    def walk(self) -> Iterator[Branch]:
        yield self
        for child in self.children:
            yield from child.walk()


def leading_classes(classes: Sequence[RankClass], limit: int) -> list[int]:
    """The indices of the first `limit` classes, except that many suspects leave room for those they hold up."""
    suspects = [index for index, each in enumerate(classes) if each.suspect]
    others = [index for index, each in enumerate(classes) if not each.suspect]
    suspects = suspects[: limit - min(len(others), limit // 3)]
    return sorted(suspects + others[: limit - len(suspects)])


def classes_besides(classes: Sequence[RankClass], shown: Sequence[int]) -> list[RankClass]:
    return [each for index, each in enumerate(classes) if index not in shown]


def leading_waits(waits: Sequence[Wait], limit: int) -> tuple[list[Wait], list[Wait]]:
    """Those before and those after the gap. The end of a chain is its cause, and that of a cycle closes it."""
    ordered = waits_in_order(waits)
    cycles = [wait for wait in ordered if wait.in_cycle]
    if len(ordered) <= limit or 0 < len(cycles) <= limit:
        return ordered[:limit], []
    chain = cycles or _first_chain(ordered)
    if len(chain) <= limit:
        return ordered[:limit], []
    return chain[: limit // 2], chain[limit // 2 - limit :]


def _first_chain(ordered: list[Wait]) -> list[Wait]:
    breaks = (at for at in range(1, len(ordered)) if ordered[at - 1].awaited != ordered[at].waiter)
    return ordered[: next(breaks, None)]


def waits_in_order(waits: Sequence[Wait]) -> list[Wait]:
    """Cycles first, and each wait followed by that of the ranks it waits for, so that chains read in order."""
    awaited = {wait.awaited for wait in waits}
    starts = sorted(waits, key=lambda wait: (not wait.in_cycle, wait.waiter in awaited, wait.waiter.order()))
    following = {wait.waiter: wait for wait in reversed(starts)}
    ordered: dict[Wait, None] = {}
    for start in starts:
        wait: Wait | None = start
        while wait and wait not in ordered:
            ordered[wait] = None
            wait = following.get(wait.awaited)
    return list(ordered)


def outline(report: Report, stacks: int, rows: int) -> Branch:
    """The tree with at most `stacks` ends, and at most `rows` rows in a branch."""
    return _Pruner(report, stacks, rows).branch(0)


class _Pruner:
    def __init__(self, report: Report, stacks: int, rows: int) -> None:
        self.nodes = report.tree.nodes
        self.rows = rows
        self.ends = _leading_ends(report, stacks)
        self.kept = _with_ancestors(self.nodes, self.ends)

    def branch(self, start: int) -> Branch:
        chain = self._chain(start)
        first, last = self.nodes[start], chain[-1]
        locations = [self.nodes[index].location for index in chain if index]  # the root is no frame
        return Branch(
            first.members,
            first.suspect,
            first.classes,
            self.nodes[last].ending if last in self.ends else (),
            _shorten(_fold_libraries(locations), self.rows),
            [self.branch(child) for child in self._kept_children(last)],
            self._omitted(chain),
        )

    def _kept_children(self, index: int) -> list[int]:
        return [child for child in self.nodes[index].children if child in self.kept]

    def _chain(self, start: int) -> list[int]:
        """Down to the next fork that is shown, or else to the last that is not: below it, the rank set is exact."""
        chain = [start]
        while chain[-1] not in self.ends and len(children := self._kept_children(chain[-1])) == 1:
            chain.append(children[0])
        losses = [depth for depth, index in enumerate(chain) if self._loses_stacks(index)]
        return chain[: losses[-1] + 1] if losses else chain

    def _loses_stacks(self, index: int) -> bool:
        return self._ends_unseen(index) or not self.kept.issuperset(self.nodes[index].children)

    def _ends_unseen(self, index: int) -> bool:
        return bool(self.nodes[index].ending) and index not in self.ends

    def _omitted(self, chain: list[int]) -> Omitted | None:
        cut = [child for index in chain for child in self.nodes[index].children if child not in self.kept]
        unseen = sum(map(self._ends_unseen, chain))
        if not cut and not unseen:
            return None
        groups = [self.nodes[child].members for child in cut] + ([self._left_behind(chain)] if unseen else [])
        return Omitted(unseen + _count_ends(self.nodes, cut), Members.union(groups))

    def _left_behind(self, chain: list[int]) -> Members:
        entered = self.nodes[chain[0]].members
        onward = Members.union(self.nodes[child].members for child in self.nodes[chain[-1]].children)
        return Members(entered.ranks - onward.ranks, tuple(sorted({*entered.unranked} - {*onward.unranked})))


def _leading_ends(report: Report, limit: int) -> set[int]:
    """Every leading class gets its commonest stack before any gets a second."""
    nodes = report.tree.nodes
    by_class = defaultdict(list)
    for index, node in enumerate(nodes):
        for rank_class in node.ending:
            by_class[rank_class].append(index)
    present = sorted(by_class)
    leading = set(leading_classes([report.classes[each] for each in present], limit))
    ranked = sorted(
        (position not in leading, turn, position, end)
        for position, rank_class in enumerate(present)
        for turn, end in enumerate(sorted(by_class[rank_class], key=lambda end: -len(nodes[end].members)))
    )
    return set(list(dict.fromkeys(end for *_, end in ranked))[:limit])


def _with_ancestors(nodes: Sequence[TreeNode], ends: set[int]) -> set[int]:
    parents = {child: index for index, node in enumerate(nodes) for child in node.children}
    kept = {0}
    for index in ends:
        while index not in kept:
            kept.add(index)
            index = parents[index]
    return kept


def _count_ends(nodes: Sequence[TreeNode], roots: list[int]) -> int:
    pending, ends = list(roots), 0
    while pending:
        node = nodes[pending.pop()]
        ends += bool(node.ending)
        pending += node.children
    return ends


def _fold_libraries(locations: list[Location]) -> list[Location | Fold]:
    """The last frame stays: it is where the stacks part or end."""
    rows: list[Location | Fold] = []
    for library, group in groupby(locations[:-1], key=lambda each: each.library and each.kind != "note"):
        run = tuple(group)
        rows += [Fold(run)] if library and len(run) > 1 else run
    return [*rows, *locations[-1:]]


def _shorten(rows: list[Location | Fold], limit: int) -> list[Location | Fold]:
    if len(rows) <= limit:
        return rows
    head = limit // 3
    tail = limit - head - 1
    head -= isinstance(rows[head - 1], Fold)  # two folds in a row would be one too many
    tail -= isinstance(rows[-tail], Fold)
    middle = (each for row in rows[head:-tail] for each in (row.locations if isinstance(row, Fold) else (row,)))
    return [*rows[:head], Fold(tuple(middle)), *rows[-tail:]]
