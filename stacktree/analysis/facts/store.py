"""Facts from the store-based barrier, in which ranks meet at start-up and count how many have come."""

from __future__ import annotations

from stacktree.analysis.facts.certainty import HINT, PRESUMED
from stacktree.analysis.facts.log import events_of, last_of_each_rank, ranks_of, writers
from stacktree.analysis.facts.progress import anyone_works
from stacktree.analysis.facts.types import NOBODY, Facts, Fault
from stacktree.analysis.observe.case import Case
from stacktree.model.event_facts import EventFacts
from stacktree.model.ranks import MAX_RANK, Members, RankSet
from stacktree.model.recorders import Event
from stacktree.model.states import State
from stacktree.util.words import subject


def facts(case: Case) -> Facts:
    last_lines = last_of_each_rank(events_of(case, "store-barrier")).values()
    stuck = [event for event in last_lines if not event.facts.passed]
    if not stuck:
        return Facts()
    timed_out = any(event.facts.timed_out for event in stuck)
    gave_up = timed_out and not anyone_works(case)
    some_passed = len(stuck) < len(last_lines)
    if not gave_up and _got_through(case, some_passed):
        return Facts()
    return Facts(faults=[_fault(stuck, gave_up)], timed_out=gave_up)


def _got_through(case: Case, some_passed: bool) -> bool:
    """Return whether the job left the barrier. Healthy jobs log that they wait, and not always that they passed."""
    if case.cohorts:
        return all(cohort.state is not State.RENDEZVOUS for cohort in case.cohorts)
    later_lines = events_of(case, "watchdog", "exception", "out-of-memory", "mismatch", "gpu-error")
    return some_passed or bool(later_lines)


def _fault(stuck: list[Event], gave_up: bool) -> Fault:
    fullest = max(stuck, key=lambda event: event.facts.joined or 0).facts
    fault = Fault(kind="rendezvous", certainty=HINT, reason=_waited(stuck, gave_up, fullest))
    unconnected = [event for event in stuck if event.facts.peer]
    if unconnected:
        first = unconnected[0].facts
        fault.reason = f"{writers(unconnected)} could not connect to the store at {_address(first)}"
        fault.hosts = [first.peer]
        fault.advice = ["Check that rank 0 has started there, and that the other hosts can reach that port."]
    if absent := _absent(ranks_of(stuck), fullest):
        fault.certainty = PRESUMED
        fault.who = Members(absent)
        fault.evidence = [f"Every rank that reached the barrier logged it. Only {subject(absent)} did not."]
        fault.advice = [f"Read the start of the log of {subject(absent)}, and check MASTER_ADDR and MASTER_PORT there."]
    return fault


def _waited(stuck: list[Event], gave_up: bool, fullest: EventFacts) -> str:
    verb = "timed out" if gave_up else "waited"
    reason = f"{writers(stuck)} {verb} at the store"
    if fullest.joined is not None and fullest.expected:
        reason += f" with {fullest.joined:,} of {fullest.expected:,} ranks there"
    return reason


def _address(line: EventFacts) -> str:
    if line.port is None:
        return line.peer
    return f"{line.peer}, port {line.port}"


def _absent(logged: RankSet, fullest: EventFacts) -> RankSet:
    """Return the ranks that did not come. Those that logged are all who came only if the barrier's count says so."""
    if not fullest.expected or len(logged) != fullest.joined:
        return NOBODY
    return RankSet.below(min(fullest.expected, MAX_RANK + 1)) - logged
