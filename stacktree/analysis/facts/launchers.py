"""Facts from what torchrun, srun and mpirun say about how the processes ended."""

from __future__ import annotations

import signal

from stacktree.analysis.facts.certainty import HINT, PRESUMED
from stacktree.analysis.facts.log import (
    comes_before,
    events_of,
    hosts_of,
    on_hosts,
    ranks_of,
    timeouts_of,
)
from stacktree.analysis.facts.types import NOBODY, Facts, Fault
from stacktree.analysis.observe.case import Case
from stacktree.model.ranks import Members, RankSet
from stacktree.model.recorders import Event
from stacktree.util.words import says, sentence, subject

# By Linux's numbers. SIGABRT is not here: it is how the watchdog ends a rank that has waited too long.
_CRASHES = {4: "SIGILL", 7: "SIGBUS", 8: "SIGFPE", 9: "SIGKILL", 11: "SIGSEGV"}
_ENDED_ITSELF = ("Exited", "Aborted")
_ENDED_BY_SLURM = ("Terminated", "Killed")
_FIRST_TO_EXIT = 'torchrun\'s "root cause" is only the first rank that exited.'
_READ_EARLIER = "Give the whole log, and every node's. The first error comes before the launcher's summary."


def facts(case: Case) -> Facts:
    exits = _exits(case)
    ends = events_of(case, "task-end")
    faults = [_crashed(case, exits), _crashed_task(case, ends), _last_tasks(case, ends), _only_exited(case, exits)]
    return Facts(faults=[fault for fault in faults if fault], remarks=[*_victims(case, exits), *_cancelled(case)])


def _exits(case: Case) -> list[Event]:
    """Return one event for each process. torchrun gives its local rank at once, and its rank in the summary."""
    events = events_of(case, "exit")
    in_summary = {(event.file, event.pid) for event in events if event.rank is not None}
    return [event for event in events if event.rank is not None or (event.file, event.pid) not in in_summary]


def _signal(event: Event) -> int:
    """Return the signal that ended the process, or 0."""
    return event.facts.signal or max(-(event.facts.code or 0), 0)


def _who(events: list[Event]) -> str:
    first = events[0]
    local_rank = "?" if first.facts.local_rank is None else first.facts.local_rank
    return subject(ranks_of(events)) or f"local rank {local_rank} (pid {first.pid})"


def _crashed(case: Case, exits: list[Event]) -> Fault | None:
    crashes = [event for event in exits if _signal(event) in _CRASHES]
    if not crashes:
        return None
    # A launcher also sends SIGKILL, to ranks that ignore its request to end.
    crashes = [event for event in crashes if _signal(event) != signal.SIGKILL] or crashes
    name = _CRASHES[_signal(crashes[0])]
    may_be_the_launcher = name == "SIGKILL" and bool(events_of(case, "watchdog"))
    ranks, hosts = ranks_of(crashes), hosts_of(case, crashes)
    verb = "were" if len(ranks) > 1 else "was"
    return Fault(
        kind="dead-rank",
        certainty=HINT if may_be_the_launcher else PRESUMED,
        reason=f"{_who(crashes)}{on_hosts(hosts)} {verb} killed by {name}, says the launcher",
        who=Members(ranks),
        hosts=hosts,
        logged=crashes[0],
    )


def _only_exited(case: Case, exits: list[Event]) -> Fault | None:
    """Return the first rank to exit, if the input has nothing else."""
    others = [event for event in case.snapshot.events if event.kind not in ("exit", "task-end", "exception")]
    if not exits or others or case.cohorts or case.snapshot.ledger.entries:
        return None
    last = exits[-1]  # torchrun's summary ends with the first failure
    if _signal(last) in _CRASHES:
        return None
    evidence = [f"{_FIRST_TO_EXIT} That is often a victim."]
    code = last.facts.signal if last.facts.code is None else last.facts.code
    how = "exited" if code is None else f"exited with code {code}"
    if _signal(last) == signal.SIGABRT:
        how = "ended with SIGABRT"
        evidence.append("NCCL's watchdog sends SIGABRT to a rank that has waited too long for another.")
    hosts = hosts_of(case, [last])
    return Fault(
        kind="dead-rank",
        certainty=HINT,
        reason=f"{_who([last])}{on_hosts(hosts)} {how}, says the launcher",
        who=Members(ranks_of([last])),
        hosts=hosts,
        evidence=evidence,
        advice=[_READ_EARLIER],
        logged=last,
    )


def _victims(case: Case, exits: list[Event]) -> list[str]:
    waited = ranks_of([*timeouts_of(case), *events_of(case, "lost-peer", "absent")])
    victims = ranks_of(event for event in exits if event.facts.code is not None) & waited
    if not victims:
        return []
    return [f"{_FIRST_TO_EXIT} {sentence(says(victims, 'was', 'were') + ' waiting for a peer, and gave up')}"]


def _cancelled(case: Case) -> list[str]:
    reasons = [event.facts.reason for event in events_of(case, "cancelled")]
    if not reasons:
        return []
    reason = max(reasons).lower()
    return [f"Slurm ended the job: {reason}." if reason else "The job or its step was cancelled."]


def _tasks_of(ends: list[Event]) -> RankSet:
    return RankSet.union(event.facts.tasks for event in ends)


def _ranks_of_tasks(case: Case, tasks: RankSet, ends: list[Event]) -> RankSet:
    """Return the tasks as ranks, or nobody if each task is a launcher with several ranks."""
    has_launchers = bool(events_of(case, "exit"))
    if has_launchers or not ranks_of(case.snapshot.events) <= _tasks_of(ends):
        return NOBODY
    return tasks


def _tasks_on_hosts(events: list[Event]) -> str:
    tasks = _tasks_of(events)
    noun = "task" if len(tasks) == 1 else "tasks"
    return f"{noun} {tasks.brief()}{on_hosts(event.host for event in events)}"


def _crashed_task(case: Case, ends: list[Event]) -> Fault | None:
    """Return the task that a signal ended before any other had ended, and before Slurm cancelled the job."""
    if not ends or ends[0].facts.how in (*_ENDED_ITSELF, "Terminated"):
        return None
    first = ends[0]
    if any(comes_before(event, first) for event in (*events_of(case, "cancelled"), *timeouts_of(case))):
        return None
    if events_of(case, "oom-kill"):  # out_of_memory.py tells of it
        return None
    return Fault(
        kind="dead-rank",
        certainty=PRESUMED,
        reason=f"{_tasks_on_hosts([first])} ended first, says srun: {first.facts.how}",
        who=Members(_ranks_of_tasks(case, _tasks_of([first]), ends)),
        hosts=[first.host],
        logged=first,
    )


def _last_tasks(case: Case, ends: list[Event]) -> Fault | None:
    """Return the few tasks that Slurm had to end, when the others had timed out and exited."""
    exited = _tasks_of([event for event in ends if event.facts.how in _ENDED_ITSELF])
    terminated = [event for event in ends if event.facts.how in _ENDED_BY_SLURM]
    tasks = _tasks_of(terminated)
    timeouts = [*timeouts_of(case), *events_of(case, "absent")]
    if not timeouts or not tasks or len(tasks) > len(exited):
        return None
    ranks = _ranks_of_tasks(case, tasks, ends)
    # With --kill-on-bad-exit, srun also ends tasks that were waiting.
    if ranks & (ranks_of(events_of(case, "watchdog", "lost-peer", "absent")) | case.roll.found):
        return None
    reason = f"{_tasks_on_hosts(terminated)} still ran after the others had timed out and exited"
    return Fault(
        kind="straggler",
        certainty=PRESUMED if ranks and not case.snapshot.ledger.entries else HINT,
        reason=reason,
        who=Members(ranks),
        hosts=[event.host for event in terminated],
        evidence=["A rank that waits for a peer times out and exits. One that is stuck elsewhere does not."],
        logged=terminated[0],
    )
