"""Merge stacks into the call-prefix tree."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import cache

import msgspec

from stacktree.analysis.explain.classes import Classified
from stacktree.analysis.observe.activity import frame_key
from stacktree.analysis.observe.case import Case
from stacktree.analysis.observe.cohorts import Cohort, Part, who
from stacktree.model.errors import UsageError
from stacktree.model.ranks import Members
from stacktree.model.report import RankClass
from stacktree.model.stacks import Frame, Thread
from stacktree.model.tree import Location, Trace, Tree, TreeNode, TreeOptions

_Stack = tuple[tuple[Location, ...], int, str, tuple[int, ...]]  # locations, shown, thread and samples of a `Trace`


def traces_of(case: Case, classes: list[Classified], all_threads: bool) -> tuple[Trace, ...]:
    traces = []
    for index, (rank_class, parts, _) in enumerate(classes):
        alike: dict[_Stack, list[Members]] = defaultdict(list)
        for part in parts:
            for stack, some in _stacks_of(case, part, all_threads):
                alike[stack].append(some)
        for (locations, shown, name, numbers), members in alike.items():
            traces.append(Trace(locations, shown, Members.union(members), index, numbers, name))
        if not alike:
            note = Location("no stack", kind="note")
            traces.append(Trace((note,), 1, rank_class.members, index, tuple(range(max(case.sample_count, 1)))))
    return tuple(traces)


def _stacks_of(case: Case, part: Part, all_threads: bool) -> Iterator[tuple[_Stack, Members]]:
    deeper = list(case.depths.branches(part, all_threads))
    extended = {id(branch.member) for branch in deeper if branch.extends}
    rest = who(member for member in part.members if id(member) not in extended) if extended else part.who
    parked: list[int] = []
    for (thread, name), samples in _stacks(part.cohort, all_threads).items():
        last = not name and thread.frames == part.cohort.thread.frames
        parked += samples * last
        if members := rest if last else part.who:
            yield (case.reader.locations(thread), case.reader.activity(thread).depth, name, tuple(samples)), members
    for locations, member, name, extends in deeper:
        yield (locations, len(locations), name, tuple(sorted(parked) if extends else parked[-1:])), who([member])


def _stacks(cohort: Cohort, all_threads: bool) -> dict[tuple[Thread, str], list[int]]:
    """The samples in which each stack was seen."""
    seen = defaultdict(list)
    for sample, number, chosen in cohort.glimpses:
        for position, thread in enumerate(sample.view.threads):
            if thread.frames and (all_threads or position == chosen):
                name = "" if position == chosen else re.sub(r"(?<=[-_])\d+", "N", thread.name) or "unnamed"
                seen[thread, name].append(number)
    return seen


class _Branch:
    __slots__ = ("children", "ending", "location", "traces")

    def __init__(self, location: Location) -> None:
        self.location = location
        self.traces: list[int] = []
        self.ending: list[Trace] = []
        self.children: dict[Hashable, _Branch] = {}


def build_tree(traces: Sequence[Trace], classes: Sequence[RankClass], options: TreeOptions) -> Tree:
    kept = list(_filtered(traces, options))
    merged = cache(lambda location: _merged_as(location, options.by))
    root = _Branch(Location("all ranks", kind="note"))
    for index, trace in enumerate(kept):
        branch = root
        branch.traces.append(index)
        for location in trace.locations:
            key, shown = merged(location)
            if key not in branch.children:
                branch.children[key] = _Branch(shown)
            branch = branch.children[key]
            branch.traces.append(index)
        branch.ending.append(trace)
    return _flatten(root, kept, classes)


def _merged_as(location: Location, by: str) -> tuple[Hashable, Location]:
    kind = "native" if location.kind == "note" else location.kind
    key = frame_key(Frame(location.function, location.file, location.line, kind))
    return (key, location) if by == "line" else (key[:2], msgspec.structs.replace(location, line=0, source=""))


def _filtered(traces: Sequence[Trace], options: TreeOptions) -> Iterator[Trace]:
    focused, hidden = _matcher(options.focus, "--focus"), _matcher(options.hide, "--hide")
    for trace in traces:
        members = trace.members if options.ranks is None else Members(trace.members.ranks & options.ranks)
        if not members or (options.sample is not None and options.sample - 1 not in trace.samples):
            continue
        if focused and not any(map(focused, trace.locations)):
            continue
        locations = trace.locations if options.full_stacks else trace.locations[: trace.shown]
        if hidden:
            locations = tuple(location for location in locations if not hidden(location))
        if trace.thread:
            locations = (Location(f"thread {trace.thread}", kind="note"), *locations)
        yield msgspec.structs.replace(trace, locations=locations, members=members)


def _matcher(pattern: str | None, flag: str) -> Callable[[Location], bool] | None:
    if pattern is None:
        return None
    try:
        compiled = re.compile(pattern)
    except re.error as error:
        raise UsageError(f"{flag} {pattern!r} is not a regular expression: {error}.") from error
    return cache(lambda location: location.matches(compiled))


def _flatten(root: _Branch, traces: list[Trace], classes: Sequence[RankClass]) -> Tree:
    """Breadth first. Traces come in the order of their classes, so suspects' branches come first."""

    @cache  # every node of an unbranched chain shares one set
    def through(indices: tuple[int, ...]) -> tuple[Members, tuple[int, ...], bool]:
        passing = tuple(sorted({traces[index].rank_class for index in indices}))
        members = Members.union(traces[index].members for index in indices)
        return members, passing, any(classes[index].suspect for index in passing)

    queue, nodes = [root], []
    for branch in queue:
        children = tuple(range(len(queue), len(queue) + len(branch.children)))
        queue.extend(branch.children.values())
        members, passing, suspect = through(tuple(branch.traces))
        nodes.append(TreeNode(branch.location, members, passing, children, suspect, tuple(branch.ending)))
    return Tree(tuple(nodes))
