"""Whether a job has stalled. A false alarm can end a healthy job, so whatever may be progress counts as progress.

Some signs prove movement. Others, such as CPU use at one line, fit both a hang and a loop that shows no counter:
those are a stall only while another rank is provably kept waiting. docs/watch.md has the table.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Literal

from stacktree.analysis.explain.conclusion import Conclusion
from stacktree.analysis.observe.activity import Activity
from stacktree.analysis.observe.case import Case
from stacktree.analysis.observe.cohorts import Cohort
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
    changing = (each for each in case.cohorts if each.motion == "moving" or changed_locals(each.glimpses, case.reader))
    if not all(_retries(case, cohort) and _anyone_held(case) for cohort in changing):
        return True
    return any(_helper_moved(case, *found) for cohort in case.cohorts for found in _helpers(case, cohort))


def stalled(case: Case) -> bool:
    """Through the whole of the case's window."""
    if moved(case):
        return False
    waiters = [cohort for cohort in case.cohorts if _waits(cohort)]
    held = _anyone_held(case)
    at_work = [cohort for cohort in case.cohorts if not _waits(cohort) and _may_be_at_work(case, cohort)]
    if at_work:
        return held and all(cohort.thread.frames and not _iterates(case, cohort) for cohort in at_work)
    if held or not waiters or len(waiters) < len(case.cohorts):
        return True
    return Conclusion(case).status == "hung"  # all spin in a wait, as they also would in a loop around it


def _iterates(case: Case, cohort: Cohort) -> bool:
    """It wakes in a `for` loop, which has come further even if its counter is a global that we cannot see."""
    return cohort.motion == "polling" and in_for_loop(cohort.thread, case.snapshot.sources)


def _retries(case: Case, cohort: Cohort) -> bool:
    """All that changes is the log of its attempts, or their number."""
    one_place = len({case.reader.place(glimpse.thread) for glimpse in cohort.glimpses}) == 1
    asleep = one_place and cohort.activity.block == "sleep" and not cohort.advanced
    return asleep and in_retry_loop(cohort.thread, case.snapshot.sources)


def _waits(cohort: Cohort) -> bool:
    """Behind a GPU, a rank waits at any line that launches a kernel."""
    return cohort.stance == "waiting" or (cohort.stance == "unsure" and bool(cohort.first.process.gpu_runtime))


def _anyone_held(case: Case) -> bool:
    return any(_waits(cohort) and _provably_held(case, cohort) for cohort in case.cohorts)


def _provably_held(case: Case, waiter: Cohort) -> bool:
    """A healthy GPU rank spends a good part of each step launching kernels, so it would have been seen elsewhere."""
    if waiter.motion == "still" or waiter.shows_counter or waiter.first.process.gpu_runtime:
        return True
    return waiter.activity.role == "peers" and in_one_call(waiter.thread, case.snapshot.sources)


def _may_be_at_work(case: Case, cohort: Cohort) -> bool:
    if cohort.state in ("dead", "stopped", "traced"):
        return False
    if cohort.motion == "busy" or (
        cohort.motion == "polling" and not _only_polls(case, cohort.activity, cohort.thread)
    ):
        return True
    return any(_helper_may_work(case, cohort, *found) for found in _helpers(case, cohort))


def _only_polls(case: Case, activity: Activity, thread: Thread) -> bool:
    return activity.block in _CHECKING or in_idle_loop(thread, case.snapshot.sources)


def _helpers(case: Case, cohort: Cohort) -> Iterator[tuple[Helper, Tie]]:
    """The threads and children that may be doing the cohort's work."""
    if cohort.stance == "waiting" or cohort.gil_holder:
        return
    sleeps_in_a_loop = cohort.motion in ("polling", "moving") and cohort.activity.block == "sleep"
    for member in cohort.members:
        plain = {(helper.pid, helper.glimpse.position) for helper in awaited(case, cohort, member)}
        for helper in children_of(case, member) + threads_of(case, cohort, member):
            if (helper.pid, helper.glimpse.position) in plain:
                yield helper, "awaited"
            elif not helper.idle:
                maybe = sleeps_in_a_loop or (helper.pid and cohort.activity.block in _MAY_AWAIT_CHILD)
                yield helper, "perhaps awaited" if maybe else "unrelated"


def _helper_moved(case: Case, helper: Helper, tie: Tie) -> bool:
    """A heartbeat moves too, so the looser the tie, the more a helper must do."""
    if helper.pid and tie == "awaited":
        return helper.motion in ("moving", "unknown")  # unknown: it has just been started
    counts = any(name in case.reader.rules.counters for _, name in helper.glimpse.thread.variables)
    labours = helper.bulk_io or not helper.activity.block
    return helper.motion == "moving" and (labours or (counts and tie != "unrelated"))


def _helper_may_work(case: Case, cohort: Cohort, helper: Helper, tie: Tie) -> bool:
    thread = helper.glimpse.thread
    if not helper.pid and helper.motion in ("polling", "moving") and _has_a_task(cohort, helper, tie):
        return helper.activity.block not in _CHECKING and not in_retry_loop(thread, case.snapshot.sources)
    if not helper.pid or tie == "unrelated":
        return helper.motion == "busy"
    if helper.motion == "polling":
        return not _only_polls(case, helper.activity, thread)
    return helper.motion != "still"


def _has_a_task(cohort: Cohort, thread: Helper, tie: Tie) -> bool:
    """Unlike a heartbeat, it works for a pool, is being joined, or receives what the rank waits for."""
    if any(frame.file.endswith(_POOLS) for frame in thread.glimpse.thread.frames):
        return True
    return tie == "awaited" and (cohort.activity.block == "join" or thread.activity.block == "socket-io")
