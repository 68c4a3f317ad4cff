"""Facts from the errors that name who did not come: monitored barriers, NCCL's set-up, desync reports and JAX."""

from __future__ import annotations

from stacktree.analysis.facts import certainty
from stacktree.analysis.facts.certainty import PRESUMED, SHOWN
from stacktree.analysis.facts.log import earliest, events_of, quote, ranks_of, timeouts_of, writers
from stacktree.analysis.facts.progress import anyone_works
from stacktree.analysis.facts.types import NOBODY, Elsewhere, Facts, Fault, Wait
from stacktree.analysis.observe.case import Case
from stacktree.model.ranks import Members, RankSet
from stacktree.model.recorders import Event
from stacktree.util.words import brief_hosts, sentence, subject

_READ_ITS_LOG = "Read the end of that process's log, and its host's kernel log (dmesg). It may have been preempted."


def facts(case: Case) -> Facts:
    events = events_of(case, "absent", "dead-peer")
    if not events or anyone_works(case):
        return Facts()
    found = _absent(case, events_of(case, "absent"))
    found.add(_dead_peers(events_of(case, "dead-peer")))
    return found


def _absent(case: Case, events: list[Event]) -> Facts:
    if not events:
        return Facts()
    call = events[0].facts.call
    events = [event for event in events if event.facts.call == call]
    waiters = Members(ranks_of(events)) or Members(unranked=(writers(events),))
    absent = _named_absent(events) - waiters.ranks
    is_global = events[0].facts.numbering == "global"
    found = Facts(timed_out=any(event.facts.timed_out for event in events))
    if not is_global and _numbers_differ([*events, *timeouts_of(case)]):
        if absent:
            found.remarks.append(f"The log names {subject(absent)} as absent, but by the numbers of a subgroup.")
        absent = NOBODY
    # A desync report names no call. The watchdog's own lines say who waits, and in what.
    if call or not timeouts_of(case):
        found.waits.append(Wait(waiters, call or "a collective", absent, is_open=not absent, timed_out=found.timed_out))
    if absent:
        caveat = certainty.NAMED_IN_LOG if is_global else certainty.NUMBERED_IN_GROUP
        doing = f"absent from {call or 'the collective'}"
        reason = sentence(f"the log names {subject(absent)} as {doing}")
        found.elsewhere.append(Elsewhere(Members(absent), caveats=(caveat,), doing=doing, reason=reason))
    return found


def _named_absent(events: list[Event]) -> RankSet:
    return RankSet.union({event.facts.absent for event in events})


def _numbers_differ(events: list[Event]) -> bool:
    """Return whether some rank has another number in its group than in the job."""
    numbered = [event for event in events if event.rank is not None and event.facts.group_rank is not None]
    return any(event.facts.group_rank != event.rank for event in numbered)


def _dead_peers(events: list[Event]) -> Facts:
    named = [event for event in events if event.facts.absent or event.facts.peer]
    if not named:
        return Facts(remarks=[quote(event) for event in events[:1]])
    # The others exit when they hear of the first, and are then reported too.
    first = earliest(named)[0]
    together = [event for event in named if (event.file, event.text) == (first.file, first.text)]
    ranks = _named_absent(together)
    hosts = sorted({event.facts.peer for event in together} - {""})
    is_hardware = first.facts.cause == "hardware"
    fault = Fault(
        kind="dead-rank" if ranks else "unreachable",
        certainty=PRESUMED,
        reason=f"{subject(ranks) or brief_hosts(hosts)} {first.facts.error or 'no longer answered'}",
        who=Members(ranks),
        hosts=hosts,
        stuck=SHOWN,
        condemns_hosts=is_hardware,
        evidence=[quote(first)],
        advice=[_READ_ITS_LOG] if ranks else [],
    )
    return Facts(faults=[fault], timed_out=not is_hardware)
