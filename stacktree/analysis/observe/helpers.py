"""Why a rank is where it is: its children, its other threads, the holder of its GIL."""

from __future__ import annotations

from typing import NamedTuple

from stacktree.analysis.observe.activity import Activity
from stacktree.analysis.observe.case import Case
from stacktree.analysis.observe.cohorts import Cohort, PlacedProcess
from stacktree.analysis.observe.companions import WAITS_FOR_RAY
from stacktree.analysis.observe.motion import Motion, ThreadSample, motion_of
from stacktree.analysis.observe.threads import follow_main_thread, runs_function
from stacktree.analysis.rules.states import STATES
from stacktree.model.snapshot import Process
from stacktree.model.stacks import Sample, Thread
from stacktree.model.states import State

_WAITS_FOR_CHILD = frozenset(
    {
        State.DATA_LOADING,
        State.COMPILE,
        State.CHECKPOINT,
        State.SUBPROCESS,
        State.PIPE,
        State.QUEUE,
        State.POLL,
        State.PROCESS_LOCK,
    }
)
_WAITS_FOR_THREAD = frozenset({State.LOCK, State.PROCESS_LOCK, State.QUEUE, State.JOIN, State.NATIVE_WAIT})
_WAITS_FOR_FUTURE = frozenset({State.JOIN, State.LOCK})
_WAKES_TO_WORK = frozenset({State.SLEEP, State.SOCKET_IO})


class Helper(NamedTuple):
    """A thread or a child of a rank, or another process of its Ray job."""

    name: str
    pid: int | None  # of a process
    thread_sample: ThreadSample
    activity: Activity
    motion: Motion
    bulk_io: bool
    host: str = ""  # of another process of a Ray job

    @property
    def is_thread(self) -> bool:
        return self.pid is None

    @property
    def idle(self) -> bool:
        if self.host:
            return False  # the idle processes of a Ray job were left out before
        if self.is_thread and not self.thread_sample.thread.frames:
            return True
        return self.activity.state is State.IDLE

    @property
    def waits_for_peers(self) -> bool:
        in_wait = self.activity.waits and self.activity.state is not State.BACKWARD
        return in_wait and self.motion != "moving"

    @property
    def works(self) -> bool:
        """Whether it does more than a heartbeat does."""
        if self.waits_for_peers:  # however fast it spins
            return False
        if self.bulk_io or self.motion == "busy":
            return True
        if not self.is_thread and self.activity.block in _WAKES_TO_WORK:
            return self.motion in ("moving", "polling")  # a child that is waited for is no heartbeat
        return self.motion == "moving" and not self.activity.block

    @property
    def doing(self) -> str:
        """The words after "is": `sleeping`, `blocked on a pipe`."""
        state = self.activity.block or self.activity.state
        if self.works and state in (State.UNKNOWN, State.NATIVE_WAIT, State.IDLE):
            state = State.RUNNING
        elif self.host and state is State.IDLE:
            state = State.POLL  # its task awaits something
        return STATES[state].phrase


def children_of(case: Case, member: PlacedProcess) -> list[Helper]:
    """Return the rank's descendants, each as its main thread shows it."""
    children = []
    for child in member.process.children:
        if thread_samples := follow_main_thread(child):
            name = _child_name(child, thread_samples[-1].thread)
            children.append(_helper(case, name, child.pid, thread_samples))
    return children


def threads_of(case: Case, cohort: Cohort, member: PlacedProcess) -> list[Helper]:
    """Return the rank's threads, apart from the one that matters."""
    if not cohort.thread_samples:
        return []
    last = cohort.thread_samples[-1]
    samples = member.process.samples[: last.number + 1]
    threads = []
    for position, thread in enumerate(samples[last.number].view.threads):
        if position != last.position:
            thread_samples = _follow_position(samples, position)
            threads.append(_helper(case, _thread_name(thread), None, thread_samples))
    return threads


def awaited(case: Case, cohort: Cohort, member: PlacedProcess) -> list[Helper]:
    """Return the helpers that this rank may be waiting for, the likeliest first. Idle ones are left out."""
    if cohort.gil_holder:
        threads = threads_of(case, cohort, member)
        return [thread for thread in threads if thread.thread_sample.thread.holds_gil]
    helpers = _awaited_children(case, cohort, member)
    if cohort.is_in(_WAITS_FOR_THREAD):
        helpers += _unusual_threads(case, cohort, member)
    if cohort.is_in(WAITS_FOR_RAY):
        helpers += _companions(case, cohort)
    not_idle = [helper for helper in helpers if not helper.idle]
    # A shell that waits for its command says less than the command.
    return sorted(not_idle, key=lambda helper: (helper.activity.block is State.SUBPROCESS, helper.works))


def _awaited_children(case: Case, cohort: Cohort, member: PlacedProcess) -> list[Helper]:
    if cohort.is_in(_WAITS_FOR_CHILD):
        return children_of(case, member)
    if cohort.is_in(_WAITS_FOR_FUTURE):  # which may be that of a process pool
        children = children_of(case, member)
        return [child for child in children if runs_function(child.thread_sample.thread, "_process_worker")]
    return []


def _unusual_threads(case: Case, cohort: Cohort, member: PlacedProcess) -> list[Helper]:
    """Return the rank's threads that are not at a line where the waiting ranks have one too."""
    threads = threads_of(case, cohort, member)
    return [thread for thread in threads if case.reader.place(thread.thread_sample.thread) not in case.ordinary_places]


def _companions(case: Case, cohort: Cohort) -> list[Helper]:
    """Return the driver first for an idle actor, since it gives out the tasks; otherwise the actors first."""
    driver_first = cohort.state is State.IDLE
    helpers = []
    for companion in sorted(case.companions, key=lambda companion: companion.is_driver, reverse=driver_first):
        member = companion.member
        helpers.append(_helper(case, companion.name, member.process.pid, companion.thread_samples, member.host))
    return helpers


def waits_through_thread(case: Case, cohort: Cohort) -> bool:
    """Return whether it waits for a thread of its own that waits for peers, or that spins as in a wait for the GPU."""
    for helper in awaited(case, cohort, cohort.first):
        if not helper.is_thread:
            continue
        spins_for_gpu = cohort.has_gpu and helper.motion == "busy"
        if helper.waits_for_peers or spins_for_gpu:
            return True
    return False


def _follow_position(samples: tuple[Sample, ...], position: int) -> list[ThreadSample]:
    """Return one thread of the last sample in each sample. It has no id, so its name and position stand for one."""
    name = samples[-1].view.threads[position].name
    thread_samples = []
    for number, sample in enumerate(samples):
        threads = sample.view.threads
        if position < len(threads) and threads[position].name == name:
            thread_samples.append(ThreadSample(sample, number, position))
    return thread_samples


def _helper(case: Case, name: str, pid: int | None, thread_samples: list[ThreadSample], host: str = "") -> Helper:
    last = thread_samples[-1]
    activity = case.reader.activity(last.thread)
    condition = last.sample.view.condition
    if condition in ("stopped", "traced"):
        activity = Activity(State(condition), activity.depth)
    motion = motion_of(thread_samples, case.reader, case.interval)
    bulk_io = any(thread_sample.coarse_usage(case.interval).bulk_io for thread_sample in thread_samples)
    return Helper(name, pid, last, activity, motion, bulk_io, host)


def _child_name(child: Process, thread: Thread) -> str:
    if runs_function(thread, "_worker_loop"):  # of a DataLoader
        return f"worker pid {child.pid}"
    if child.label:
        return f"child pid {child.pid} ({child.label})"
    return f"child pid {child.pid}"


def _thread_name(thread: Thread) -> str:
    if thread.main:
        return "the main thread"
    if thread.name:
        return f"thread {thread.name}"
    return "an unnamed thread"
