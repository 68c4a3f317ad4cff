"""What PyTorch's watchdog logs when a collective times out."""

from __future__ import annotations

from collections import defaultdict
from typing import NamedTuple

from stacktree.analysis.observe.case import Case, Finding
from stacktree.analysis.recorded.findings import (
    HEAD_COUNT,
    NO_SIDE,
    blame,
    contrast,
    events_of,
    minority,
    number,
    ranks_of,
    split,
    writers,
)
from stacktree.model.ranks import Members, RankSet
from stacktree.model.recorders import Event
from stacktree.model.report import Wait
from stacktree.util.words import duration, listing, says, sentence, subject

_RECORD = (
    "Run with TORCH_NCCL_DUMP_ON_TIMEOUT=1 and TORCH_NCCL_TRACE_BUFFER_SIZE=2000, and give the Flight Recorder dumps "
    "to stacktree report."
)
_NEXT_TIME = "To get stacks before the timeout ends the job, run it under stacktree watch or stacktree run --stall."
_SAME_SIZE = ("ALLREDUCE", "BROADCAST", "REDUCE", "_ALLGATHER_BASE", "_REDUCE_SCATTER_BASE")
_NOT_COLLECTIVE = ("SEND", "RECV", "COALESCED")


class Timeout(NamedTuple):
    number: int | None
    operation: str
    elements: int | None
    group: str

    def __str__(self) -> str:
        name = self.operation if self.number is None else f"{self.operation or 'collective'} #{self.number}"
        known = self.elements is not None and 0 <= self.elements < 1 << 62
        return (
            f"{name} ({self.elements:,} element{'s' * (self.elements != 1)})" if known else name or "a wait for peers"
        )


def named_absent(case: Case) -> Finding | None:
    """`monitored_barrier` names those who did not come."""
    event = next((event for event in events_of(case, "watchdog") if event.fact("absent")), None)
    if not event:
        return None
    ranks = RankSet(int(word) for word in event.fact("absent").split(", ") if word.isdecimal() and len(word) < 8)
    summary = sentence(f"{subject(ranks)} did not reach a monitored barrier in time")
    evidence = ["In a group other than the default one, these numbers are ranks within that group."]
    finding = Finding(kind="straggler", status="hung", confidence="medium", summary=summary, evidence=evidence)
    return blame(case, ranks, finding)


def behind(case: Case) -> Finding | None:
    """Once a rank times out, every rank logs how far it has come."""
    events = events_of(case, "watchdog")
    timed = _timeouts(events)
    idle = defaultdict(list)
    for event in events:
        if event.rank not in timed and _group(event) and number(event, "entered") == number(event, "finished"):
            idle[_group(event)].append(event)
    for timeout, waiters in split(timed.items()).items():
        if timeout.number is not None and timeout.operation not in _NOT_COLLECTIVE:
            late = [event for event in idle.pop(timeout.group, []) if (number(event, "entered") or 0) < timeout.number]
            if ranks := ranks_of(late):
                return blame(case, ranks, _never_started(ranks, timeout, waiters))
    return None


def _never_started(ranks: RankSet, timeout: Timeout, waiters: RankSet) -> Finding:
    return Finding(
        kind="straggler",
        status="hung",
        confidence="medium",
        summary=sentence(f"{subject(ranks)} never started {timeout}, in which {subject(waiters)} timed out"),
        evidence=["The log counts one group only: a rank that is idle in it may be waiting in another."],
        advice=[_NEXT_TIME],
        waits=[Wait(Members(waiters), Members(ranks), timeout.operation)],
    )


def calls_differ(case: Case) -> Finding | None:
    by_number: dict[tuple[str, int | None], list[tuple[int, Timeout]]] = defaultdict(list)
    for rank, each in _timeouts(events_of(case, "watchdog")).items():
        if each.number is not None and each.operation and each.operation not in _NOT_COLLECTIVE:
            comparable = each if each.operation in _SAME_SIZE else each._replace(elements=None)
            by_number[each.group, each.number].append((rank, comparable))
    for (group, _), timed in by_number.items():
        if len(sides := split(timed)) > 1:
            return _mismatch(case, sides, one_group=bool(group) and not group.startswith("local"))
    return _reported_mismatch(case)


def _mismatch(case: Case, sides: dict[Timeout, RankSet], one_group: bool) -> Finding:
    odd = minority(sides.values())
    finding = Finding(
        kind="mismatch",
        status="hung",
        confidence="medium" if one_group else "low",
        summary=f"The collectives that timed out do not match: {contrast(sides, str)}.",
        evidence=[
            HEAD_COUNT if odd else NO_SIDE,
            *["The log does not show that they are of one group."] * (not one_group),
        ],
    )
    return blame(case, odd, finding)


def _reported_mismatch(case: Case) -> Finding | None:
    """With TORCH_DISTRIBUTED_DEBUG=DETAIL, torch compares the calls itself. It sets one rank against one other."""
    for event in events_of(case, "mismatch"):
        at = f" at #{event.fact('number')}" * bool(event.fact("number"))
        calls = listing(list(dict.fromkeys(filter(None, (event.fact("operation"), event.fact("other"))))))
        return Finding(
            kind="mismatch",
            status=case.hung_if(True),
            confidence="medium",
            summary=f"PyTorch found that the ranks' collectives do not match{at}{f' ({calls})' * bool(calls)}.",
            evidence=[f"{event.file}: {event.text}"],
        )
    return None


def timeouts(case: Case) -> Finding | None:
    events = [event for event in events_of(case, "watchdog") if event.fact("timeout_ms") or event.fact("number")]
    if not events:
        return None
    sides = split(_timeouts(events).items())
    told = [f"{subject(ranks)} timed out in {timeout}" for timeout, ranks in sides.items()]
    waited = next((f" after {duration(ms / 1000)}" for each in events if (ms := number(each, "timeout_ms"))), "")
    summary = listing(told, 3, "; ") or f"{writers(events)} timed out in {_timeout(events[0])}"
    return Finding(
        kind="all-waiting",
        status="hung",
        confidence="low",
        summary=sentence(summary + waited * (len(sides) < 2)),
        evidence=[
            "A rank that times out was waiting, so these lines show who suffered and not why.",
            *_silent(case, events),
        ],
        advice=[
            _NEXT_TIME,
            *[_RECORD] * (not case.snapshot.ledger.entries and any(each.fact("number") for each in events)),
        ],
    )


def remarks(case: Case) -> list[str]:
    stuck = [event for event in events_of(case, "watchdog") if event.fact("stuck_s")]
    reason = "a CUDA call hangs, or another thread keeps the GIL"
    return [f"The watchdog of {writers(stuck)} was itself stuck: {reason}."] if stuck else []


def _silent(case: Case, events: list[Event]) -> list[str]:
    """Never suspects: a rank may be absent from a paste, or have been ended before its own timeout."""
    ranks = ranks_of(events)
    silent = RankSet.below(case.snapshot.job.world_size or (ranks.spans[-1][1] if ranks else 0)) - ranks
    if not ranks or not silent:
        return []
    return [
        sentence(f"{says(silent, 'has', 'have')} no timeout in the input; if that is the whole log, look there first")
    ]


def _timeouts(events: list[Event]) -> dict[int, Timeout]:
    """The first of each rank. One line names the operation, and another the group."""
    groups = {(event.rank, event.fact("number")): _group(event) for event in events if _group(event)}
    found: dict[int, Timeout] = {}
    for event in sorted(events, key=lambda event: not event.fact("operation")):
        if event.rank is not None and (event.fact("timeout_ms") or event.fact("number")) and not event.fact("absent"):
            found.setdefault(event.rank, _timeout(event, groups.get((event.rank, event.fact("number")), "")))
    # A paste may have only one of a rank's two lines.
    best = {each.number: each for each in sorted(found.values(), key=lambda each: bool(each.operation))}
    named = {each.group for each in found.values()} - {""}
    only = min(named) if len(named) == 1 else ""
    return {
        rank: (each if each.operation else best[each.number])._replace(group=each.group or only)
        for rank, each in found.items()
    }


def _timeout(event: Event, group: str = "") -> Timeout:
    return Timeout(number(event, "number"), event.fact("operation"), number(event, "elements"), group)


def _group(event: Event) -> str:
    """Older releases give only the group's number within the process, which other groups have elsewhere."""
    local = event.fact("local_group")
    return event.fact("group") or (f"local {local}" if local not in ("", "0") else local)
