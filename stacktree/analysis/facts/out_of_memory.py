"""The rank that ran out of memory first is the cause: the others fail or wait because of it."""

from __future__ import annotations

import re
import signal

from msgspec.structs import replace

from stacktree.analysis.facts import certainty
from stacktree.analysis.facts.certainty import HINT, PRESUMED, SHOWN, Caveat, Certainty
from stacktree.analysis.facts.log import (
    earliest,
    events_of,
    is_rank_or_python,
    outlived,
    quote,
    ranked,
    ranks_of,
    with_ranks,
    writers,
)
from stacktree.analysis.facts.types import Facts, Fault
from stacktree.analysis.observe.case import Case
from stacktree.model.event_facts import EventFacts
from stacktree.model.ranks import Members, RankSet
from stacktree.model.recorders import Event
from stacktree.util.words import sentence, subject

_UNCAUGHT = re.compile(r"[\w.]*Error: |what\(\): ")
_LARGE_NUMBER = re.compile(r"\d{9,21}")
_ON_GPU = "Lower that rank's use of GPU memory: a smaller batch or sequence length, or activation checkpointing."
_ON_HOST = "Ask for more host memory (Slurm: --mem), or use less: fewer loader workers, less offloading."


def facts(case: Case) -> Facts:
    events = _events(case)
    ours = [event for event in events if _may_be_of_this_job(event)]
    if ours:
        return Facts(faults=[_fault(case, ours)])
    if events:
        victim = f"pid {events[-1].pid} ({events[-1].facts.program})"
        return Facts(remarks=[f"The kernel killed {victim} for lack of memory. It may not belong to this job."])
    return Facts()


def _fault(case: Case, events: list[Event]) -> Fault:
    survived = outlived(case, [event for event in events if event.kind == "out-of-memory"])
    candidates = _most_telling(events, survived)
    firsts = earliest(candidates)
    first = firsts[0]
    ranks = ranks_of(firsts)
    later = ranks_of(candidates) - ranks
    caveats = _caveats(first, first in survived)
    if len(ranks) > 1:
        caveats.append(certainty.ORDER_UNKNOWN)
    return Fault(
        kind="out-of-memory",
        certainty=min(certainty.weakest(caveats), _certainty_by_numbers(case, ranks, later)),
        reason=_reason(firsts, others_followed=bool(later)),
        who=Members(ranks),
        hosts=[event.host for event in firsts if event.host],
        stuck=PRESUMED if case.having("waiting") else HINT,
        evidence=_evidence(first, caveats, later),
        advice=[_ON_HOST if _is_host_memory(first) else _ON_GPU],
        logged=first,
    )


def _most_telling(events: list[Event], survived: set[Event]) -> list[Event]:
    """Return the events that ended a rank; or else those that name a rank, or else a host; or else all."""
    if of_ranks := ranked(events):
        fatal = [event for event in of_ranks if event not in survived]
        return fatal or of_ranks
    with_host = [event for event in events if event.host]
    return with_host or events


def _certainty_by_numbers(case: Case, first: RankSet, later: RankSet) -> Certainty:
    """Return SHOWN if one rank came first, and fewer than half of the job followed."""
    known = case.roll.found | case.snapshot.ranks_on_record()
    world = max(len(known), case.snapshot.job.world_size or 0)
    stands_out = len(first) == 1 and 2 * len(later) < world
    return SHOWN if stands_out else PRESUMED


def _evidence(first: Event, caveats: list[Caveat], later: RankSet) -> list[str]:
    evidence = [caveat.text for caveat in caveats]
    if later:
        evidence.append(sentence(f"{subject(later)} ran out of memory later"))
    evidence.append(quote(first))
    return evidence


def _is_host_memory(event: Event) -> bool:
    return event.kind == "oom-kill" or event.facts.memory == "CPU"


def _caveats(event: Event, survived: bool) -> list[Caveat]:
    if survived:
        return [certainty.OUTLIVED]
    if event.kind == "out-of-memory" and not _UNCAUGHT.match(event.text):
        return [certainty.ONLY_LOGGED]
    if event.facts.task is not None and event.rank is not None:
        return [certainty.TASK_AS_RANK]
    return []


def _events(case: Case) -> list[Event]:
    events = _with_tasks_corrected(case, events_of(case, "out-of-memory", "oom-kill"))
    return with_ranks(case, events)


def _with_tasks_corrected(case: Case, events: list[Event]) -> list[Event]:
    """Return the events, with the rank corrected where srun names a task that is not the killed rank.

    That is so if the task ran torchrun, or if the rank with its number lived on. torchrun may say which rank it was.
    """
    tasks = {event for event in events if event.facts.task is not None}
    exits = events_of(case, "exit")
    launchers = tasks if exits else outlived(case, tasks)
    killed = ranks_of(event for event in exits if event.facts.code == -signal.SIGKILL)
    rank = min(killed) if len(killed) == 1 else None
    corrected = {event: replace(event, rank=rank) for event in launchers}
    return [corrected.get(event, event) for event in events]


def _may_be_of_this_job(event: Event) -> bool:
    """Return False only for the kernel's line about a program that is neither a rank nor Python."""
    return not event.facts.program or is_rank_or_python(event)


def _reason(firsts: list[Event], others_followed: bool) -> str:
    event = firsts[0]
    who = writers(firsts)
    if event.host and len(ranks_of(firsts)) < 2:
        who += f" on {event.host}"
    first = " first" if others_followed else ""
    if event.kind == "oom-kill":
        return f"{who} was killed{first} for lack of host memory{_figures_of_kill(event.facts)}"
    memory = "host" if _is_host_memory(event) else "GPU"
    return f"{who} ran out of {memory} memory{first}{_figures_of_allocation(event.facts)}"


def _figures_of_kill(line: EventFacts) -> str:
    """Return ` at its cgroup's limit, holding 3.5 GiB`, as far as the line says."""
    text = ""
    if line.limit:
        text += " at its cgroup's limit"
    if line.resident_kb:
        text += f", holding {line.resident_kb / 2**20:,.1f} GiB"
    return text


def _figures_of_allocation(line: EventFacts) -> str:
    """Return `: it asked for 2 GiB on GPU 0`, and what else the line says."""
    figures = []
    if line.wanted:
        figures.append(f"it asked for {_readable(line.wanted)}")
    if line.gpu:
        figures.append(f"on GPU {line.gpu}")
    if line.free:
        figures.append(f"with {line.free} free of {line.capacity}")
    if line.allocated:
        figures.append(f"and {line.allocated} held by PyTorch")
    return f": {' '.join(figures)}" if figures else ""


def _readable(size: str) -> str:
    """Return a large number of bytes in GiB, and any other size as it was printed."""
    digits = size.removesuffix("bytes").strip()
    if not _LARGE_NUMBER.fullmatch(digits):
        return size
    return f"{int(digits) / 2**30:,.2f} GiB"
