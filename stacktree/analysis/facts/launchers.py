"""Facts from what torchrun, srun and mpirun say about how the processes ended."""

from __future__ import annotations

import signal

from stacktree.analysis.facts.certainty import HINT, PRESUMED
from stacktree.analysis.facts.log import (
    comes_before,
    events_of,
    hosts_of,
    on_hosts,
    ranked,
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
_READ_EARLIER = "Give the whole log of every node. The first error comes before the launcher's summary."


def facts(case: Case) -> Facts:
    exits = _exits(case)
    ends = events_of(case, "task-end")
    faults = [_crashed(case, exits), _crashed_task(case, ends), _last_tasks(case, ends), _only_exited(case, exits)]
    remarks = _victims(case, exits) + _cancelled(case)
    return Facts(faults=[fault for fault in faults if fault], remarks=remarks)


def _exits(case: Case) -> list[Event]:
    """Return one event for each process. torchrun gives its local rank at once, and its rank in the summary."""
    events = events_of(case, "exit")
    in_summary = {(event.file, event.pid) for event in ranked(events)}

    def is_repeated_in_summary(event: Event) -> bool:
        return event.rank is None and (event.file, event.pid) in in_summary

    return [event for event in events if not is_repeated_in_summary(event)]


def _signal(event: Event) -> int:
    """Return the signal that ended the process, or 0."""
    if event.facts.signal:
        return event.facts.signal
    code = event.facts.code or 0
    return max(-code, 0)  # torchrun gives a signal as a negative exit code


def _who(events: list[Event]) -> str:
    if ranks := ranks_of(events):
        return subject(ranks)
    first = events[0]
    local_rank = "?" if first.facts.local_rank is None else first.facts.local_rank
    return f"local rank {local_rank} (pid {first.pid})"


def _crashed(case: Case, exits: list[Event]) -> Fault | None:
    """Return the ranks that a signal killed, as torchrun or mpirun tells."""
    crashes = [event for event in exits if _signal(event) in _CRASHES]
    if not crashes:
        return None
    # A launcher also sends SIGKILL, to ranks that ignore its request to end.
    not_killed = [event for event in crashes if _signal(event) != signal.SIGKILL]
    if not_killed:
        crashes = not_killed
    name = _CRASHES[_signal(crashes[0])]
    may_be_the_launcher = name == "SIGKILL" and bool(events_of(case, "watchdog"))
    ranks = ranks_of(crashes)
    hosts = hosts_of(case, crashes)
    verb = "were" if len(ranks) > 1 else "was"
    return Fault(
        kind="dead-rank",
        certainty=HINT if may_be_the_launcher else PRESUMED,
        reason=f"{_who(crashes)}{on_hosts(hosts)} {verb} killed by {name}, according to the launcher",
        who=Members(ranks),
        hosts=hosts,
        logged=crashes[0],
    )


def _only_exited(case: Case, exits: list[Event]) -> Fault | None:
    """Return the first rank to exit, if the input has nothing else."""
    if not exits or _has_more_than_exits(case):
        return None
    first = exits[-1]  # torchrun's summary ends with the first failure
    if _signal(first) in _CRASHES:
        return None
    evidence = [f"{_FIRST_TO_EXIT} Often another rank made it fail."]
    if _signal(first) == signal.SIGABRT:
        evidence.append("NCCL's watchdog sends SIGABRT to a rank that has waited too long for another.")
    hosts = hosts_of(case, [first])
    return Fault(
        kind="dead-rank",
        certainty=HINT,
        reason=f"{_who([first])}{on_hosts(hosts)} {_how_it_ended(first)}, according to the launcher",
        who=Members(ranks_of([first])),
        hosts=hosts,
        evidence=evidence,
        advice=[_READ_EARLIER],
        logged=first,
    )


def _has_more_than_exits(case: Case) -> bool:
    if case.cohorts or case.snapshot.ledger.entries:
        return True
    return any(event.kind not in ("exit", "task-end", "exception") for event in case.snapshot.events)


def _how_it_ended(event: Event) -> str:
    if _signal(event) == signal.SIGABRT:
        return "ended with SIGABRT"
    code = event.facts.signal if event.facts.code is None else event.facts.code
    return "exited" if code is None else f"exited with code {code}"


def _victims(case: Case, exits: list[Event]) -> list[str]:
    """Return a remark if the ranks that torchrun blames were only waiting."""
    waited = ranks_of([*timeouts_of(case), *events_of(case, "lost-peer", "absent")])
    victims = ranks_of(event for event in exits if event.facts.code is not None) & waited
    if not victims:
        return []
    gave_up = sentence(f"{says(victims, 'was', 'were')} waiting for a peer, and gave up")
    return [f"{_FIRST_TO_EXIT} {gave_up}"]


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
        reason=f"{_tasks_on_hosts([first])} ended first, according to srun: {first.facts.how}",
        who=Members(_ranks_of_tasks(case, _tasks_of([first]), ends)),
        hosts=[first.host],
        logged=first,
    )


def _last_tasks(case: Case, ends: list[Event]) -> Fault | None:
    """Return the few tasks that Slurm had to end, when the others had timed out and exited."""
    if not timeouts_of(case) and not events_of(case, "absent"):
        return None
    exited = _tasks_of(_ended_as(ends, _ENDED_ITSELF))
    terminated = _ended_as(ends, _ENDED_BY_SLURM)
    tasks = _tasks_of(terminated)
    if not tasks or len(tasks) > len(exited):
        return None
    ranks = _ranks_of_tasks(case, tasks, ends)
    # With --kill-on-bad-exit, srun also ends tasks that were waiting.
    accounted_for = ranks_of(events_of(case, "watchdog", "lost-peer", "absent")) | case.roll.found
    if ranks & accounted_for:
        return None
    return Fault(
        kind="straggler",
        certainty=PRESUMED if ranks and not case.snapshot.ledger.entries else HINT,
        reason=f"{_tasks_on_hosts(terminated)} still ran after the others had timed out and exited",
        who=Members(ranks),
        hosts=[event.host for event in terminated],
        evidence=["A rank that waits for a peer times out and exits. One that is stuck elsewhere does not."],
        logged=terminated[0],
    )


def _ended_as(ends: list[Event], words: tuple[str, ...]) -> list[Event]:
    return [event for event in ends if event.facts.how in words]
