"""Whether a job has stalled. A false alarm can end a healthy job, so whatever may be progress counts as progress.

Some signs prove movement. Others, such as CPU use at one line, fit both a hang and a loop that shows no counter:
those are a stall only while another rank is provably kept waiting. docs/watch.md has the table.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Literal

from stacktree.analysis import verdict
from stacktree.analysis.activity import Activity
from stacktree.analysis.case import Case
from stacktree.analysis.causes import Helper, awaited, children_of, threads_of
from stacktree.analysis.groups import Group
from stacktree.analysis.motion import changed_locals
from stacktree.model.stacks import Thread
from stacktree.watch.idle_loop import in_idle_loop

# A thread that keeps waking in one of these only checks on a child or another thread, which we then look at.
_CHECKING = frozenset({"queue", "lock", "join", "subprocess", "file-lock"})
_MAY_AWAIT_CHILD = frozenset({"join", "lock", "socket-io"})  # as for the future of a process pool

Tie = Literal["awaited", "perhaps awaited", "unrelated"]


def moved(case: Case) -> bool:
    if any(group.motion == "moving" or changed_locals(group.glimpses, case.reader) for group in case.groups):
        return True
    return any(_helper_moved(case, *found) for group in case.groups for found in _helpers(case, group))


def stalled(case: Case) -> bool:
    """Through the whole of the case's window."""
    if moved(case):
        return False
    waiters = [group for group in case.groups if _waits(group)]
    held = any(map(_provably_held, waiters))
    at_work = [group for group in case.groups if not _waits(group) and _may_be_at_work(case, group)]
    if at_work:
        return held and all(group.thread.frames for group in at_work)
    if held or not waiters or len(waiters) < len(case.groups):
        return True
    return verdict.find(case).status == "hung"  # all spin in a wait, as they also would in a loop around it


def _waits(group: Group) -> bool:
    """Behind a GPU, a rank waits at any line that launches a kernel."""
    return group.stance == "waiting" or (group.stance == "unsure" and bool(group.first.process.gpu_runtime))


def _provably_held(waiter: Group) -> bool:
    """A healthy GPU rank spends a good part of each step launching kernels, so it would have been seen elsewhere."""
    return waiter.motion == "still" or waiter.shows_counter or bool(waiter.first.process.gpu_runtime)


def _may_be_at_work(case: Case, group: Group) -> bool:
    if group.state in ("dead", "stopped", "traced"):
        return False
    if group.motion == "busy" or (group.motion == "polling" and not _only_polls(case, group.activity, group.thread)):
        return True
    return any(_helper_may_work(case, *found) for found in _helpers(case, group))


def _only_polls(case: Case, activity: Activity, thread: Thread) -> bool:
    return activity.block in _CHECKING or in_idle_loop(thread, case.snapshot.sources)


def _helpers(case: Case, group: Group) -> Iterator[tuple[Helper, Tie]]:
    """The threads and children that may be doing the group's work."""
    if group.stance == "waiting" or group.gil_holder:
        return
    sleeps_in_a_loop = group.motion == "polling" and group.activity.block == "sleep"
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


def _helper_may_work(case: Case, helper: Helper, tie: Tie) -> bool:
    if not helper.pid or tie == "unrelated":
        return helper.motion == "busy"
    if helper.motion == "polling":
        return not _only_polls(case, helper.activity, helper.glimpse.thread)
    return helper.motion != "still"
