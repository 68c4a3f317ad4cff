"""Ranks as torch.distributed or JAX itself has numbered them, whatever launched the job."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping

from stacktree.agent.discover import titles
from stacktree.agent.discover.claims import MAX_RANK, Claim, Source
from stacktree.agent.discover.programs import Program


def from_tables(programs: Mapping[int, Program], outside: Mapping[int, Claim]) -> dict[int, Claim]:
    """Return the claims, by pid, of the processes whose world is the whole job.

    A world is only a part of the job if the launcher's is larger, or if the node has several, as with serving replicas.
    """
    holders = [program for program in programs.values() if _has_own_tables(program, programs)]
    grid = titles.places(holders)
    if any(
        program.standing and program.standing.rank < grid[program.pid].dp for program in holders if program.pid in grid
    ):
        return _of_replicas(holders, grid)
    places = Counter((program.standing, _venue(program)) for program in holders)
    repeated = {(standing.world, venue) for (standing, venue), count in places.items() if standing and count > 1}
    found = {}
    for program in holders:
        assert program.standing
        rank, world = program.standing
        claim = outside.get(program.pid)
        at_least = max(2, claim.world or claim.rank + 1) if claim else 2
        if at_least <= world <= MAX_RANK and (world, _venue(program)) not in repeated:
            found[program.pid] = _claim(rank, world, claim)
    return found


def _venue(program: Program) -> tuple[object, ...]:
    """Return what tells two worlds of one size apart."""
    return program.env.get("MASTER_PORT"), program.ray


def _of_replicas(holders: list[Program], grid: dict[int, titles.Place]) -> dict[int, Claim]:
    """Each replica of a serving engine has counted from 0, and its workers' titles say which replica it is."""
    found = {}
    for program in holders:
        if program.standing and program.pid in grid:
            rank, world = program.standing
            found[program.pid] = Claim(Source.TITLE, grid[program.pid].dp * world + rank)
    return found


def _has_own_tables(program: Program, programs: Mapping[int, Program]) -> bool:
    """A forked worker has a copy of its parent's."""
    parent = programs.get(program.stat.parent)
    inherited = program.stat.forked and parent is not None and parent.standing == program.standing
    return program.standing is not None and not inherited and not program.loader


def _claim(rank: int, world: int, outside: Claim | None) -> Claim:
    """It keeps what still holds of the launcher's claim, so that ranks whose tables are empty stay in the same job."""
    if outside is None:
        return Claim(Source.TABLES, rank, world)
    if outside.rank == rank and outside.world in (None, world):
        return outside._replace(world=world)
    if outside.world == world:
        return outside._replace(rank=rank, started=())
    return Claim(Source.TABLES, rank, world, run=outside.run)
