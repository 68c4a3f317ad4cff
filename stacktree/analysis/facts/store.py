"""Facts from the store-based barrier, in which ranks meet at start-up and count how many have come."""

from __future__ import annotations

from stacktree.analysis.facts.certainty import HINT, PRESUMED
from stacktree.analysis.facts.log import events_of, ranks_of, writers
from stacktree.analysis.facts.progress import anyone_works
from stacktree.analysis.facts.types import Facts, Fault
from stacktree.analysis.observe.case import Case
from stacktree.model.ranks import MAX_RANK, Members, RankSet
from stacktree.model.states import State
from stacktree.util.words import subject


def facts(case: Case) -> Facts:
    events = events_of(case, "store-barrier")
    last = {event.rank: event for event in events}
    stuck = [event for event in last.values() if not event.facts.passed]
    if not stuck:
        return Facts()
    gave_up = any(event.facts.timed_out for event in stuck) and not anyone_works(case)
    # Healthy jobs log that they wait, and not always that they have got through.
    later_lines = events_of(case, "watchdog", "exception", "out-of-memory", "mismatch", "gpu-error")
    went_on = case.cohorts or later_lines or len(stuck) < len(last)
    still_there = any(cohort.state is State.RENDEZVOUS for cohort in case.cohorts)
    if went_on and not gave_up and not still_there:
        return Facts()
    counted = max(stuck, key=lambda event: event.facts.joined or 0)
    joined, expected = counted.facts.joined, counted.facts.expected
    reason = f"{writers(stuck)} {'timed out' if gave_up else 'waited'} at the store"
    if joined is not None and expected:
        reason += f" with {joined:,} of {expected:,} ranks there"
    fault = Fault(kind="rendezvous", certainty=HINT, reason=reason)
    if unconnected := [event for event in stuck if event.facts.peer]:
        host, port = unconnected[0].facts.peer, unconnected[0].facts.port
        fault.reason = f"{writers(unconnected)} could not connect to the store at {host}"
        if port is not None:
            fault.reason += f", port {port}"
        fault.hosts = [host]
        fault.advice = ["Check that rank 0 has started there, and that the other hosts can reach that port."]
    # The ranks that logged are all who came only if the barrier's own count says so.
    here = ranks_of(stuck)
    absent = RankSet.below(min(expected or 0, MAX_RANK + 1)) - here
    if absent and len(here) == joined:
        fault.certainty = PRESUMED
        fault.who = Members(absent)
        fault.evidence = [f"As many ranks logged their wait as had come, which leaves {subject(absent)}."]
        fault.advice = [f"Read the start of the log of {subject(absent)}, and check MASTER_ADDR and MASTER_PORT there."]
    return Facts(faults=[fault], timed_out=gave_up)
