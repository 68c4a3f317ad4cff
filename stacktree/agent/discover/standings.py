"""Ranks as torch.distributed or JAX itself has numbered them, whatever launched the job."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping

from stacktree.agent.discover import titles
from stacktree.agent.discover.claims import MAX_RANK, Claim, Source
from stacktree.agent.discover.programs import Program
from stacktree.agent.memory.groups import RankInWorld


def from_tables(programs: Mapping[int, Program], outside: Mapping[int, Claim]) -> dict[int, Claim]:
    """Return the claims, by pid, of the processes whose world is the whole job.

    A world is only a part of the job if the launcher's is larger, or if the node has several, as with serving replicas.
    """
    standings = _own_standings(programs)
    grid = titles.positions(programs[pid] for pid in standings)
    if any(standings[pid].rank < position.dp for pid, position in grid.items()):
        return _of_replicas(standings, grid)
    places = Counter((rank, world, _rendezvous(programs[pid])) for pid, (rank, world) in standings.items())
    repeated = {(world, rendezvous) for (_, world, rendezvous), count in places.items() if count > 1}
    found = {}
    for pid, (rank, world) in standings.items():
        is_only_world = (world, _rendezvous(programs[pid])) not in repeated
        if is_only_world and _may_be_whole_job(world, outside.get(pid)):
            found[pid] = _claim(rank, world, outside.get(pid))
    return found


def _may_be_whole_job(world: int, outside: Claim | None) -> bool:
    if world < 2 or world > MAX_RANK:
        return False
    if outside is None:
        return True
    return world >= (outside.world or outside.rank + 1)


def _rendezvous(program: Program) -> tuple[object, ...]:
    """Return what tells two worlds of one size apart."""
    return program.env.get("MASTER_PORT"), program.ray


def _of_replicas(standings: dict[int, RankInWorld], grid: dict[int, titles.GridPosition]) -> dict[int, Claim]:
    """Return the claims of a serving engine's workers. Each replica has counted from 0, and titles say which it is."""
    found = {}
    for pid, position in grid.items():
        rank, world = standings[pid]
        found[pid] = Claim(Source.TITLE, position.dp * world + rank)
    return found


def _own_standings(programs: Mapping[int, Program]) -> dict[int, RankInWorld]:
    """Return the standings by pid, without those of workers that only have a copy of their parent's tables."""
    found = {}
    for pid, program in programs.items():
        if program.standing is None or program.loader:
            continue
        parent = programs.get(program.stat.parent)
        same_as_parent = parent is not None and parent.standing == program.standing
        if not (program.stat.forked and same_as_parent):
            found[pid] = program.standing
    return found


def _claim(rank: int, world: int, outside: Claim | None) -> Claim:
    """Return a claim that keeps what still holds of the launcher's.

    So the ranks whose tables are empty stay in the same job.
    """
    if outside is None:
        return Claim(Source.TABLES, rank, world)
    if outside.rank == rank and outside.world in (None, world):
        return outside._replace(world=world)
    if outside.world == world:
        return outside._replace(rank=rank, started=())
    return Claim(Source.TABLES, rank, world, run=outside.run)
