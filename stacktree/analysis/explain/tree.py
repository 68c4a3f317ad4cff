"""Merge stacks into the call-prefix tree."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import cache
from itertools import filterfalse
from typing import NamedTuple

import msgspec

from stacktree.analysis.explain.classes import Classified
from stacktree.analysis.observe.activity import frame_key
from stacktree.analysis.observe.case import Case
from stacktree.analysis.observe.cohorts import Cohort, CohortPart, PlacedProcess, who
from stacktree.model.errors import UsageError
from stacktree.model.ranks import Members
from stacktree.model.report import RankClass
from stacktree.model.stacks import Frame, Thread
from stacktree.model.tree import Location, Trace, Tree, TreeNode, TreeOptions

_THREAD_NUMBER = re.compile(r"(?<=[-_])\d+")
_NO_STACK = Location("no stack", kind="note")


class _Stack(NamedTuple):
    """A `Trace` without its ranks and class."""

    locations: tuple[Location, ...]
    shown: int
    thread: str
    samples: tuple[int, ...]


def traces_of(case: Case, classes: list[Classified], all_threads: bool) -> tuple[Trace, ...]:
    """Return each distinct stack of each class, with the ranks that showed it."""
    traces = []
    for index, classified in enumerate(classes):
        shown_by: dict[_Stack, list[Members]] = defaultdict(list)
        for part in classified.parts:
            for stack, members in _stacks_of(case, part, all_threads):
                shown_by[stack].append(members)
        if not shown_by:
            all_samples = tuple(range(max(case.sample_count, 1)))
            shown_by[_Stack((_NO_STACK,), 1, "", all_samples)].append(classified.rank_class.members)
        for stack, sets in shown_by.items():
            traces.append(Trace(stack.locations, stack.shown, Members.union(sets), index, stack.samples, stack.thread))
    return tuple(traces)


def _stacks_of(case: Case, part: CohortPart, all_threads: bool) -> Iterator[tuple[_Stack, Members]]:
    """Yield the part's stacks. Where a rank's native frames were read, that longer stack replaces its last one."""
    deep_stacks = list(case.deep_looks.deep_stacks(part, all_threads))
    not_extended = _without(part, [deep.member for deep in deep_stacks if deep.extends])

    samples_at_last_stack: list[int] = []
    for (thread, name), samples in _samples_by_stack(part.cohort, all_threads).items():
        members = part.who
        if not name and thread.frames == part.cohort.thread.frames:
            samples_at_last_stack += samples
            members = not_extended
        if members:
            shown = case.reader.activity(thread).depth
            yield _Stack(case.reader.locations(thread), shown, name, tuple(samples)), members

    for locations, member, name, extends in deep_stacks:
        samples = sorted(samples_at_last_stack) if extends else samples_at_last_stack[-1:]
        yield _Stack(locations, len(locations), name, tuple(samples)), who([member])


def _without(part: CohortPart, left_out: list[PlacedProcess]) -> Members:
    if not left_out:
        return part.who
    ids = set(map(id, left_out))
    return who(member for member in part.members if id(member) not in ids)


def _samples_by_stack(cohort: Cohort, all_threads: bool) -> dict[tuple[Thread, str], list[int]]:
    """Return the samples in which each thread was seen. The thread that matters has no name here."""
    samples = defaultdict(list)
    for sample, number, chosen in cohort.thread_samples:
        for position, thread in enumerate(sample.view.threads):
            if not thread.frames:
                continue
            if position == chosen:
                samples[thread, ""].append(number)
            elif all_threads:
                name = _THREAD_NUMBER.sub("N", thread.name) or "unnamed"
                samples[thread, name].append(number)
    return samples


class _Branch:
    __slots__ = ("children", "ending", "location", "traces")

    def __init__(self, location: Location) -> None:
        self.location = location
        self.traces: list[int] = []  # the indices of those that pass through here
        self.ending: list[Trace] = []
        self.children: dict[Hashable, _Branch] = {}


def build_tree(traces: Sequence[Trace], classes: Sequence[RankClass], options: TreeOptions) -> Tree:
    """Return the traces merged from the outermost frame inwards, as the options leave them."""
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
    """Return the key that merged frames share, and the location that stands for them."""
    kind = "native" if location.kind == "note" else location.kind
    key = frame_key(Frame(location.function, location.file, location.line, kind))
    if by == "line":
        return key, location
    key_without_line = key[:2]
    return key_without_line, msgspec.structs.replace(location, line=0, source="")


def _filtered(traces: Sequence[Trace], options: TreeOptions) -> Iterator[Trace]:
    focused = _matcher(options.focus, "--focus")
    hidden = _matcher(options.hide, "--hide")
    for trace in traces:
        members = trace.members
        if options.ranks is not None:
            members = Members(members.ranks & options.ranks)
        if not members:
            continue
        if options.sample is not None and options.sample - 1 not in trace.samples:
            continue
        if focused and not any(map(focused, trace.locations)):
            continue
        locations = _shown_frames(trace, options.full_stacks, hidden)
        yield msgspec.structs.replace(trace, locations=locations, members=members)


def _shown_frames(trace: Trace, full_stacks: bool, hidden: Callable[[Location], bool] | None) -> tuple[Location, ...]:
    locations = trace.locations if full_stacks else trace.locations[: trace.shown]
    if hidden:
        locations = tuple(filterfalse(hidden, locations))
    if trace.thread:
        locations = (Location(f"thread {trace.thread}", kind="note"), *locations)
    return locations


def _matcher(pattern: str | None, flag: str) -> Callable[[Location], bool] | None:
    """Return a test for the frames that the flag's pattern matches, or None if it was not given."""
    if pattern is None:
        return None
    try:
        compiled = re.compile(pattern)
    except re.error as error:
        raise UsageError(f"{flag} {pattern!r} is not a regular expression: {error}.") from error
    return cache(lambda location: location.matches(compiled))


def _flatten(root: _Branch, traces: list[Trace], classes: Sequence[RankClass]) -> Tree:
    """Return the nodes, breadth first. Traces come in the order of their classes, so suspects' branches come first."""

    @cache  # every node of an unbranched chain shares one set
    def passing_through(indices: tuple[int, ...]) -> tuple[Members, tuple[int, ...], bool]:
        """Return the ranks and the classes of these traces, and whether one is suspect."""
        passing = tuple(sorted({traces[index].rank_class for index in indices}))
        members = Members.union(traces[index].members for index in indices)
        return members, passing, any(classes[index].suspect for index in passing)

    queue = [root]
    nodes = []
    for branch in queue:
        children = tuple(range(len(queue), len(queue) + len(branch.children)))
        queue.extend(branch.children.values())
        members, passing, suspect = passing_through(tuple(branch.traces))
        nodes.append(TreeNode(branch.location, members, passing, children, suspect, tuple(branch.ending)))
    return Tree(tuple(nodes))
