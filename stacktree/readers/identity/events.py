"""Gives the events of all files their ranks, hosts and pids."""

from __future__ import annotations

from msgspec.structs import replace

from stacktree.model.recorders import Event
from stacktree.readers.findings import Findings
from stacktree.readers.identity.identities import Identities
from stacktree.readers.identity.labels import Label, pid_of, value_of


def attributed(files: list[Findings], identities: Identities) -> list[Event]:
    """Return the events of all files, each with its rank, host and pid as far as they are known."""
    events = []
    for findings in files:
        for written, event in findings.events():
            label = identities.full_label(findings, written)
            events.append(_attribute(event, findings, label, identities))
    if _group_ranks_are_global(events):
        events = [_with_group_rank(event) for event in events]
    return events


def _attribute(event: Event, findings: Findings, label: Label, identities: Identities) -> Event:
    host = event.facts.host or value_of(label, "host")
    pid = event.facts.pid or None
    if _is_about_another(event, label):
        return replace(event, host=host, pid=pid)
    # A launcher's summary names the rank in its last title. The rest of the label is the launcher's own.
    label_of_rank = label[-1:] if event.kind == "exit" else label
    claim = identities.claim(findings, label_of_rank)
    rank = claim.rank if claim else None
    return replace(event, rank=rank, host=host, pid=pid or pid_of(label))


def _is_about_another(event: Event, label: Label) -> bool:
    """Return whether the label is that of the kernel or a launcher, and not that of the process in question."""
    if event.kind == "oom-kill":
        return event.facts.task is None
    if event.kind == "exit":
        return not value_of(label, "title")
    return event.facts.writer is not None


def _group_ranks_are_global(events: list[Event]) -> bool:
    """Return whether all watchdogs speak of the default group. Older ones print only the rank within the group."""
    for event in events:
        if event.facts.group_rank is None:
            continue
        if _names_a_subgroup(event) or event.rank not in (None, event.facts.group_rank):
            return False
    return True


def _names_a_subgroup(event: Event) -> bool:
    if event.facts.group:
        return event.facts.group != "0"
    return event.facts.local_group not in (None, 0)


def _with_group_rank(event: Event) -> Event:
    if event.rank is not None or event.facts.group_rank is None:
        return event
    return replace(event, rank=event.facts.group_rank)
