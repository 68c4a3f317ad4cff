"""The rank that ran out of memory first is the cause: the others fail or wait because of it."""

from __future__ import annotations

import re

from msgspec.structs import replace

from stacktree.analysis.facts import certainty
from stacktree.analysis.facts.certainty import HINT, PRESUMED, SHOWN, Caveat
from stacktree.analysis.facts.hardware import PYTHON_PROGRAM
from stacktree.analysis.facts.log import earliest, events_of, outlived, quote, ranks_of, with_ranks, writers
from stacktree.analysis.facts.types import Facts, Fault
from stacktree.analysis.observe.case import Case
from stacktree.model.ranks import Members
from stacktree.model.recorders import Event
from stacktree.util.words import sentence, subject

_UNCAUGHT = re.compile(r"[\w.]*Error: |what\(\): ")
_ON_GPU = "Lower that rank's use of GPU memory: a smaller batch or sequence length, or activation checkpointing."
_ON_HOST = "Ask for more host memory (Slurm: --mem), or use less: fewer loader workers, less offloading."


def facts(case: Case) -> Facts:
    events = _events(case)
    ours = [event for event in events if _of_this_job(event)]
    if ours:
        return Facts(faults=[_fault(case, ours)])
    if events:
        victim = f"pid {events[-1].pid} ({events[-1].facts.program})"
        return Facts(remarks=[f"The kernel killed {victim} for lack of memory; nothing ties it to this job."])
    return Facts()


def _fault(case: Case, events: list[Event]) -> Fault:
    survived = outlived(case, [event for event in events if event.kind == "out-of-memory"])
    ranked = [event for event in events if event.rank is not None]
    fatal = [event for event in ranked if event not in survived]
    placed = [event for event in events if event.host]
    firsts = earliest(fatal or ranked or placed or events)
    first, ranks = firsts[0], ranks_of(firsts)
    later = ranks_of(fatal or ranked) - ranks
    caveats = _caveats(first, first in survived)
    if len(ranks) > 1:
        caveats.append(certainty.ORDER_UNKNOWN)
    evidence = [caveat.text for caveat in caveats]
    if later:
        evidence.append(sentence(f"{subject(later)} ran out of memory later"))
    evidence.append(quote(first))
    world = max(len(case.roll.found | case.snapshot.ranks_on_record()), case.snapshot.job.world_size or 0)
    stands_out = len(ranks) == 1 and 2 * len(later) < world
    where = f" on {first.host}" if first.host and len(ranks) < 2 else ""
    on_host = first.kind == "oom-kill" or first.facts.memory == "CPU"
    return Fault(
        kind="out-of-memory",
        certainty=min(certainty.weakest(caveats), SHOWN if stands_out else PRESUMED),
        reason=f"{writers(firsts)}{where} {_fate(first, ' first' if later else '')}",
        who=Members(ranks),
        hosts=[event.host for event in firsts if event.host],
        stuck=PRESUMED if case.having("waiting") else HINT,
        evidence=evidence,
        advice=[_ON_HOST if on_host else _ON_GPU],
        logged=first,
    )


def _caveats(event: Event, survived: bool) -> list[Caveat]:
    if survived:
        return [certainty.OUTLIVED]
    if event.kind == "out-of-memory" and not _UNCAUGHT.match(event.text):
        return [certainty.ONLY_LOGGED]
    if event.facts.task is not None and event.rank is not None:
        return [certainty.TASK_AS_RANK]
    return []


def _events(case: Case) -> list[Event]:
    events = _without_launchers(case, events_of(case, "out-of-memory", "oom-kill"))
    return with_ranks(case, events)


def _without_launchers(case: Case, events: list[Event]) -> list[Event]:
    """Return the events, without the ranks of Slurm tasks that ran torchrun or whose rank lived on."""
    tasks = {event for event in events if event.facts.task is not None}
    exits = events_of(case, "exit")
    launchers = tasks if exits else outlived(case, tasks)
    killed = ranks_of(event for event in exits if event.facts.code == -9)
    rank = min(killed) if len(killed) == 1 else None
    corrected = {event: replace(event, rank=rank) for event in launchers}
    return [corrected.get(event, event) for event in events]


def _of_this_job(event: Event) -> bool:
    """Return whether it may be about this job. A kernel log tells of every process of its host."""
    return event.rank is not None or not event.facts.program or bool(PYTHON_PROGRAM.match(event.facts.program))


def _fate(event: Event, first: str) -> str:
    if event.kind == "oom-kill":
        fate = f"was killed{first} for lack of host memory"
        if event.facts.limit:
            fate += " at its cgroup's limit"
        if held := event.facts.resident_kb:
            fate += f", holding {held / 2**20:,.1f} GiB"
        return fate
    figures = []
    if event.facts.wanted:
        figures.append(f"it asked for {_readable(event.facts.wanted)}")
    if event.facts.gpu:
        figures.append(f"on GPU {event.facts.gpu}")
    if event.facts.free:
        figures.append(f"with {event.facts.free} free of {event.facts.capacity}")
    if event.facts.allocated:
        figures.append(f"and {event.facts.allocated} held by PyTorch")
    fate = f"ran out of {'host' if event.facts.memory == 'CPU' else 'GPU'} memory{first}"
    return f"{fate}: {' '.join(figures)}" if figures else fate


def _readable(size: str) -> str:
    digits = size.removesuffix("bytes").strip()
    return f"{int(digits) / 2**30:,.2f} GiB" if digits.isdecimal() and 8 < len(digits) < 22 else size
