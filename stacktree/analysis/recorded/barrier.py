"""The store-based barrier, in which ranks meet at start-up and count how many have come."""

from __future__ import annotations

from stacktree.analysis.observe.case import Case, Finding
from stacktree.analysis.recorded.findings import blame, events_of, number, ranks_of, writers
from stacktree.model.ranks import MAX_RANK, RankSet
from stacktree.util.words import sentence, subject


def incomplete(case: Case) -> Finding | None:
    events = events_of(case, "store-barrier")
    last = {event.rank: event for event in events}
    stuck = [event for event in last.values() if not event.fact("passed")]
    gave_up = any(event.fact("timed_out") for event in stuck)
    # Healthy jobs log that they wait, and not always that they have got through.
    past_it = case.groups or len(events) < len(case.snapshot.events) or len(stuck) < len(last)
    if not stuck or (past_it and not gave_up and all(group.state != "rendezvous" for group in case.groups)):
        return None
    counted = max(stuck, key=lambda event: number(event, "joined") or 0)
    joined, expected = number(counted, "joined"), number(counted, "expected")
    here = ranks_of(stuck)
    # The ranks that logged are all who came only if the barrier's own count says so.
    absent = RankSet.below(min(expected or 0, MAX_RANK + 1)) - here if len(here) == joined else RankSet()
    tally = f" with {joined:,} of {expected:,} ranks there" if joined is not None and expected else ""
    finding = Finding(
        kind="rendezvous",
        status=case.hung_if(False),
        confidence="medium" if absent else "low",
        summary=sentence(f"{writers(stuck)} {'timed out' if gave_up else 'waited'} at the store{tally}"),
        evidence=[f"As many ranks logged their wait as had come, which leaves {subject(absent)}."] * bool(absent),
        advice=[f"Read the start of the log of {subject(absent)}, and check MASTER_ADDR and MASTER_PORT there."]
        * bool(absent),
    )
    return blame(case, absent, finding)
