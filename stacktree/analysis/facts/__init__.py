"""Turns each source of evidence into facts: who waits for whom, who is elsewhere, and what has failed."""

from __future__ import annotations

from stacktree.analysis.facts import (
    absent,
    causes,
    certainty,
    exceptions,
    gpus,
    pods,
    ras,
    recorder,
    rollcall,
    stacks,
    store,
    watchdog,
)
from stacktree.analysis.facts.types import Facts, ranks_in, without
from stacktree.analysis.observe.case import Case


def gather(case: Case) -> Facts:
    """Return all facts. Among faults that are equally certain, the order here puts a cause before its effects."""
    facts = Facts()
    for source in (gpus, causes, exceptions, pods, rollcall, recorder, ras, watchdog, absent, store):
        facts.add(source.facts(case))
    # A position tells more about a wait than a stack does, and a stack more than a bare timeout.
    numbered = [wait for wait in facts.waits if wait.awaited or (wait.call and wait.call.number > 0)]
    bare = [wait for wait in facts.waits if wait.call and not wait.awaited and wait.call.number <= 0]
    held = [fact for fact in facts.elsewhere if certainty.OWN_DEVICE in fact.caveats]
    seen = stacks.facts(case, placed=ranks_in(numbered) | ranks_in(held))
    facts.waits = numbered + without(bare, ranks_in(seen.waits)) if bare else numbered
    facts.add(seen)
    return facts
