"""Ranks that died before we came. A zombie has lost its environment, so it gets a rank that is left over."""

from __future__ import annotations

from stacktree.agent.discover.claims import Claim
from stacktree.agent.discover.programs import Program
from stacktree.agent.discover.roles import Rank, claims_of
from stacktree.agent.proc import ProcessTable, Stat


def dead_siblings(table: ProcessTable, ranks: list[Rank], started: set[int]) -> list[Rank]:
    """Return the zombies beside the ranks of one job. `started`: the ranks that its launcher says it has started."""
    claims = claims_of(ranks)
    if not claims:
        return []
    zombies = _zombies_beside(table, ranks)
    if started:
        return _numbered(zombies, claims, started)
    return _numbered_from_zero(zombies, claims)


def _numbered_from_zero(zombies: list[Stat], claims: list[Claim]) -> list[Rank]:
    """Return the zombies as ranks if the whole job may be on this node. No launcher has said what it started."""
    size = len(claims) + len(zombies)
    highest = max(claim.rank for claim in claims)
    world = claims[0].world
    if highest >= size or world not in (None, size):
        return []
    distinct = len({claim.rank for claim in claims}) == len(claims)
    size_is_proved = world is not None or highest == size - 1
    if distinct and not size_is_proved:  # the zombies may be mere helpers
        return [Rank(Program(zombie), None) for zombie in zombies if zombie.exit_status]
    return _numbered(zombies, claims, set(range(size)))


def _zombies_beside(table: ProcessTable, ranks: list[Rank]) -> list[Stat]:
    zombies = []
    for parent in sorted({rank.program.stat.parent for rank in ranks}):
        zombies += [table.stats[pid] for pid in table.children[parent] if table.stats[pid].dead]
    return zombies


def _numbered(zombies: list[Stat], claims: list[Claim], expected: set[int]) -> list[Rank]:
    """Return the zombies with the expected ranks that nobody claims, or without ranks if the counts differ."""
    spare = sorted(expected - {claim.rank for claim in claims})
    if not spare:
        return []
    if len(spare) != len(zombies):
        return [Rank(Program(zombie), None) for zombie in zombies]
    found = []
    for zombie, rank in zip(zombies, spare):  # launchers start their ranks in order
        claim = claims[0]._replace(rank=rank, local_rank=sorted(expected).index(rank))
        found.append(Rank(Program(zombie), claim))
    return found
