"""Facts from torch's Flight Recorder and its counters, whether they were dumped or read from memory."""

from __future__ import annotations

from stacktree.analysis.facts import certainty, positions
from stacktree.analysis.facts.types import Elsewhere, Facts
from stacktree.analysis.observe.case import Case
from stacktree.model.ranks import Members, RankSet


def facts(case: Case) -> Facts:
    ledger, records = case.snapshot.ledger, case.records
    found = positions.facts(positions.by_group(ledger, "flight-recorder"), records.recorded, records.moving)
    # Where a rank has a stack, that says what it does.
    if idle := RankSet(records.idle) - case.roll.found:
        found.elsewhere.append(Elsewhere(Members(idle), doing="in no collective, send or receive"))
    if unseen := _unseen_members(case, found):
        found.elsewhere.append(Elsewhere(Members(unseen), caveats=(certainty.NO_RECORD,), doing="without a dump"))
    return found


def _unseen_members(case: Case, found: Facts) -> RankSet:
    """Return the ranks that a call may be waiting for, and of which there is no evidence at all."""
    members: set[int] = set()
    groups = {}
    for wait in found.waits:
        assert wait.group and wait.call  # a position has both
        if not wait.is_open:
            continue
        if not wait.is_message:
            groups[wait.group.id] = wait.group
        elif wait.call.peer is not None:
            members.add(wait.call.peer)
    for group in groups.values():
        members.update(group.members)
    return RankSet(members - case.records.recorded) - case.roll.found
