"""Whether a job has stalled. A false alarm can end a healthy job, so whatever may be progress counts as progress.

Some signs prove movement. Others, such as CPU use at one line, fit both a hang and a loop that shows no counter:
those are a stall only while another rank is provably kept waiting. docs/watch.md has the table.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Literal

from stacktree.analysis import verdict
from stacktree.analysis.observe.activity import Activity
from stacktree.analysis.observe.case import Case
from stacktree.analysis.observe.cohorts import Group
from stacktree.analysis.observe.helpers import Helper, awaited, children_of, threads_of
from stacktree.analysis.observe.motion import changed_locals
from stacktree.model.stacks import Thread
from stacktree.watch.loops import in_for_loop, in_idle_loop, in_one_call, in_retry_loop

# A thread that keeps waking in one of these only checks on a child or another thread, which we then look at.
_CHECKING = frozenset({"queue", "lock", "process-lock", "join", "subprocess", "file-lock"})
_MAY_AWAIT_CHILD = frozenset({"join", "lock", "socket-io"})  # as for the future of a process pool
_POOLS = ("concurrent/futures/thread.py", "multiprocessing/pool.py")

Tie = Literal["awaited", "perhaps awaited", "unrelated"]


def moved(case: Case) -> bool:
    changing = (each for each in case.groups if each.motion == "moving" or changed_locals(each.glimpses, case.reader))
    if not all(_retries(case, group) and _anyone_held(case) for group in changing):
        return True
    return any(_helper_moved(case, *found) for group in case.groups for found in _helpers(case, group))


def stalled(case: Case) -> bool:
    """Through the whole of the case's window."""
    if moved(case):
        return False
    waiters = [group for group in case.groups if _waits(group)]
    held = _anyone_held(case)
    at_work = [group for group in case.groups if not _waits(group) and _may_be_at_work(case, group)]
    if at_work:
        return held and all(group.thread.frames and not _iterates(case, group) for group in at_work)
    if held or not waiters or len(waiters) < len(case.groups):
        return True
    return verdict.find(case).status == "hung"  # all spin in a wait, as they also would in a loop around it


def _iterates(case: Case, group: Group) -> bool:
    """It wakes in a `for` loop, which has come further even if its counter is a global that we cannot see."""
    return group.motion == "polling" and in_for_loop(group.thread, case.snapshot.sources)


def _retries(case: Case, group: Group) -> bool:
    """All that changes is the log of its attempts, or their number."""
    one_place = len({case.reader.place(glimpse.thread) for glimpse in group.glimpses}) == 1
    asleep = one_place and group.activity.block == "sleep" and not group.advanced
    return asleep and in_retry_loop(group.thread, case.snapshot.sources)


def _waits(group: Group) -> bool:
    """Behind a GPU, a rank waits at any line that launches a kernel."""
    return group.stance == "waiting" or (group.stance == "unsure" and bool(group.first.process.gpu_runtime))


def _anyone_held(case: Case) -> bool:
    return any(_waits(group) and _provably_held(case, group) for group in case.groups)


def _provably_held(case: Case, waiter: Group) -> bool:
    """A healthy GPU rank spends a good part of each step launching kernels, so it would have been seen elsewhere."""
    if waiter.motion == "still" or waiter.shows_counter or waiter.first.process.gpu_runtime:
        return True
    return waiter.activity.role == "peers" and in_one_call(waiter.thread, case.snapshot.sources)


def _may_be_at_work(case: Case, group: Group) -> bool:
    if group.state in ("dead", "stopped", "traced"):
        return False
    if group.motion == "busy" or (group.motion == "polling" and not _only_polls(case, group.activity, group.thread)):
        return True
    return any(_helper_may_work(case, group, *found) for found in _helpers(case, group))


def _only_polls(case: Case, activity: Activity, thread: Thread) -> bool:
    return activity.block in _CHECKING or in_idle_loop(thread, case.snapshot.sources)


def _helpers(case: Case, group: Group) -> Iterator[tuple[Helper, Tie]]:
    """The threads and children that may be doing the group's work."""
    if group.stance == "waiting" or group.gil_holder:
        return
    sleeps_in_a_loop = group.motion in ("polling", "moving") and group.activity.block == "sleep"
    for member in group.members:
        plain = {(helper.pid, helper.glimpse.position) for helper in awaited(case, group, member)}
        for helper in children_of(case, member) + threads_of(case, group, member):
            if (helper.pid, helper.glimpse.position) in plain:
                yield helper, "awaited"
            elif not helper.idle:
                maybe = sleeps_in_a_loop or (helper.pid and group.activity.block in _MAY_AWAIT_CHILD)
                yield helper, "perhaps awaited" if maybe else "unrelated"


def _helper_moved(case: Case, helper: Helper, tie: Tie) -> bool:
    """A heartbeat moves too, so the looser the tie, the more a helper must do."""
    if helper.pid and tie == "awaited":
        return helper.motion in ("moving", "unknown")  # unknown: it has just been started
    counts = any(name in case.reader.rules.counters for _, name in helper.glimpse.thread.variables)
    labours = helper.bulk_io or not helper.activity.block
    return helper.motion == "moving" and (labours or (counts and tie != "unrelated"))


def _helper_may_work(case: Case, group: Group, helper: Helper, tie: Tie) -> bool:
    thread = helper.glimpse.thread
    if not helper.pid and helper.motion in ("polling", "moving") and _has_a_task(group, helper, tie):
        return helper.activity.block not in _CHECKING and not in_retry_loop(thread, case.snapshot.sources)
    if not helper.pid or tie == "unrelated":
        return helper.motion == "busy"
    if helper.motion == "polling":
        return not _only_polls(case, helper.activity, thread)
    return helper.motion != "still"


def _has_a_task(group: Group, thread: Helper, tie: Tie) -> bool:
    """Unlike a heartbeat, it works for a pool, is being joined, or receives what the rank waits for."""
    if any(frame.file.endswith(_POOLS) for frame in thread.glimpse.thread.frames):
        return True
    return tie == "awaited" and (group.activity.block == "join" or thread.activity.block == "socket-io")
