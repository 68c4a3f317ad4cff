"""Whether a thread moves between samples."""

from __future__ import annotations

import re
from bisect import bisect
from itertools import pairwise
from math import ceil
from typing import Literal, NamedTuple

from stacktree.analysis.observe.activity import StackReader
from stacktree.model.stacks import Frame, Sample, Thread, Usage, Value
from stacktree.model.states import State

# moving: its stack or locals change, or it reads or writes. busy: uses CPU at one line.
# polling: wakes up and sleeps again at one line. still: does not run at all. unknown: one sample.
Motion = Literal["moving", "busy", "polling", "still", "unknown"]

CHANGES = "<changes>"  # the agent's count of changes in the floats and strings of the user's frames
BULK_BYTES = 1 << 16  # more than a heartbeat writes
_BUSY_SHARE = 0.03  # of a core: low, because a spinning rank on a crowded node gets little
_BUSY_MS = 20  # two clock ticks
_NO_USAGE = Usage(cpu_ms=0, wakeups=0, io_bytes=0)
_COUNTS_ATTEMPTS = re.compile(r"(^|_)(attempts?|retry|retries|tries|polls|timeouts|waited|elapsed)(_|$)")


class CoarseUsage(NamedTuple):
    """A thread's `Usage`, coarse enough for ranks to share."""

    busy: bool
    woke: bool
    did_io: bool
    bulk_io: bool


def busy_ms(interval: float) -> int:
    """Return the CPU time from which a thread counts as busy in an interval of so many seconds."""
    return max(_BUSY_MS, ceil(_BUSY_SHARE * 1000 * interval))


def usage_thresholds(interval: float) -> tuple[tuple[int, ...], ...]:
    """Return, for each number of a `Usage`, the values at which the `CoarseUsage` changes."""
    cpu_ms = (busy_ms(interval),)
    wakeups = (1,)
    io_bytes = (1, BULK_BYTES)
    return cpu_ms, wakeups, io_bytes


class ThreadSample(NamedTuple):
    """One thread in one sample."""

    sample: Sample
    number: int  # of the sample, from 0
    position: int  # in the sample's threads

    @property
    def thread(self) -> Thread:
        return self.sample.view.threads[self.position]

    def coarse_usage(self, interval: float) -> CoarseUsage:
        """Return what the thread did since the sample before."""
        usage = self.sample.usage_of(self.position) or _NO_USAGE
        cpu, wakeups, io = map(bisect, usage_thresholds(interval), usage)  # how many thresholds each has reached
        return CoarseUsage(busy=cpu > 0, woke=wakeups > 0, did_io=io > 0, bulk_io=io > 1)


def usages_between(thread_samples: list[ThreadSample], interval: float) -> list[CoarseUsage]:
    """Return what a thread did between each of its samples and the next."""
    return [thread_sample.coarse_usage(interval) for thread_sample in thread_samples[1:]]


def computes_or_streams(thread_samples: list[ThreadSample], interval: float) -> bool:
    """Return whether a thread was busy, or read or wrote in bulk, between any two samples."""
    return any(usage.busy or usage.bulk_io for usage in usages_between(thread_samples, interval))


def always_runs(thread_samples: list[ThreadSample]) -> bool:
    """Return whether the kernel has the thread running, or ready to run, in every sample."""
    return all(thread_sample.thread.state == "R" for thread_sample in thread_samples)


def motion_of(thread_samples: list[ThreadSample], reader: StackReader, interval: float) -> Motion:
    if len(thread_samples) < 2:
        return "unknown"
    places = {reader.place(thread_sample.thread) for thread_sample in thread_samples}
    if len(places) > 1:
        return "moving"
    return _motion_at_one_line(thread_samples, reader, interval)


def _motion_at_one_line(thread_samples: list[ThreadSample], reader: StackReader, interval: float) -> Motion:
    usages = usages_between(thread_samples, interval)
    changed = changed_locals(thread_samples, reader)
    if _makes_progress(thread_samples, usages, changed, reader):
        return "moving"
    used_cpu = any(usage.busy for usage in usages)
    if used_cpu or always_runs(thread_samples):
        return "busy"
    woke = any(usage.woke for usage in usages)
    return "polling" if changed or woke else "still"


def _makes_progress(
    thread_samples: list[ThreadSample], usages: list[CoarseUsage], changed: set[str], reader: StackReader
) -> bool:
    """Return whether a thread gets on with its work, though every sample finds it at the same line."""
    activity = reader.activity(thread_samples[-1].thread)
    if activity.waits:
        # I/O does not count here: the bytes of a wait are the library's own, such as a progress engine's.
        computed = any(_runs_python(thread_sample.thread, reader) for thread_sample in thread_samples)
        return computed or bool(changed)
    if any(usage.did_io for usage in usages):
        return True
    if activity.block:
        return any(map(reader.rules.is_counter, changed))  # a count of attempts around a sleep is not progress
    return bool(changed)


def _runs_python(thread: Thread, reader: StackReader) -> bool:
    return thread.holds_gil and reader.activity(thread).state is State.RUNNING


def without_misread(thread_samples: list[ThreadSample], reader: StackReader) -> list[ThreadSample]:
    """Return a waiting thread's samples without the one that was cut short or met a page fault.

    Large jobs have some of these, and they would look like movement.
    """
    if len(thread_samples) < 3:
        return thread_samples
    usual = _usual_thread(thread_samples)
    odd = [thread_sample for thread_sample in thread_samples if _appearance(thread_sample.thread) != _appearance(usual)]
    if len(odd) != 1 or not reader.activity(usual).waits:
        return thread_samples
    (misread,) = odd
    if changed_locals(thread_samples, reader) or not _starts_or_ends_with(usual.frames, misread.thread.frames):
        return thread_samples
    return [thread_sample for thread_sample in thread_samples if thread_sample is not misread]


def _usual_thread(thread_samples: list[ThreadSample]) -> Thread:
    """Return the thread as most samples show it, if at most one sample differs."""
    first, second, third = (thread_sample.thread for thread_sample in thread_samples[:3])
    if _appearance(first) in (_appearance(second), _appearance(third)):
        return first
    return second


def _appearance(thread: Thread) -> tuple[tuple[Frame, ...], bool]:
    in_disk_wait = thread.state == "D"  # as during a page fault
    return thread.frames, in_disk_wait


def _starts_or_ends_with(stack: tuple[Frame, ...], part: tuple[Frame, ...]) -> bool:
    return part in (stack[: len(part)], stack[-len(part) :])


def changed_locals(thread_samples: list[ThreadSample], reader: StackReader) -> set[str]:
    """Return the names of the user's variables, and of anyone's counters, that this thread changed."""
    changed = set()
    for old, new in pairwise(thread_samples):
        if not _may_have_run(new.sample, new.position):
            continue  # then another thread changed a global or an attribute
        before = _locals_that_show_progress(old, reader)
        after = _locals_that_show_progress(new, reader)
        for key in before.keys() & after.keys():
            if before[key] != after[key]:
                _, _, name = key
                changed.add(name)
    return changed


def _may_have_run(sample: Sample, position: int) -> bool:
    """Return whether the thread may have run since the sample before."""
    return sample.usage_of(position) != _NO_USAGE or sample.view.threads[position].state == "R"


def _another_thread_ran(thread_sample: ThreadSample) -> bool:
    for position, thread in enumerate(thread_sample.sample.view.threads):
        is_other = position != thread_sample.position and thread.frames
        if is_other and _may_have_run(thread_sample.sample, position):
            return True
    return False


def _locals_that_show_progress(thread_sample: ThreadSample, reader: StackReader) -> dict[tuple[int, str, str], Value]:
    """Return the values whose change would be progress, by their frame's index, its function, and their name."""
    frames = thread_sample.thread.frames
    waits = reader.activity(thread_sample.thread).waits
    others_ran = _another_thread_ran(thread_sample)
    values = {}
    for (depth, name), value in thread_sample.sample.locals_of(thread_sample.position).items():
        frame = frames[depth]
        if name == CHANGES:
            values[0, "", name] = value  # it belongs to no frame
            continue
        if not reader.rules.is_counter(name):
            if reader.locate(frame).library:
                continue
            if waits and _changes_during_wait(name, frame, others_ran):
                continue
        values[depth, frame.function, name] = value
    return values


def _changes_during_wait(name: str, frame: Frame, others_ran: bool) -> bool:
    """Return whether the variable may change though the thread's wait has not ended."""
    if _COUNTS_ATTEMPTS.search(name):
        return True  # the wait times out, and is tried again
    is_shared = "." in name or frame.function == "<module>"
    return is_shared and others_ran  # a heartbeat may count in a global or an attribute
