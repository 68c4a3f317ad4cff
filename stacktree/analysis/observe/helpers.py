"""Why a rank is where it is: its children, its other threads, the holder of its GIL."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from stacktree.analysis.observe.activity import Activity
from stacktree.analysis.observe.case import Case
from stacktree.analysis.observe.cohorts import Cohort, Member
from stacktree.analysis.observe.motion import Glimpse, Motion, motion_of
from stacktree.analysis.observe.threads import main_index
from stacktree.analysis.rules.states import STATES
from stacktree.model.snapshot import Process
from stacktree.model.stacks import Thread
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
_WAITS_FOR_RAY = frozenset({State.IDLE, State.RAY_TASK, State.DATA_LOADING})
_WAKES_TO_WORK = frozenset({State.SLEEP, State.SOCKET_IO})


class Helper(NamedTuple):
    """A thread or a child of a rank, or another process of its Ray job."""

    name: str
    pid: int | None  # of a process
    glimpse: Glimpse
    activity: Activity
    motion: Motion
    bulk_io: bool
    host: str = ""  # of another process of a Ray job

    @property
    def idle(self) -> bool:
        if self.host:
            return False  # the idle ones are no companions
        return self.activity.state is State.IDLE or (self.pid is None and not self.glimpse.thread.frames)

    @property
    def waits_for_peers(self) -> bool:
        return self.activity.waits and self.activity.state is not State.BACKWARD and self.motion != "moving"

    @property
    def works(self) -> bool:
        """It does more than a heartbeat does. A child that is waited for is no heartbeat, so any change counts."""
        if self.waits_for_peers:  # however fast it spins
            return False
        if self.pid is not None and self.motion in ("moving", "polling") and self.activity.block in _WAKES_TO_WORK:
            return True
        return self.bulk_io or self.motion == "busy" or (self.motion == "moving" and not self.activity.block)

    @property
    def doing(self) -> str:
        state = self.activity.block or self.activity.state
        if self.host and state is State.IDLE and not self.works:
            state = State.POLL  # its task awaits something
        return STATES[
            State.RUNNING if self.works and state in (State.UNKNOWN, State.NATIVE_WAIT, State.IDLE) else state
        ].phrase


def children_of(case: Case, member: Member) -> list[Helper]:
    found = []
    for child in member.process.children:
        mains = ((sample, number, main_index(sample.view)) for number, sample in enumerate(child.samples))
        glimpses = [Glimpse(sample, number, main) for sample, number, main in mains if main is not None]
        if glimpses:
            found.append(_helper(case, _child_name(child, glimpses[-1].thread), child.pid, glimpses))
    return found


def threads_of(case: Case, cohort: Cohort, member: Member) -> list[Helper]:
    """All but the one that matters."""
    if not cohort.glimpses:
        return []
    _, last, chosen = cohort.glimpses[-1]
    samples = member.process.samples
    return [
        _helper(case, _thread_name(thread), None, list(_follow(member.process, last, position)))
        for position, thread in enumerate(samples[last].view.threads)
        if position != chosen
    ]


def awaited(case: Case, cohort: Cohort, member: Member) -> list[Helper]:
    """The children and threads that this rank may be waiting for; idle ones and those that every rank has are not."""
    states = {cohort.state, cohort.activity.block}
    threads = threads_of(case, cohort, member)
    if cohort.gil_holder:
        return [helper for helper in threads if helper.glimpse.thread.holds_gil]
    found = children_of(case, member) if states & _WAITS_FOR_CHILD else []
    if not found and states & {State.JOIN, State.LOCK}:  # as for the future of a process pool
        found = [each for each in children_of(case, member) if _runs(each.glimpse.thread, "_process_worker")]
    if states & _WAITS_FOR_THREAD:
        found += [each for each in threads if case.reader.place(each.glimpse.thread) not in case.ordinary_threads]
    if states & _WAITS_FOR_RAY:
        found += _companions(case, cohort)
    telling = (helper for helper in found if not helper.idle)
    # A shell that waits for its command says less than the command.
    return sorted(telling, key=lambda helper: (helper.activity.block is State.SUBPROCESS, helper.works))


def _companions(case: Case, cohort: Cohort) -> list[Helper]:
    """Return the driver first for an idle actor, since it gives out the tasks; otherwise the actors first."""
    helpers = []
    for name, member, glimpses in case.companions:
        helpers.append(_helper(case, name, member.process.pid, glimpses)._replace(host=member.host))
    return sorted(helpers, key=lambda helper: helper.name.startswith("driver") != (cohort.state is State.IDLE))


def waits_through_thread(case: Case, cohort: Cohort) -> bool:
    """It waits for a thread of its own that waits for peers, or spins as one does that waits for the device."""
    on_gpu = bool(cohort.first.process.gpu_runtime) and cohort.may_use_gpu
    return any(
        each.waits_for_peers or (on_gpu and each.motion == "busy")
        for each in awaited(case, cohort, cohort.first)
        if each.pid is None
    )


def _follow(process: Process, last: int, position: int) -> Iterator[Glimpse]:
    """A thread has no id here, so it is the same while it keeps its name and its place in the list."""
    name = process.samples[last].view.threads[position].name
    for number, sample in enumerate(process.samples[: last + 1]):
        if position < len(sample.view.threads) and sample.view.threads[position].name == name:
            yield Glimpse(sample, number, position)


def _helper(case: Case, name: str, pid: int | None, glimpses: list[Glimpse]) -> Helper:
    last = glimpses[-1]
    activity = case.reader.activity(last.thread)
    if last.sample.view.condition in ("stopped", "traced"):
        activity = Activity(State(last.sample.view.condition), activity.depth)
    bulk_io = any(glimpse.effort(case.interval).bulk_io for glimpse in glimpses)
    return Helper(name, pid, last, activity, motion_of(glimpses, case.reader, case.interval), bulk_io)


def _runs(thread: Thread, function: str) -> bool:
    return any(frame.function == function for frame in thread.frames)


def _child_name(child: Process, thread: Thread) -> str:
    if _runs(thread, "_worker_loop"):
        return f"worker pid {child.pid}"
    return f"child pid {child.pid} ({child.label})" if child.label else f"child pid {child.pid}"


def _thread_name(thread: Thread) -> str:
    return "the main thread" if thread.main else f"thread {thread.name}" if thread.name else "an unnamed thread"
