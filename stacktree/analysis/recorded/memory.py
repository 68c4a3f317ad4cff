"""The rank that ran out of memory first is the cause: the others fail or wait because of it."""

from __future__ import annotations

import re

from msgspec.structs import replace

from stacktree.analysis.observe.case import Case, Finding
from stacktree.analysis.recorded.findings import blame, events_of, number, outlived, ranks_of, writers
from stacktree.model.recorders import Event
from stacktree.model.report import Confidence
from stacktree.util.words import says, sentence

_UNCAUGHT = re.compile(r"[\w.]*Error: ")
_PYTHON = re.compile(r"python|pt_|ray::|VLLM|sglang|torch")
_ON_GPU = "Lower that rank's use of GPU memory: a smaller batch or sequence length, or activation checkpointing."
_ON_HOST = "Ask for more host memory (Slurm: --mem), or use less: fewer loader workers, less offloading."


def out_of_memory(case: Case) -> Finding | None:
    events = [event for event in _events(case) if _of_this_job(event)]
    if not events:
        return None
    survived = outlived(case, [event for event in events if event.kind == "out-of-memory"])
    known = [event for event in events if event.rank is not None]
    fatal, placed = [event for event in known if event not in survived], [event for event in events if event.host]
    firsts = _firsts(fatal or known or placed or events)
    first, ranks = firsts[0], ranks_of(firsts)
    later = ranks_of(fatal or known) - ranks
    evidence = [f"{first.file}: {first.text[:200]}"]
    if later:
        evidence.insert(0, sentence(f"{says(later, 'ran', 'ran')} out of memory later"))
    if len(ranks) > 1:
        evidence.insert(0, "The input does not tell which of them was first.")
    sure: Confidence = "high" if len(ranks) == 1 and 2 * len(later) < _world(case) else "medium"
    confidence, doubt = _doubt(first, first in survived) or (sure, "")
    where = f" on {first.host}" if first.host and len(ranks) < 2 else ""
    finding = Finding(
        kind="out-of-memory",
        status=case.hung_if(bool(case.having("waiting"))),
        confidence=confidence,
        summary=sentence(f"{writers(firsts)}{where} {_fate(first, bool(later))}"),
        hosts=[event.host for event in firsts if event.host],
        evidence=[*[doubt] * bool(doubt), *evidence],
        advice=[_ON_HOST if first.kind == "oom-kill" or first.fact("memory") == "CPU" else _ON_GPU],
    )
    return blame(case, ranks, finding)


def _doubt(event: Event, survived: bool) -> tuple[Confidence, str] | None:
    if survived:
        return "low", "It later waited for its peers: it got over the error, or skipped a step that they did not."
    if event.kind == "out-of-memory" and not _UNCAUGHT.match(event.text):
        return "medium", "The error was logged and not raised, so the job may have got over it."
    if event.fact("task") and event.rank is not None:
        return "medium", "Slurm names a task, which is a rank only if each task is one process."
    return None


def remarks(case: Case, finding: Finding) -> list[str]:
    strangers = [event for event in _events(case) if not _of_this_job(event)]
    return [
        f"The kernel killed pid {each.pid} ({each.fact('program')}) for lack of memory; nothing ties it to this job."
        for each in strangers[-1:]
        if finding.kind != "out-of-memory"
    ]


def _events(case: Case) -> list[Event]:
    """The kernel knows only pids. Stacks and the launcher's summary tell whose they are."""
    events = _without_launchers(case, events_of(case, "out-of-memory", "oom-kill"))
    if not any(event.pid and event.rank is None for event in events):
        return events
    owners = [(event.pid, event.host, event.rank) for event in events_of(case, "exit")]
    owners += [
        (each.pid, node.host, process.rank)
        for node, process in case.snapshot.processes()
        for each in (process, *process.children)
    ]
    return [_with_rank(event, owners) if event.pid and event.rank is None else event for event in events]


def _without_launchers(case: Case, events: list[Event]) -> list[Event]:
    """Slurm names tasks. One is no rank if torchrun ran in it, or if the rank of that number lived on."""
    tasks, exits = {event for event in events if event.fact("task")}, events_of(case, "exit")
    killed = ranks_of(event for event in exits if number(event, "code") == -9)
    rank, launchers = min(killed) if len(killed) == 1 else None, tasks if exits else outlived(case, tasks)
    return [replace(event, rank=rank) if event in launchers else event for event in events]


def _with_rank(event: Event, owners: list[tuple[int | None, str, int | None]]) -> Event:
    ranks = {
        rank for pid, host, rank in owners if pid == event.pid and (host == event.host or not (host and event.host))
    }
    return replace(event, rank=ranks.pop()) if len(ranks) == 1 else event


def _of_this_job(event: Event) -> bool:
    """A kernel log tells of every process of its host."""
    return event.rank is not None or not event.fact("program") or bool(_PYTHON.match(event.fact("program")))


def _firsts(events: list[Event]) -> list[Event]:
    """By the clock where all have one, else the first of each file."""
    if all(event.time is not None for event in events):
        start = min(event.time or 0 for event in events)
        events = [event for event in events if event.time == start]
    return list({event.file: event for event in reversed(events)}.values())[::-1]


def _world(case: Case) -> int:
    return max(len(case.roll.found | case.snapshot.ranks_on_record()), case.snapshot.job.world_size or 0, 1)


def _readable(size: str) -> str:
    digits = size.removesuffix("bytes").strip()
    return f"{int(digits) / 2**30:,.2f} GiB" if digits.isdecimal() and 8 < len(digits) < 22 else size


def _fate(event: Event, before_others: bool) -> str:
    first = " first" * before_others
    if event.kind == "oom-kill":
        held = number(event, "resident_kb")
        limit = " at its cgroup's limit" if event.fact("limit") else ""
        return f"was killed{first} for lack of host memory{limit}" + (
            f", holding {held / 2**20:,.1f} GiB" if held else ""
        )
    fact = event.fact
    memory = "host memory" if fact("memory") == "CPU" else "GPU memory"
    figures = [
        f"it asked for {_readable(fact('wanted'))}" * bool(fact("wanted"))
        + f" on GPU {fact('gpu')}" * bool(fact("gpu")),
        f"with {fact('free')} free of {fact('capacity')}" * bool(fact("free")),
        f"and {fact('allocated')} held by PyTorch" * bool(fact("allocated")),
    ]
    return f"ran out of {memory}{first}" + (f": {' '.join(filter(None, figures))}" if any(figures) else "")
