"""Gives the events of all files their ranks, hosts and pids."""

from __future__ import annotations

from msgspec.structs import replace

from stacktree.model.recorders import Event
from stacktree.readers.findings import Findings
from stacktree.readers.identity.identities import Identities
from stacktree.readers.identity.labels import Label, value_of


def attributed(files: list[Findings], identities: Identities) -> list[Event]:
    events = []
    for findings in files:
        for written, event in findings.events():
            label = identities.full(findings, written)
            events.append(_attribute(event, findings, label, identities))
    if _group_ranks_are_global(events):
        events = [_with_group_rank(event) for event in events]
    return events


def _attribute(event: Event, findings: Findings, label: Label, identities: Identities) -> Event:
    host = event.fact("host") or value_of(label, "host")
    pid = int(event.fact("pid") or 0) or None
    if _is_about_another(event, label):
        return replace(event, host=host, pid=pid)
    # A launcher's summary names the rank in its last title. The rest of the label is the launcher's own.
    claim = identities.claim(findings, label[-1:] if event.kind == "exit" else label)
    pid = pid or int(value_of(label, "pid") or 0) or None
    return replace(event, rank=claim.rank if claim else None, host=host, pid=pid)


def _is_about_another(event: Event, label: Label) -> bool:
    """Return whether the label is that of the kernel or a launcher, and not that of the process in question."""
    if event.kind == "oom-kill":
        return not event.fact("task")
    if event.kind == "exit":
        return not value_of(label, "title")
    return bool(event.fact("writer"))


def _group_ranks_are_global(events: list[Event]) -> bool:
    """Return whether all watchdogs speak of the default group. Older ones print only the rank within the group."""
    for event in events:
        if not event.fact("group_rank"):
            continue
        group = event.fact("group") or event.fact("local_group") or "0"
        if group != "0" or event.rank not in (None, int(event.fact("group_rank"))):
            return False
    return True


def _with_group_rank(event: Event) -> Event:
    number = event.fact("group_rank")
    return replace(event, rank=int(number)) if number and event.rank is None else event
