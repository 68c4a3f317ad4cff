"""Whether a thread moves between samples."""

from __future__ import annotations

import re
from bisect import bisect
from itertools import pairwise
from math import ceil
from typing import Literal, NamedTuple

from stacktree.analysis.observe.activity import Reader
from stacktree.model.stacks import Frame, Sample, Thread, Value

# moving: its stack or locals change, or it reads or writes. busy: uses CPU at one line.
# polling: wakes up and sleeps again at one line. still: does not run at all. unknown: one sample.
Motion = Literal["moving", "busy", "polling", "still", "unknown"]

_BUSY_SHARE = 0.03  # of a core: low, because a spinning rank on a crowded node gets little
_BUSY_MS = 20  # two clock ticks
_BULK_BYTES = 1 << 16  # more than a heartbeat writes
_COUNTS_ATTEMPTS = re.compile(r"(^|_)(attempts?|retry|retries|tries|polls|timeouts|waited|elapsed)(_|$)")


class Effort(NamedTuple):
    """A thread's `Usage`, coarse enough for ranks to share."""

    busy: bool = False
    woke: bool = False
    did_io: bool = False
    bulk_io: bool = False


def thresholds(interval: float) -> tuple[tuple[int, ...], ...]:
    """For each number of a `Usage`, the values at which the `Effort` changes."""
    return (max(_BUSY_MS, ceil(_BUSY_SHARE * 1000 * interval)),), (1,), (1, _BULK_BYTES)


class Glimpse(NamedTuple):
    """One thread in one sample."""

    sample: Sample
    number: int  # of the sample, from 0
    position: int  # in the sample's threads

    @property
    def thread(self) -> Thread:
        return self.sample.view.threads[self.position]

    def effort(self, interval: float) -> Effort:
        cpu, wakeups, io = map(bisect, thresholds(interval), self.sample.usage_of(self.position) or (0, 0, 0))
        return Effort(cpu > 0, wakeups > 0, io > 0, io > 1)


def motion_of(glimpses: list[Glimpse], reader: Reader, interval: float) -> Motion:
    if len(glimpses) < 2:
        return "unknown"
    spent = [glimpse.effort(interval) for glimpse in glimpses[1:]]
    if len({reader.place(glimpse.thread) for glimpse in glimpses}) > 1:
        return "moving"
    changed = changed_locals(glimpses, reader)
    activity = reader.activity(glimpses[-1].thread)
    if activity.waits:  # the bytes of a wait are the library's own, such as a progress engine's
        if changed or any(_computed_there(each.thread, reader) for each in glimpses):
            return "moving"
    # A count of attempts around a sleep is not progress.
    elif any(each.did_io for each in spent) or changed & {*reader.rules.counters} or (changed and not activity.block):
        return "moving"
    if any(each.busy for each in spent) or all(glimpse.thread.state == "R" for glimpse in glimpses):
        return "busy"
    return "polling" if changed or any(each.woke for each in spent) else "still"


def _computed_there(thread: Thread, reader: Reader) -> bool:
    return thread.holds_gil and reader.activity(thread).state == "running"


def without_slips(glimpses: list[Glimpse], reader: Reader) -> list[Glimpse]:
    """Leave out the one look at a waiting thread that was cut short or met a page fault. Large jobs have some."""
    if len(glimpses) < 3:
        return glimpses
    first, second, third = (glimpse.thread for glimpse in glimpses[:3])
    usual = first if _look(first) in (_look(second), _look(third)) else second
    odd = [glimpse for glimpse in glimpses if _look(glimpse.thread) != _look(usual)]
    if len(odd) != 1 or not reader.activity(usual).waits or changed_locals(glimpses, reader):
        return glimpses
    frames = odd[0].thread.frames
    slipped = frames in (usual.frames[: len(frames)], usual.frames[-len(frames) :])
    return [glimpse for glimpse in glimpses if glimpse is not odd[0]] if slipped else glimpses


def _look(thread: Thread) -> tuple[tuple[Frame, ...], bool]:
    return thread.frames, thread.state == "D"


def changed_locals(glimpses: list[Glimpse], reader: Reader) -> set[str]:
    """The names of the user's locals, and of anyone's counters, that changed value."""
    seen = [_telling_locals(glimpse, reader) for glimpse in glimpses]
    return {key[-1] for old, new in pairwise(seen) for key in old.keys() & new.keys() if old[key] != new[key]}


def _telling_locals(glimpse: Glimpse, reader: Reader) -> dict[tuple[int, str, str], Value]:
    """A wait that times out and is tried again has not ended."""
    frames, waits = glimpse.thread.frames, reader.activity(glimpse.thread).waits
    return {
        (depth, frames[depth].function, name): value
        for (depth, name), value in glimpse.sample.locals_of(glimpse.position).items()
        if name in reader.rules.counters
        or not (reader.locate(frames[depth]).library or (waits and _COUNTS_ATTEMPTS.search(name)))
    }
