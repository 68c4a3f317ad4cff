"""Gives the events of all files their ranks."""

from __future__ import annotations

from msgspec.structs import replace

from stacktree.model.recorders import Event
from stacktree.readers.findings import Findings
from stacktree.readers.identity.identities import Identities
from stacktree.readers.identity.labels import Label, value_of


def attributed(files: list[Findings], identities: Identities) -> list[Event]:
    events = [
        _attribute(event, findings, identities.full(findings, label), identities)
        for findings in files
        for label, event in findings.events()
    ]
    if _group_ranks_are_global(events):
        events = [_with_group_rank(event) for event in events]
    return events


def _attribute(event: Event, findings: Findings, label: Label, identities: Identities) -> Event:
    # These lines are about another process than the one that wrote them.
    if event.kind == "oom-kill" and not event.fact("task"):
        return replace(event, host=value_of(label, "host"), pid=int(event.fact("pid") or 0) or None)
    if event.kind == "exit" and not value_of(label, "title"):
        return replace(event, pid=int(event.fact("pid")))
    claim = identities.claim(findings, label[-1:] if event.kind == "exit" else label)
    pid = int(event.fact("pid") or value_of(label, "pid") or 0) or None
    return replace(event, rank=claim.rank if claim else None, host=value_of(label, "host"), pid=pid)


def _group_ranks_are_global(events: list[Event]) -> bool:
    """A watchdog numbers ranks within its group. Older ones print no other number."""
    numbered = [event for event in events if event.fact("group_rank")]
    if any(event.rank not in (None, int(event.fact("group_rank"))) for event in numbered):
        return False
    return all((event.fact("group") or event.fact("local_group") or "0") == "0" for event in numbered)


def _with_group_rank(event: Event) -> Event:
    number = event.fact("group_rank")
    return replace(event, rank=int(number)) if number and event.rank is None else event
