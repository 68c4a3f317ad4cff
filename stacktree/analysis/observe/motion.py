"""Whether a thread moves between samples."""

from __future__ import annotations

import re
from bisect import bisect
from itertools import pairwise
from math import ceil
from typing import Literal, NamedTuple

from stacktree.analysis.observe.activity import Reader
from stacktree.model.stacks import Frame, Sample, Thread, Value
from stacktree.model.states import State

# moving: its stack or locals change, or it reads or writes. busy: uses CPU at one line.
# polling: wakes up and sleeps again at one line. still: does not run at all. unknown: one sample.
Motion = Literal["moving", "busy", "polling", "still", "unknown"]

CHANGES = "<changes>"  # the agent's count of changes in the floats and strings of the user's frames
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
    counted = any(map(reader.rules.is_counter, changed))
    activity = reader.activity(glimpses[-1].thread)
    if activity.waits:  # the bytes of a wait are the library's own, such as a progress engine's
        if changed or any(_computed_there(each.thread, reader) for each in glimpses):
            return "moving"
    # A count of attempts around a sleep is not progress.
    elif any(each.did_io for each in spent) or counted or (changed and not activity.block):
        return "moving"
    if any(each.busy for each in spent) or all(glimpse.thread.state == "R" for glimpse in glimpses):
        return "busy"
    return "polling" if changed or any(each.woke for each in spent) else "still"


def _computed_there(thread: Thread, reader: Reader) -> bool:
    return thread.holds_gil and reader.activity(thread).state is State.RUNNING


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
    """Return the names of the user's variables, and of anyone's counters, that this thread changed."""
    changed = set()
    for old, new in pairwise(glimpses):
        if not _ran(new.sample, new.position):
            continue  # then another thread changed a global or an attribute
        before, after = _telling_locals(old, reader), _telling_locals(new, reader)
        changed |= {key[-1] for key in before.keys() & after.keys() if before[key] != after[key]}
    return changed


def _ran(sample: Sample, thread: int) -> bool:
    """Return whether the thread may have run since the sample before."""
    return sample.usage_of(thread) != (0, 0, 0) or sample.view.threads[thread].state == "R"


def _telling_locals(glimpse: Glimpse, reader: Reader) -> dict[tuple[int, str, str], Value]:
    frames, threads = glimpse.thread.frames, glimpse.sample.view.threads
    waits = reader.activity(glimpse.thread).waits
    others = (index for index in range(len(threads)) if index != glimpse.position and threads[index].frames)
    others_ran = any(_ran(glimpse.sample, index) for index in others)
    telling = {}
    for (depth, name), value in glimpse.sample.locals_of(glimpse.position).items():
        frame = frames[depth]
        # A wait that times out and is tried again has not ended, and a heartbeat may count in a global.
        if name == CHANGES:
            telling[0, "", name] = value
            continue
        is_shared = "." in name or frame.function == "<module>"
        misleads = waits and (_COUNTS_ATTEMPTS.search(name) or (is_shared and others_ran))
        if reader.rules.is_counter(name) or not (misleads or reader.locate(frame).library):
            telling[depth, frame.function, name] = value
    return telling
