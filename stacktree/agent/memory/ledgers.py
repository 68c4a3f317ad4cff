"""A node's share of the job's ledger, for the wire. `fanout/ledgers.py` has the schema."""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Mapping

from stacktree.agent.discover.claims import MAX_RANK, Claim
from stacktree.agent.discover.roster import RosterEntry
from stacktree.agent.memory.calls import Position
from stacktree.agent.memory.collectives import Collectives, Communicator
from stacktree.agent.memory.reader import RankMemory

# Taken once, so that an unchanged ledger is not sent again.
_MONOTONIC_ZERO = time.time() - time.monotonic()


def fields(members: list[RosterEntry], readings: Mapping[int, RankMemory]) -> list[tuple[object, ...]]:
    """Return a ledger for each group of the roster that has anything to put in one."""
    groups = list(dict.fromkeys(member.group for member in members))
    by_group: dict[int, dict[int, Collectives]] = defaultdict(dict)
    for (program, claim), group, _ in members:
        if not claim or claim.rank > MAX_RANK:
            continue
        collectives = _within_job(readings.get(program.pid, RankMemory()), claim)
        if collectives != Collectives():
            by_group[groups.index(group)][claim.rank] = collectives
    return [(group, *ledger(ranks)) for group, ranks in by_group.items()]


def ledger(ranks: Mapping[int, Collectives]) -> tuple[object, ...]:
    """Return the distinct positions, the rows, the ranks that were read whole, and the unread ranks by reason.

    Ranks at one position in one group share a row.
    """
    positions: dict[Position, int] = {}
    alike: dict[tuple[Communicator, int], list[int]] = defaultdict(list)
    issued: dict[tuple[Communicator, int], list[float]] = defaultdict(list)
    unread = defaultdict(list)
    for rank, collectives in ranks.items():
        if collectives.problem:
            unread[collectives.problem].append(rank)
        for group, position, created in collectives.entries:
            key = group, positions.setdefault(position, len(positions))
            alike[key].append(rank)
            if created is not None:
                issued[key].append(round(created - _MONOTONIC_ZERO, 1))
    rows = [
        (_text(group), position, sharing, max(issued[group, position], default=None))
        for (group, position), sharing in alike.items()
    ]
    whole = [rank for rank, collectives in ranks.items() if collectives.whole]
    return list(positions), rows, whole, dict(unread)


def _within_job(reading: RankMemory, claim: Claim) -> Collectives:
    """Return the rank's collectives, unless its torch world is only a part of the job.

    Such a world has other rank numbers, and the names of its groups recur in the other parts.
    """
    if reading.standing in (None, (claim.rank, claim.world)):
        return reading.collectives
    if reading.standing and reading.standing.world == 1:
        return Collectives()
    return Collectives(problem="its torch world is only a part of the job")


def _text(group: Communicator) -> str:
    """Return `0:8:128 3 tp` for group 3, described as `tp`, with 128 members that are 8 apart."""
    members = ",".join(f"{first}:{step}:{count}" for first, step, count in group.members)
    return " ".join([members, group.id.replace(" ", "_"), group.description.replace("undefined", "")])
