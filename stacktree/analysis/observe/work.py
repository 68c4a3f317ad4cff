"""Whether anything works for a blocked rank: its other threads, its native threads, its descendants.

What may give the rank what it waits for counts as soon as it is active. Anything else must do more than a heartbeat
or a monitor does.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from stacktree.analysis.observe.case import Case
from stacktree.analysis.observe.cohorts import Cohort, PlacedProcess
from stacktree.analysis.observe.companions import WAITS_FOR_RAY
from stacktree.analysis.observe.motion import (
    BULK_BYTES,
    ThreadSample,
    busy_ms,
    changed_locals,
    computes_or_streams,
    motion_of,
)
from stacktree.analysis.observe.threads import describe_thread, follow_threads
from stacktree.model.snapshot import Loop, Process
from stacktree.model.stacks import Sample, Thread
from stacktree.model.states import State

# A thread that wakes in one of these has only checked on another thread or process.
CHECKS_ON_OTHERS = frozenset(
    {
        State.QUEUE,
        State.LOCK,
        State.PROCESS_LOCK,
        State.JOIN,
        State.SUBPROCESS,
        State.FILE_LOCK,
        State.PIPE,
        State.RAY_TASK,
    }
)
# The waits that a thread of the rank can end, and those that a child can.
_THREADS_CAN_END = frozenset({State.LOCK, State.PROCESS_LOCK, State.QUEUE, State.JOIN, State.POLL})
_CHILDREN_CAN_END = CHECKS_ON_OTHERS | {
    State.POLL,
    State.SOCKET_IO,
    State.DATA_LOADING,
    State.COMPILE,
    State.CHECKPOINT,
}
_MOVES_DATA = frozenset({State.SOCKET_IO, State.FILE_IO, State.DISK_WAIT})
_TIMER_WAKEUPS = 2  # in a second; idle workers and monitors have fewer
_SHORT_LIFE = 3  # samples. A child with fewer may be a monitor's command


class WorkSign(NamedTuple):
    worker: str  # "thread loader", "child pid 12 (gcc)"
    sure: bool  # otherwise a heartbeat would look the same


def sign_of_work(case: Case, cohort: Cohort, member: PlacedProcess) -> WorkSign | None:
    """Return the surest sign that something works for this rank, or None."""
    signs = _signs(case, cohort, member.process)
    return max(signs, key=lambda sign: sign.sure, default=None)


def loop_around(case: Case, thread: Thread) -> Loop | None:
    """Return the kind of the innermost loop, or None if the source was not read. Few of a library's are known."""
    found: Loop | None = None
    for frame in reversed(thread.frames):
        loop = case.snapshot.loops.get(frame.file, {}).get(frame.line)
        if loop == "none":
            found = loop
        elif loop or not case.reader.locate(frame).library:
            return loop
    return found


def wakes_from_sleep(cohort: Cohort) -> bool:
    """Return whether it sleeps in a loop. Between sleeps anything may happen."""
    if cohort.polls:
        return True
    return cohort.motion == "polling" and cohort.activity.block is State.SLEEP


def _signs(case: Case, cohort: Cohort, rank: Process) -> Iterator[WorkSign]:
    if not cohort.thread_samples:
        return
    threads_can_end = _threads_can_end_wait(case, cohort, rank)
    yield from _signs_in_threads(case, cohort, rank, threads_can_end)
    if _native_threads_work(case, cohort, rank, threads_can_end):
        yield WorkSign("native threads", sure=True)
    yield from _signs_in_children(case, cohort, rank)
    if _runs_commands(cohort, rank):
        yield WorkSign("commands", sure=True)
    if cohort.is_in(WAITS_FOR_RAY):
        yield from _signs_in_companions(case)


def _threads_can_end_wait(case: Case, cohort: Cohort, rank: Process) -> bool:
    """Return whether the rank may be waiting for a thread of its own."""
    if cohort.state is State.DATA_LOADING and rank.children:
        return False  # the workers hold it up
    frames = cohort.thread.frames
    if frames and frames[-1].file.endswith("/threading.py"):
        return True  # whatever it was called from, as a thread pool has the frames of a process pool
    if cohort.state is State.NATIVE_WAIT and loop_around(case, cohort.thread) is None:
        return True  # its source was not read, so it may wait for anything
    return wakes_from_sleep(cohort) or cohort.activity.block in _THREADS_CAN_END


def _children_can_end_wait(cohort: Cohort) -> bool:
    """Return whether the rank may be waiting for a child."""
    if not cohort.activity.block:
        return True
    return wakes_from_sleep(cohort) or cohort.is_in(_CHILDREN_CAN_END)


def _signs_in_threads(case: Case, cohort: Cohort, rank: Process, threads_can_end: bool) -> Iterator[WorkSign]:
    for thread_samples in follow_threads(rank):
        if thread_samples[-1].position == cohort.thread_samples[-1].position:
            continue  # the blocked thread itself
        name = describe_thread(thread_samples[-1].thread)
        if _works_hard(case, thread_samples):
            yield WorkSign(name, sure=True)
        elif _may_work_for(case, cohort, thread_samples, threads_can_end):
            yield WorkSign(name, sure=False)


def _may_work_for(case: Case, cohort: Cohort, thread_samples: list[ThreadSample], threads_can_end: bool) -> bool:
    """Return whether a thread that does little may still be what the rank waits for."""
    if _counts_for(case, cohort, thread_samples):
        return True
    return threads_can_end and _is_active_here_only(case, thread_samples)


def _native_threads_work(case: Case, cohort: Cohort, rank: Process, threads_can_end: bool) -> bool:
    if cohort.has_gpu and cohort.record.stuck_in_call:
        return False  # NCCL's threads spin for as long as a call is unfinished
    least_ms = busy_ms(case.interval)
    measured = [sample for sample in rank.samples[1:] if sample.native_ms >= 0]
    # An idle actor has made no call that they could work for, and Ray's threads send heartbeats.
    in_native_call = not cohort.activity.block and cohort.state is not State.IDLE
    if in_native_call:
        return _native_threads_are_active(measured, least_ms, least_bytes=1)
    if threads_can_end:
        return _native_threads_are_active(measured, least_ms, least_bytes=BULK_BYTES)
    computing = sum(sample.native_ms >= least_ms for sample in measured)
    return 2 * computing > len(measured)


def _native_threads_are_active(samples: list[Sample], least_ms: int, least_bytes: int) -> bool:
    for sample in samples:
        if sample.native_ms >= least_ms:
            return True
        background = sample.in_background()
        if background.io_bytes >= least_bytes or background.socket_wakeups:
            return True
    return False


def _signs_in_children(case: Case, cohort: Cohort, rank: Process) -> Iterator[WorkSign]:
    children_can_end = _children_can_end_wait(cohort)
    for child in rank.children:
        if len(child.samples) < min(_SHORT_LIFE, case.sample_count):
            continue
        name = f"child pid {child.pid} ({child.label})"
        if _process_works_hard(case, child):
            yield WorkSign(name, sure=True)
        elif children_can_end and _process_is_active(case, child):
            yield WorkSign(name, sure=False)


def _runs_commands(cohort: Cohort, rank: Process) -> bool:
    """Return whether the rank runs one command after another: it waits for one, and others have ended."""
    if cohort.motion == "still" or cohort.activity.block is not State.SUBPROCESS:
        return False
    return any(sample.in_background().reaped_ms for sample in rank.samples[1:])


def _signs_in_companions(case: Case) -> Iterator[WorkSign]:
    """Yield the signs in the rest of a Ray job. Ray's own threads are always active, so only the task's counts."""
    for companion in case.companions:
        if _works_hard(case, companion.thread_samples):
            yield WorkSign(companion.name, sure=True)
        elif _is_active(case, companion.thread_samples):
            yield WorkSign(companion.name, sure=False)


def _process_works_hard(case: Case, process: Process) -> bool:
    least_ms = busy_ms(case.interval)
    samples = process.samples[1:]
    computing = sum(sample.native_ms + sample.in_background().reaped_ms >= least_ms for sample in samples)
    if 2 * computing > len(samples):
        return True
    return any(_works_hard(case, thread_samples) for thread_samples in follow_threads(process))


def _process_is_active(case: Case, process: Process) -> bool:
    least_ms = busy_ms(case.interval)
    for sample in process.samples[1:]:
        if sample.background or sample.native_ms >= least_ms:
            return True
    return any(_is_active(case, thread_samples) for thread_samples in follow_threads(process))


def _works_hard(case: Case, thread_samples: list[ThreadSample]) -> bool:
    """Return whether a thread computes or moves data, and is seldom seen at rest. A monitor mostly sleeps."""
    if _waits_for_peers(case, thread_samples):
        return False
    resting = sum(_rests(case, thread_sample.thread) for thread_sample in thread_samples)
    if 4 * resting >= len(thread_samples):
        return False
    return computes_or_streams(thread_samples, case.interval) or _wakes_often(case, thread_samples)


def _rests(case: Case, thread: Thread) -> bool:
    activity = case.reader.activity(thread)
    if activity.state is State.IDLE:
        return True
    return activity.block is not None and activity.block not in _MOVES_DATA


def _waits_for_peers(case: Case, thread_samples: list[ThreadSample]) -> bool:
    activity = case.reader.activity(thread_samples[-1].thread)
    in_wait = activity.waits and activity.state is not State.BACKWARD
    return in_wait and motion_of(thread_samples, case.reader, case.interval) != "moving"


def _wakes_often(case: Case, thread_samples: list[ThreadSample]) -> bool:
    """Return whether a thread wakes more often than a timer would make it."""
    wakeups = 0
    for thread_sample in thread_samples[1:]:
        if usage := thread_sample.sample.usage_of(thread_sample.position):
            wakeups += usage.wakeups
    seconds = case.interval * (len(thread_samples) - 1)
    return wakeups > _TIMER_WAKEUPS * max(seconds, 1)


def _counts_for(case: Case, cohort: Cohort, thread_samples: list[ThreadSample]) -> bool:
    """Return whether a thread's counter advances. A rank may sleep only to keep its working threads alive."""
    changed = changed_locals(thread_samples, case.reader)
    if cohort.activity.block is State.SLEEP:
        return bool(changed)
    return any(map(case.reader.rules.is_counter, changed))


def _is_active_here_only(case: Case, thread_samples: list[ThreadSample]) -> bool:
    """Return whether a thread is active, and not at a line where the waiting ranks have one too."""
    places = {case.reader.place(thread_sample.thread) for thread_sample in thread_samples}
    return places.isdisjoint(case.ordinary_places) and _is_active(case, thread_samples)


def _is_active(case: Case, thread_samples: list[ThreadSample]) -> bool:
    """Return whether a thread has done more than wake up and check on something."""
    motion = motion_of(thread_samples, case.reader, case.interval)
    if motion in ("still", "unknown") or _waits_for_peers(case, thread_samples):
        return False
    if motion != "polling" or changed_locals(thread_samples, case.reader):
        return True
    thread = thread_samples[-1].thread
    if not thread.frames:
        return True  # nothing shows that it only checks
    activity = case.reader.activity(thread)
    if activity.state is State.IDLE:
        return _wakes_often(case, thread_samples)  # a pool's thread looks idle inside a library's function too
    return activity.block not in CHECKS_ON_OTHERS and loop_around(case, thread) != "idles"
