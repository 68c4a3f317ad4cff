"""Facts from the errors that name who did not come: monitored barriers, NCCL's set-up, desync reports and JAX."""

from __future__ import annotations

from stacktree.analysis.facts import certainty
from stacktree.analysis.facts.certainty import PRESUMED, SHOWN
from stacktree.analysis.facts.log import earliest, events_of, quote, ranked, ranks_of, timeouts_of, writers
from stacktree.analysis.facts.progress import anyone_works
from stacktree.analysis.facts.types import NOBODY, Elsewhere, Facts, Fault, Wait
from stacktree.analysis.observe.case import Case
from stacktree.model.ranks import Members, RankSet
from stacktree.model.recorders import Event
from stacktree.util.words import brief_hosts, sentence, subject

_NUMBERS_OF_SUBGROUP = "It numbers the ranks within a subgroup, so the global ranks are unknown."
_READ_ITS_LOG = "Read the end of that process's log, and its host's kernel log (dmesg). It may have been preempted."


def facts(case: Case) -> Facts:
    events = events_of(case, "absent", "dead-peer")
    if not events or anyone_works(case):
        return Facts()
    found = _absent(case, events_of(case, "absent"))
    found.add(_dead_peers(events_of(case, "dead-peer")))
    return found


def _absent(case: Case, events: list[Event]) -> Facts:
    """Return who waited and who was absent, in the first call that such an error names."""
    if not events:
        return Facts()
    call = events[0].facts.call
    events = [event for event in events if event.facts.call == call]
    waiters = _waiters(events)
    absent = _named_absent(events) - waiters.ranks
    timed_out = any(event.facts.timed_out for event in events)
    found = Facts(timed_out=timed_out)
    if absent and _may_number_a_subgroup(case, events):
        found.remarks.append(f"The log names {subject(absent)} as absent. {_NUMBERS_OF_SUBGROUP}")
        absent = NOBODY
    # A desync report names no call. The watchdog's own lines say who waits, and in what.
    if call or not timeouts_of(case):
        operation = call or "a collective"
        found.waits.append(Wait(waiters, operation, absent, is_open=not absent, timed_out=timed_out))
    if absent:
        found.elsewhere.append(_absence(absent, events[0]))
    return found


def _waiters(events: list[Event]) -> Members:
    if ranks := ranks_of(events):
        return Members(ranks)
    return Members(unranked=(writers(events),))


def _absence(ranks: RankSet, error: Event) -> Elsewhere:
    is_global = error.facts.numbering == "global"
    caveat = certainty.NAMED_IN_LOG if is_global else certainty.NUMBERED_IN_GROUP
    doing = f"absent from {error.facts.call or 'the collective'}"
    reason = sentence(f"the log names {subject(ranks)} as {doing}")
    return Elsewhere(Members(ranks), caveats=(caveat,), doing=doing, reason=reason)


def _named_absent(events: list[Event]) -> RankSet:
    return RankSet.union({event.facts.absent for event in events})


def _may_number_a_subgroup(case: Case, errors: list[Event]) -> bool:
    """Return whether the errors number ranks within a group, and some rank has another number there than in the job."""
    if errors[0].facts.numbering == "global":
        return False
    events = ranked([*errors, *timeouts_of(case)])
    return any(event.facts.group_rank not in (None, event.rank) for event in events)


def _dead_peers(events: list[Event]) -> Facts:
    if not events:
        return Facts()
    named = list(filter(_names_the_dead, events))
    if not named:
        return Facts(remarks=[quote(events[0])])
    # The others exit when they hear of the first, and are then reported too.
    first = earliest(named)[0]
    same_message = [event for event in named if (event.file, event.text) == (first.file, first.text)]
    fault = _dead_peer(first, same_message)
    return Facts(faults=[fault], timed_out=first.facts.cause != "hardware")


def _names_the_dead(event: Event) -> bool:
    return bool(event.facts.absent or event.facts.peer)


def _dead_peer(first: Event, same_message: list[Event]) -> Fault:
    """Return the fault that one message tells of. It has an event for each item of its list."""
    ranks = _named_absent(same_message)
    hosts = sorted({event.facts.peer for event in same_message} - {""})
    who = subject(ranks) or brief_hosts(hosts)
    what_happened = first.facts.error or "no longer answered"
    return Fault(
        kind="dead-rank" if ranks else "unreachable",
        certainty=PRESUMED,
        reason=f"{who} {what_happened}",
        who=Members(ranks),
        hosts=hosts,
        stuck=SHOWN,
        condemns_hosts=first.facts.cause == "hardware",
        evidence=[quote(first)],
        advice=[_READ_ITS_LOG] if ranks else [],
    )
