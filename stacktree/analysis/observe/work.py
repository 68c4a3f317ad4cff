"""Whether anything works for a blocked rank: its other threads, its native threads, its descendants.

What may give the rank what it waits for counts as soon as it is active. Anything else must do more than a heartbeat
or a monitor does.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from stacktree.analysis.observe.case import Case
from stacktree.analysis.observe.cohorts import Cohort, Member
from stacktree.analysis.observe.motion import Glimpse, changed_locals, motion_of, thresholds
from stacktree.analysis.observe.threads import describe_thread, follow_threads
from stacktree.model.snapshot import Loop, Process
from stacktree.model.stacks import Thread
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
WAITS_FOR_RAY = frozenset({State.IDLE, State.RAY_TASK, State.DATA_LOADING})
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


class Sign(NamedTuple):
    """A sign of work."""

    worker: str  # "thread loader", "child pid 12 (gcc)"
    sure: bool  # otherwise a heartbeat would look the same


def sign_of_work(case: Case, cohort: Cohort, member: Member) -> Sign | None:
    """Return the surest sign that something works for this rank, or None."""
    return max(_signs(case, cohort, member.process), key=lambda sign: sign.sure, default=None)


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
    return cohort.polls or (cohort.motion == "polling" and cohort.activity.block is State.SLEEP)


def _signs(case: Case, cohort: Cohort, rank: Process) -> Iterator[Sign]:
    if not cohort.glimpses:
        return
    threads_can_end = _threads_can_end_wait(case, cohort, rank)
    for glimpses in follow_threads(rank):
        if glimpses[-1].position == cohort.glimpses[-1].position:
            continue
        name = describe_thread(glimpses[-1].thread)
        if _labours(case, glimpses):
            yield Sign(name, sure=True)
        elif _counts_for(case, cohort, glimpses) or (threads_can_end and _is_active_here_only(case, glimpses)):
            yield Sign(name, sure=False)
    if _native_threads_work(case, cohort, rank, threads_can_end):
        yield Sign("native threads", sure=True)
    yield from _signs_in_children(case, cohort, rank)
    if {cohort.state, cohort.activity.block} & WAITS_FOR_RAY:
        yield from _signs_in_companions(case)


def _threads_can_end_wait(case: Case, cohort: Cohort, rank: Process) -> bool:
    if cohort.state is State.DATA_LOADING and rank.children:
        return False  # the workers hold it up
    if cohort.thread.frames and cohort.thread.frames[-1].file.endswith("/threading.py"):
        return True  # whatever it was called from, as a thread pool has the frames of a process pool
    line_is_unread = cohort.state is State.NATIVE_WAIT and loop_around(case, cohort.thread) is None
    return wakes_from_sleep(cohort) or line_is_unread or cohort.activity.block in _THREADS_CAN_END


def _native_threads_work(case: Case, cohort: Cohort, rank: Process, threads_can_end: bool) -> bool:
    if cohort.has_gpu and cohort.record.steady and not cohort.record.idle:
        return False  # NCCL's threads spin for as long as a call is unfinished
    (busy_ms,), _, (_, bulk_bytes) = thresholds(case.interval)
    measured = [sample for sample in rank.samples[1:] if sample.native_ms >= 0]
    computing = [sample for sample in measured if sample.native_ms >= busy_ms]
    background = [sample.in_background() for sample in measured]
    # An idle actor has made no call that they could work for, and Ray's threads send heartbeats.
    in_native_call = not cohort.activity.block and cohort.state is not State.IDLE
    if in_native_call:
        return bool(computing) or any(spent.io_bytes or spent.socket_wakeups for spent in background)
    if threads_can_end:
        return bool(computing) or any(spent.io_bytes >= bulk_bytes or spent.socket_wakeups for spent in background)
    return 2 * len(computing) > len(measured)


def _signs_in_children(case: Case, cohort: Cohort, rank: Process) -> Iterator[Sign]:
    states = {cohort.state, cohort.activity.block}
    children_can_end = wakes_from_sleep(cohort) or not cohort.activity.block or bool(states & _CHILDREN_CAN_END)
    for child in rank.children:
        if len(child.samples) < min(_SHORT_LIFE, case.sample_count):
            continue
        name = f"child pid {child.pid} ({child.label})"
        if _process_labours(case, child):
            yield Sign(name, sure=True)
        elif children_can_end and _process_is_active(case, child):
            yield Sign(name, sure=False)
    starts_commands = cohort.motion != "still" and cohort.activity.block is State.SUBPROCESS
    if starts_commands and _has_reaped(rank):
        yield Sign("commands", sure=True)


def _signs_in_companions(case: Case) -> Iterator[Sign]:
    """Ray's own threads are always active, so only the one that runs the task counts."""
    for name, _, glimpses in case.companions:
        if _labours(case, glimpses):
            yield Sign(name, sure=True)
        elif _is_active(case, glimpses):
            yield Sign(name, sure=False)


def _process_labours(case: Case, process: Process) -> bool:
    (busy_ms,), *_ = thresholds(case.interval)
    samples = process.samples[1:]
    computing = [sample for sample in samples if sample.native_ms + sample.in_background().reaped_ms >= busy_ms]
    return 2 * len(computing) > len(samples) or any(_labours(case, seen) for seen in follow_threads(process))


def _process_is_active(case: Case, process: Process) -> bool:
    (busy_ms,), *_ = thresholds(case.interval)
    if any(sample.background or sample.native_ms >= busy_ms for sample in process.samples[1:]):
        return True
    return any(_is_active(case, glimpses) for glimpses in follow_threads(process))


def _has_reaped(process: Process) -> bool:
    return any(sample.in_background().reaped_ms for sample in process.samples[1:])


def _labours(case: Case, glimpses: list[Glimpse]) -> bool:
    """Return whether a thread computes or moves data, and is seldom seen at rest. A monitor mostly sleeps."""
    if _waits_for_peers(case, glimpses):
        return False
    resting = [glimpse for glimpse in glimpses if _rests(case, glimpse.thread)]
    if 4 * len(resting) >= len(glimpses):
        return False
    efforts = [glimpse.effort(case.interval) for glimpse in glimpses[1:]]
    return any(effort.busy or effort.bulk_io for effort in efforts) or _wakes_often(case, glimpses)


def _rests(case: Case, thread: Thread) -> bool:
    activity = case.reader.activity(thread)
    return activity.state is State.IDLE or bool(activity.block and activity.block not in _MOVES_DATA)


def _waits_for_peers(case: Case, glimpses: list[Glimpse]) -> bool:
    activity = case.reader.activity(glimpses[-1].thread)
    in_wait = activity.waits and activity.state is not State.BACKWARD
    return in_wait and motion_of(glimpses, case.reader, case.interval) != "moving"


def _wakes_often(case: Case, glimpses: list[Glimpse]) -> bool:
    usages = (glimpse.sample.usage_of(glimpse.position) for glimpse in glimpses[1:])
    wakeups = sum(usage.wakeups for usage in usages if usage)
    return wakeups > _TIMER_WAKEUPS * max(case.interval * (len(glimpses) - 1), 1)


def _counts_for(case: Case, cohort: Cohort, glimpses: list[Glimpse]) -> bool:
    """Return whether a thread's counter advances. A rank may sleep only to keep its working threads alive."""
    changed = changed_locals(glimpses, case.reader)
    if cohort.activity.block is State.SLEEP:
        return bool(changed)
    return any(map(case.reader.rules.is_counter, changed))


def _is_active_here_only(case: Case, glimpses: list[Glimpse]) -> bool:
    """Return whether a thread is active, and not at a line where the waiting ranks have one too."""
    places = {case.reader.place(glimpse.thread) for glimpse in glimpses}
    return places.isdisjoint(case.ordinary_threads) and _is_active(case, glimpses)


def _is_active(case: Case, glimpses: list[Glimpse]) -> bool:
    """Return whether a thread has done more than wake up and check on something."""
    motion = motion_of(glimpses, case.reader, case.interval)
    if motion in ("still", "unknown") or _waits_for_peers(case, glimpses):
        return False
    thread = glimpses[-1].thread
    activity = case.reader.activity(thread)
    if motion != "polling" or not thread.frames or changed_locals(glimpses, case.reader):
        return True
    if activity.state is State.IDLE:
        return _wakes_often(case, glimpses)  # a pool's thread looks idle inside a library's function too
    return activity.block not in CHECKS_ON_OTHERS and loop_around(case, thread) != "idles"
