"""Cuts the tree down to what fits one screen or one picture, and counts what was left out."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from stacktree.model.ranks import Members
from stacktree.model.report import RankClass, Report
from stacktree.model.tree import Location, Trace
from stacktree.render import words
from stacktree.render.frame_runs import Fold, fold
from stacktree.render.priority import leading_classes
from stacktree.util.words import count

MAX_ENDINGS = 3  # classes named where one stack ends
STACKS_WITH_ALL_THREADS = 16
ROWS_WITH_FULL_STACKS = 120


class OutlineSize(NamedTuple):
    """The most that an outline shows."""

    stacks: int
    rows: int  # in one branch


@dataclass(frozen=True)
class Omitted:
    """Stacks that leave a branch and are not shown."""

    stacks: int
    members: Members

    def __str__(self) -> str:
        return count(self.stacks, "more stack")


@dataclass(frozen=True)
class StackEnd:
    """What is said where a stack ends."""

    text: str
    rank_class: int | None = None


@dataclass(frozen=True)
class TreeBranch:
    """A chain of frames with no fork that is shown."""

    members: Members
    suspect: bool
    classes: tuple[int, ...]  # those that pass through
    rows: list[Location | Fold]
    endings: list[StackEnd]
    children: list[TreeBranch]
    omitted: Omitted | None

    def walk(self) -> Iterator[TreeBranch]:
        yield self
        for child in self.children:
            yield from child.walk()

    def is_whole(self) -> bool:
        return not any(branch.omitted for branch in self.walk())


def outline(report: Report, sizes: Sequence[OutlineSize], fits: Callable[[TreeBranch], bool]) -> TreeBranch:
    """Return the outline of the first size that fits, or else of the last.

    With --all-threads or --full-stacks it is larger, and need not fit.
    """
    index = _TreeIndex(report)
    options = report.options
    if options.all_threads or options.full_stacks:
        stacks = STACKS_WITH_ALL_THREADS if options.all_threads else sizes[0].stacks
        rows = ROWS_WITH_FULL_STACKS if options.full_stacks else sizes[0].rows
        return _Pruner(report, index, OutlineSize(stacks, rows)).branch(0)
    for size in sizes:
        root = _Pruner(report, index, size).branch(0)
        if fits(root):
            break
    return root


class _TreeIndex:
    """What the outlines of all sizes look up. An end is the index of a node at which a stack ends."""

    def __init__(self, report: Report) -> None:
        self.classes = report.classes
        self.nodes = report.tree.nodes
        self.last_sample = _last_samples(report.traces)
        self.ends_of_class = self._ends_by_class()
        self.parents = [0] * len(self.nodes)
        self.stacks_below = [0] * len(self.nodes)
        for index in reversed(range(len(self.nodes))):  # children come after their parent
            if self.nodes[index].traces:
                self.stacks_below[index] = 1
            for child in self.nodes[index].children:
                self.parents[child] = index
                self.stacks_below[index] += self.stacks_below[child]

    def is_latest(self, trace: Trace) -> bool:
        """Return whether this is its class's stack in the last sample. The class's label holds only for that one."""
        return not trace.thread and self.last_sample[trace.rank_class] in trace.samples

    def _ends_by_class(self) -> dict[int, list[int]]:
        """Return where each class's stacks end: the latest first, then the commonest."""
        ranked = defaultdict(list)
        for end, node in enumerate(self.nodes):
            for trace in node.traces:
                ranked[trace.rank_class].append((not self.is_latest(trace), -len(trace.members), end))
        ends_of_class = {}
        for class_index in sorted(ranked):
            ends = [end for _, _, end in sorted(ranked[class_index])]
            ends_of_class[class_index] = list(dict.fromkeys(ends))
        return ends_of_class

    def leading_ends(self, limit: int) -> set[int]:
        """Return the ends of the stacks to show. Every leading class gets one before any gets a second."""
        classes = [self.classes[class_index] for class_index in self.ends_of_class]
        leading = set(leading_classes(classes, limit))
        ranked = []
        for position, ends in enumerate(self.ends_of_class.values()):
            for turn, end in enumerate(ends[:limit]):
                ranked.append((position not in leading, turn, position, end))
        distinct = list(dict.fromkeys(end for *_, end in sorted(ranked)))
        return set(distinct[:limit])

    def on_the_way_to(self, ends: set[int]) -> set[int]:
        """Return the nodes between the root and these ends, both included."""
        nodes = {0}
        for node in ends:
            while node not in nodes:
                nodes.add(node)
                node = self.parents[node]
        return nodes


class _Pruner:
    """Builds the outline of one size."""

    def __init__(self, report: Report, index: _TreeIndex, size: OutlineSize) -> None:
        self.report = report
        self.nodes = report.tree.nodes
        self.index = index
        self.size = size
        self.shown_ends = index.leading_ends(size.stacks)
        self.shown_nodes = index.on_the_way_to(self.shown_ends)
        # An inference server is a library from top to bottom.
        sites = [rank_class.site for rank_class in report.classes if rank_class.site]
        has_own_code = any(not site.library for site in sites)
        self.keep_libraries = report.options.full_stacks or not has_own_code

    def branch(self, start: int) -> TreeBranch:
        chain = self._chain(start)
        first = self.nodes[start]
        last = chain[-1]
        locations = [self.nodes[node].location for node in chain if node != 0]  # the root is no frame
        endings = []
        if last in self.shown_ends:
            endings = self._endings(self.nodes[last].traces, first.members)
        return TreeBranch(
            members=first.members,
            suspect=first.suspect,
            classes=first.classes,
            rows=fold(locations, self.size.rows, self.report.options.focus, self.keep_libraries),
            endings=endings,
            children=[self.branch(child) for child in self._shown_children(last)],
            omitted=self._omitted(chain),
        )

    def _endings(self, traces: Sequence[Trace], on_the_branch: Members) -> list[StackEnd]:
        """Return what to say where these traces end."""
        if all(trace.thread for trace in traces):
            return []
        members_of_class = defaultdict(list)
        for trace in filter(self.index.is_latest, traces):
            members_of_class[trace.rank_class].append(trace.members)
        if not members_of_class:
            sample = self.report.options.sample
            return [StackEnd(f"in sample {sample}" if sample else "in an earlier sample")]

        class_indices = sorted(members_of_class)
        classes = [self.report.classes[class_index] for class_index in class_indices]
        endings = []
        for position in leading_classes(classes, MAX_ENDINGS):
            class_index = class_indices[position]
            members = Members.union(members_of_class[class_index])
            endings.append(StackEnd(_label(classes[position], members, on_the_branch), class_index))
        more = len(classes) - len(endings)
        if more:
            endings.append(StackEnd(count(more, "more class", "more classes")))
        return endings

    def _shown_children(self, node: int) -> list[int]:
        return [child for child in self.nodes[node].children if child in self.shown_nodes]

    def _omitted_children(self, node: int) -> list[int]:
        return [child for child in self.nodes[node].children if child not in self.shown_nodes]

    def _is_omitted_end(self, node: int) -> bool:
        return bool(self.nodes[node].traces) and node not in self.shown_ends

    def _chain(self, start: int) -> list[int]:
        """Return the nodes of one branch: down to the next fork or end that is shown.

        If omitted stacks leave it on the way, it stops at the last of them. Below that, the rank set is exact.
        """
        chain = [start]
        while chain[-1] not in self.shown_ends:
            children = self._shown_children(chain[-1])
            if len(children) != 1:
                break
            chain.append(children[0])
        for depth, node in reversed(list(enumerate(chain))):
            if self._is_omitted_end(node) or self._omitted_children(node):
                return chain[: depth + 1]
        return chain

    def _omitted(self, chain: list[int]) -> Omitted | None:
        stacks = 0
        members: list[Members] = []
        for node in chain:
            for child in self._omitted_children(node):
                stacks += self.index.stacks_below[child]
                members.append(self.nodes[child].members)
            if self._is_omitted_end(node):
                stacks += 1
                members += (trace.members for trace in self.nodes[node].traces)
        return Omitted(stacks, Members.union(members)) if stacks else None


def _last_samples(traces: Sequence[Trace]) -> dict[int, int]:
    """Return the last sample in which each class was seen."""
    last: dict[int, int] = defaultdict(int)
    for trace in traces:
        last[trace.rank_class] = max((last[trace.rank_class], *trace.samples))
    return last


def _label(rank_class: RankClass, members: Members, on_the_branch: Members) -> str:
    label = words.label(rank_class)
    return label if members == on_the_branch else f"{label}: {words.who(members, 20)}"
