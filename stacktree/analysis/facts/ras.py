"""Facts from NCCL's RAS service: counts of the collectives that each rank has launched, lost peers and errors."""

from __future__ import annotations

from collections import defaultdict

from msgspec.structs import replace

from stacktree.analysis.facts import certainty, positions
from stacktree.analysis.facts.certainty import HINT, PRESUMED, SHOWN
from stacktree.analysis.facts.log import events_of
from stacktree.analysis.facts.types import Elsewhere, Facts, Fault, remove_ranks
from stacktree.analysis.observe.case import Case
from stacktree.model.ranks import Members, RankSet
from stacktree.model.recorders import UNKNOWN_OPERATION, Call, Entry, Event, LostPeer
from stacktree.util.words import brief_hosts, count, listing, subject

_MAX_REMARKS = 3


def facts(case: Case) -> Facts:
    ledger = case.snapshot.ledger
    found = _from_counts(case)
    found.faults = [*_lost(ledger.lost), *_errors(ledger.entries)]
    found.add(_unnumbered(events_of(case, "ras")))
    return found


def _from_counts(case: Case) -> Facts:
    """Return the waits and the ranks that are behind, except for ranks that the Flight Recorder covers."""
    ledger = case.snapshot.ledger
    groups = [(group, _as_queues(entries)) for group, entries in positions.by_group(ledger, "ras")]
    found = positions.facts(groups, set(), case.records.moving)
    found.waits = remove_ranks(found.waits, case.records.recorded)
    read_twice = all(entry.moved is not None for _, entries in groups for entry in entries)
    for wait in found.waits:
        wait.is_open = False  # RAS lists every member
        is_lasting = read_twice or wait.conflicts
        wait.caveats = (certainty.ONLY_COLLECTIVES if is_lasting else certainty.NOT_STEADY,)
    waiting = RankSet.union(wait.who.ranks for wait in found.waits)
    awaited = RankSet.union(wait.awaited for wait in found.waits)
    behind = awaited - waiting - ledger.recorded
    if behind:
        found.elsewhere.append(Elsewhere(Members(behind), doing="behind in the count of collectives"))
    return found


def _unnumbered(events: list[Event]) -> Facts:
    """Return what a text report says of communicators whose ranks it does not number as the job does."""
    remarks = list(dict.fromkeys(event.text for event in events))[:_MAX_REMARKS]
    behind = sorted({(event.host, event.pid) for event in events if event.pid})
    if not behind:
        return Facts(remarks=remarks)
    who = listing([f"pid {pid} on {host}" for host, pid in behind])
    verb = "is" if len(behind) == 1 else "are"
    reason = f"{who} {verb} behind the other ranks of a communicator"
    evidence = [*remarks, "A rank that is behind in one communicator may be waiting in another."]
    hosts = [host for host, _ in behind]
    return Facts(faults=[Fault(kind="straggler", certainty=HINT, reason=reason, hosts=hosts, evidence=evidence)])


def _as_queues(entries: list[Entry]) -> list[Entry]:
    """Return the entries with the calls that their counts imply.

    RAS does not know what has finished. But a rank that is ahead of another must be waiting for it.
    """
    least = min(entry.entered for entry in entries)
    if all(entry.entered == least for entry in entries):
        return _with_differing_calls(entries)
    next_call = (Call(least + 1, UNKNOWN_OPERATION, oldest=True),)
    queues = []
    for entry in entries:
        calls = next_call if entry.entered > least else ()
        queues.append(replace(entry, finished=least, calls=calls))
    return queues


def _with_differing_calls(entries: list[Entry]) -> list[Entry]:
    """Return entries of equal totals. The counts that not all ranks share become a last call that differs."""
    shared = set.intersection(*(set(entry.counts) for entry in entries))
    if all(shared == set(entry.counts) for entry in entries):
        return entries
    differing = []
    for entry in entries:
        own = [f"{number:,} {name}" for name, number in entry.counts if (name, number) not in shared]
        last_call = Call(entry.entered, " + ".join(own), oldest=True)
        differing.append(replace(entry, calls=(last_call,)))
    return differing


def _lost(peers: tuple[LostPeer, ...]) -> list[Fault]:
    if not peers:
        return []
    ranks = RankSet(peer.rank for peer in peers if peer.rank is not None)
    hosts = [peer.host for peer in peers if peer.host]
    who = subject(ranks) or count(len(peers), "process", "processes")
    if hosts:
        who += f" on {brief_hosts(hosts)}"
    fault = Fault(
        kind="unreachable",
        certainty=PRESUMED,
        reason=f"NCCL gets no answer from {who}",
        who=Members(ranks),
        hosts=hosts,
        evidence=["NCCL also reports this for a process that was stopped or held by a debugger for a long time."],
    )
    if all(peer.dead for peer in peers):
        fault.kind = "dead-rank"
        fault.reason = f"NCCL has declared {who} dead"
        fault.stuck = SHOWN
    return [fault]


def _errors(entries: tuple[Entry, ...]) -> list[Fault]:
    by_error = defaultdict(list)
    for entry in entries:
        if entry.error:
            by_error[entry.error].append(entry.ranks)
    ranks = {error: RankSet.union(sets) for error, sets in by_error.items()}
    if not ranks:
        return []
    fault = Fault(
        kind="all-waiting",
        certainty=HINT,
        reason="NCCL reports: " + listing([f"{error} on {subject(ranks[error])}" for error in ranks]),
        who=Members(RankSet.union(ranks.values())),
        advice=["Read those ranks' logs. NCCL_DEBUG=WARN makes NCCL say what failed."],
    )
    return [fault]
