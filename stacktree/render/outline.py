"""Cuts the tree down to what fits one screen or one picture, and counts what was left out."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from stacktree.model.ranks import Members
from stacktree.model.report import RankClass, Report
from stacktree.model.tree import Location, Trace
from stacktree.render import words
from stacktree.render.folding import Fold, fold
from stacktree.render.leading import leading_classes

ENDINGS = 3  # classes named where one stack ends
ASKED_STACKS, ASKED_ROWS = 16, 120  # for those who ask for all threads, or for full stacks


@dataclass(frozen=True)
class Omitted:
    """Stacks that leave a branch and are not shown."""

    stacks: int
    members: Members

    def __str__(self) -> str:
        return words.count(self.stacks, "more stack")


@dataclass(frozen=True)
class Ending:
    """What is said where a stack ends."""

    text: str
    rank_class: int | None = None


@dataclass(frozen=True)
class Branch:
    """A chain of frames with no fork that is shown."""

    members: Members
    suspect: bool
    classes: tuple[int, ...]  # those that pass through
    rows: list[Location | Fold]
    endings: list[Ending]
    children: list[Branch]
    omitted: Omitted | None

    def walk(self) -> Iterator[Branch]:
        yield self
        for child in self.children:
            yield from child.walk()

    def is_whole(self) -> bool:
        return not any(branch.omitted for branch in self.walk())


def outline(report: Report, sizes: Sequence[tuple[int, int]], fits: Callable[[Branch], bool]) -> Branch:
    """The first outline that fits, or else the last. A size is the most stacks, and the most rows in a branch."""
    pruner, options = _Pruner(report), report.options
    stacks, rows = sizes[0]
    if options.all_threads or options.full_stacks:
        return pruner.prune(
            ASKED_STACKS if options.all_threads else stacks, ASKED_ROWS if options.full_stacks else rows
        )
    for stacks, rows in sizes:
        if fits(root := pruner.prune(stacks, rows)):
            break
    return root


class _Pruner:
    def __init__(self, report: Report) -> None:
        self.report = report
        self.nodes = report.tree.nodes
        # An inference server is a library from top to bottom.
        own_code = any(each.site and not each.site.library for each in report.classes)
        self.keep_libraries = report.options.full_stacks or not own_code
        self.last_sample = _last_samples(report.traces)
        self.ends_of = self._ends_by_class()
        self.parents = [0] * len(self.nodes)
        self.stacks_below = [1 if node.traces else 0 for node in self.nodes]
        for index in reversed(range(len(self.nodes))):  # children come after their parent
            for child in self.nodes[index].children:
                self.parents[child] = index
                self.stacks_below[index] += self.stacks_below[child]

    def prune(self, stacks: int, rows: int) -> Branch:
        self.rows = rows
        self.ends = self._leading_ends(stacks)
        self.kept = {0}
        for index in self.ends:
            while index not in self.kept:
                self.kept.add(index)
                index = self.parents[index]
        return self._branch(0)

    def _is_latest(self, trace: Trace) -> bool:
        """A class is named after what its ranks did last, which says nothing of their earlier stacks."""
        return not trace.thread and self.last_sample[trace.rank_class] in trace.samples

    def _ends_by_class(self) -> dict[int, list[int]]:
        """Where each class's stacks end: the latest first, then the commonest."""
        found = defaultdict(list)
        for index, node in enumerate(self.nodes):
            for trace in node.traces:
                found[trace.rank_class].append((not self._is_latest(trace), -len(trace.members), index))
        return {each: list(dict.fromkeys(end for *_, end in sorted(found[each]))) for each in sorted(found)}

    def _leading_ends(self, limit: int) -> set[int]:
        """Every leading class gets a stack before any gets a second."""
        leading = set(leading_classes([self.report.classes[each] for each in self.ends_of], limit))
        ranked = sorted(
            (position not in leading, turn, position, end)
            for position, ends in enumerate(self.ends_of.values())
            for turn, end in enumerate(ends[:limit])
        )
        return set(list(dict.fromkeys(end for *_, end in ranked))[:limit])

    def _branch(self, start: int) -> Branch:
        chain = self._chain(start)
        first, last = self.nodes[start], chain[-1]
        locations = [self.nodes[index].location for index in chain if index]  # the root is no frame
        return Branch(
            first.members,
            first.suspect,
            first.classes,
            fold(locations, self.rows, self.report.options.focus, self.keep_libraries),
            self._endings(self.nodes[last].traces, first.members) if last in self.ends else [],
            [self._branch(child) for child in self._kept_children(last)],
            self._omitted(chain),
        )

    def _endings(self, traces: Sequence[Trace], entered: Members) -> list[Ending]:
        by_class = defaultdict(list)
        for trace in filter(self._is_latest, traces):
            by_class[trace.rank_class].append(trace.members)
        if not by_class:
            if all(trace.thread for trace in traces):
                return []
            sample = self.report.options.sample
            return [Ending(f"in sample {sample}" if sample else "in an earlier sample")]
        indices, classes = sorted(by_class), self.report.classes
        shown = [indices[at] for at in leading_classes([classes[index] for index in indices], ENDINGS)]
        endings = [Ending(_label(classes[index], Members.union(by_class[index]), entered), index) for index in shown]
        more = len(indices) - len(shown)
        return endings + [Ending(words.count(more, "more class", "more classes"))] * bool(more)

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
        return bool(self.nodes[index].traces) and index not in self.ends

    def _omitted(self, chain: list[int]) -> Omitted | None:
        cut = [child for index in chain for child in self.nodes[index].children if child not in self.kept]
        unseen = list(filter(self._ends_unseen, chain))
        if not cut and not unseen:
            return None
        groups = [self.nodes[child].members for child in cut]
        groups += (trace.members for index in unseen for trace in self.nodes[index].traces)
        return Omitted(len(unseen) + sum(self.stacks_below[child] for child in cut), Members.union(groups))


def _last_samples(traces: Sequence[Trace]) -> dict[int, int]:
    last: dict[int, int] = defaultdict(int)
    for trace in traces:
        last[trace.rank_class] = max((last[trace.rank_class], *trace.samples))
    return last


def _label(rank_class: RankClass, members: Members, entered: Members) -> str:
    label = words.label(rank_class)
    return label if members == entered else f"{label}: {words.who(members, 20)}"
