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
from stacktree.analysis.facts.types import Facts, Wait, ranks_in, remove_ranks
from stacktree.analysis.observe.case import Case


def gather(case: Case) -> Facts:
    """Return all facts. Among faults that are equally certain, the order here puts a cause before its effects."""
    facts = Facts()
    for source in (gpus, causes, exceptions, pods, rollcall, recorder, ras, watchdog, absent, store):
        facts.add(source.facts(case))
    # A position tells more about a wait than a stack does, and a stack more than a bare timeout.
    positioned = []
    bare_timeouts = []
    for wait in facts.waits:
        if _has_position(wait):
            positioned.append(wait)
        elif wait.call:
            bare_timeouts.append(wait)
    held_by_device = [fact for fact in facts.elsewhere if certainty.OWN_DEVICE in fact.caveats]
    from_stacks = stacks.facts(case, placed=ranks_in(positioned) | ranks_in(held_by_device))
    facts.waits = positioned
    if bare_timeouts:
        facts.waits += remove_ranks(bare_timeouts, ranks_in(from_stacks.waits))
    facts.add(from_stacks)
    return facts


def _has_position(wait: Wait) -> bool:
    """Return whether it is known whom the wait is for, or which number its call has."""
    is_numbered = wait.call is not None and wait.call.number > 0
    return is_numbered or bool(wait.awaited)
