"""Among the ranks that do not wait, tell those that are late from those that have run ahead.

An asynchronous call returns at once, so an innocent rank goes on into a log line or a save.
"""

from __future__ import annotations

from collections.abc import Iterator

from stacktree.analysis.observe.case import Case
from stacktree.analysis.observe.cohorts import Group
from stacktree.analysis.observe.variables import shared_counters, slots, value_at

AFTER_THE_STEP = frozenset({"checkpoint", "logging"})


def waits_are_deferred(waiters: list[Group]) -> bool:
    return any(group.activity.deferred or group.first.process.gpu_runtime for group in waiters)


def late_ones(case: Case, candidates: list[Group], waiters: list[Group]) -> list[Group]:
    """Never empty, if `candidates` is not."""
    for late in _ways_to_narrow(case, candidates, waiters):
        if 0 < len(late) < len(candidates):
            return late
    return candidates


def is_ahead(case: Case, suspects: list[Group], waiters: list[Group]) -> bool:
    """The suspects are at a later step than every waiter."""
    progress = _progress(case, suspects + waiters)
    return min(progress[: len(suspects)]) > max(progress[len(suspects) :])


def _ways_to_narrow(case: Case, candidates: list[Group], waiters: list[Group]) -> Iterator[list[Group]]:
    yield [group for group in candidates if not group.advanced]
    if not waits_are_deferred(waiters):
        yield [group for group in candidates if not (group.state in AFTER_THE_STEP and group.motion == "moving")]
        return
    progress = _progress(case, candidates)
    lowest = min(progress)
    yield [group for group, steps in zip(candidates, progress, strict=True) if steps == lowest]
    yield [group for group in candidates if group.state not in AFTER_THE_STEP]
    yield _earliest_line(candidates)
    yield [group for group in candidates if group.motion != "moving"]


def _progress(case: Case, groups: list[Group]) -> list[tuple[int, ...]]:
    counters = shared_counters(groups, case.reader)

    def read(group: Group) -> tuple[int, ...]:
        where = slots(group, case.reader)
        values = (value_at(group, group.first, where[counter]) for counter in counters)
        return tuple(value if isinstance(value, int) else 0 for value in values)

    return [read(group) for group in groups]


def _earliest_line(groups: list[Group]) -> list[Group]:
    """Where the stacks part within one function, those on its first line."""
    for keys in zip(*(group.place for group in groups), strict=False):
        if len({key[:2] for key in keys}) > 1:
            break
        if len(set(keys)) > 1:
            first = min(keys)
            return [group for group, key in zip(groups, keys, strict=True) if key == first]
    return groups
