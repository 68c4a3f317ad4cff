"""Which rank a process says it is. Children inherit such claims, so `roles` decides whose claim counts."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from enum import IntEnum
from typing import NamedTuple

from stacktree.agent.discover import launchers, titles
from stacktree.agent.discover.programs import Program

MAX_RANK = 2**24 - 1
_MAX_LOCAL_SIZE = 4096


class Source(IntEnum):
    """From the outermost launcher to the innermost, which has the last word."""

    LOCAL_RANK = 0
    SLURM = 1
    MPI = 2
    FRAMES = 3
    TITLE = 4
    TORCH = 5
    TABLES = 6  # torch.distributed's own, in the process's memory


class Claim(NamedTuple):
    source: Source
    rank: int
    world: int | None = None
    local_rank: int | None = None
    started: tuple[int, ...] = ()  # the ranks that the same launcher started on this node
    run: str = ""  # torchrun's id

    def departs_from(self, inherited: Claim | None) -> bool:
        """Return whether this claim is the process's own, and not just the one that it inherited."""
        if inherited is None:
            return True
        if self.source != inherited.source:
            return self.source > inherited.source
        both_sized = self.world and inherited.world
        if both_sized and self.world != inherited.world:
            return True
        return (self.rank, self.run) != (inherited.rank, inherited.run)


def number(env: Mapping[str, str], *names: str) -> int | None:
    """Return the value of the first of these variables that holds a number which a rank could have."""
    for name in names:
        text = env.get(name, "")
        if re.fullmatch("[0-9]{1,8}", text) and int(text) <= MAX_RANK:
            return int(text)
    return None


def from_outside(programs: Iterable[Program]) -> dict[int, Claim]:
    """Return each process's best claim, by pid, from its environment and its title."""
    programs = list(programs)
    local_ranks = [number(program.env, "LOCAL_RANK") or 0 for program in programs]
    local_size = max(local_ranks, default=0) + 1
    titled = {pid: Claim(Source.TITLE, rank) for pid, rank in titles.ranks(titles.positions(programs)).items()}
    candidates = {program.pid: _candidates(program.env, local_size, titled.get(program.pid)) for program in programs}
    return _best_fresh(candidates)


def _best_fresh(candidates: dict[int, list[Claim]]) -> dict[int, Claim]:
    stale = [source for source in (Source.TORCH, Source.MPI) if _is_stale(source, candidates.values())]
    best = {}
    for pid, claims in candidates.items():
        fresh = [claim for claim in claims if claim.source not in stale]
        if fresh:
            best[pid] = fresh[0]
    return best


def has_any(env: Mapping[str, str]) -> bool:
    return bool(_candidates(env, 1, None))


def _candidates(env: Mapping[str, str], local_size: int, title: Claim | None) -> list[Claim]:
    """Return all the claims that a process could make, the best first."""
    outer = [claim for claim in (_mpi(env), _slurm(env)) if claim]
    local = _local_rank(env, local_size)
    if local and _has_larger_world(local, outer):  # a task that has started ranks of its own
        local = local._replace(source=Source.TORCH)
        outer = []
    torch = _torch(env)
    if title and torch in outer:  # `RANK` only copies the task's number, as with enroot's hook
        torch = None
    return [claim for claim in (torch, title, *outer, local) if claim]


def _has_larger_world(local: Claim, outer: list[Claim]) -> bool:
    if not local.world or not outer:
        return False
    return local.world > (outer[0].world or MAX_RANK)


def _is_stale(source: Source, candidates: Iterable[list[Claim]]) -> bool:
    """Return whether this source gives all processes one rank, while a weaker source tells them apart.

    A `RANK` that all inherit, say from a container, must not hide the ranks that mpiexec gave them.
    """
    ranks = set()
    weaker_ranks = defaultdict(set)
    for best, *weaker in filter(None, candidates):
        if best.source != source:
            continue
        ranks.add(best.rank)
        for claim in weaker:
            weaker_ranks[claim.source].add(claim.rank)
    told_apart = any(len(numbers) > 1 for numbers in weaker_ranks.values())
    return len(ranks) == 1 and told_apart


def _torch(env: Mapping[str, str]) -> Claim | None:
    rank, world, local_rank, local_size = (number(env, name) for name in launchers.TORCH)
    if rank is None:
        return None
    run = env.get("TORCHELASTIC_RUN_ID", "")[:80]
    started = () if local_rank is None else _block(rank - local_rank, local_size)
    claim = Claim(Source.TORCH, rank, world, local_rank, started, run)
    outer = _mpi(env) or _slurm(env)
    if outer and _is_copy(claim, outer):
        return outer
    return claim


def _is_copy(torch: Claim, outer: Claim) -> bool:
    """Return whether the program has only copied its launcher's number into `RANK`."""
    if torch.run or outer.world == 1:
        return False
    same_world = not torch.world or torch.world == outer.world
    return same_world and torch.rank == outer.rank


def _mpi(env: Mapping[str, str]) -> Claim | None:
    rank, world, local_rank, local_size = (number(env, *names) for names in zip(*launchers.MPI))
    if rank is None:
        return None
    task = _slurm(env) if local_rank is None else None
    if task and task.rank == rank:
        return task  # srun itself is the MPI launcher
    started = _block(0, world) if local_size == world else ()
    return Claim(Source.MPI, rank, world, local_rank, started)


def _slurm(env: Mapping[str, str]) -> Claim | None:
    rank = number(env, launchers.SLURM.rank)
    if rank is None or number(env, "SLURM_STEP_ID") is None:  # a batch script has a task number too
        return None
    tasks = tuple(int(task) for task in re.findall(r"\b[0-9]{1,7}\b", env.get("SLURM_GTIDS", "")))
    world = number(env, "SLURM_NTASKS", launchers.SLURM.size)
    local_rank = number(env, launchers.SLURM.local_rank)
    started = tasks if rank in tasks else ()
    return Claim(Source.SLURM, rank, world, local_rank, started)


def _local_rank(env: Mapping[str, str], local_size: int) -> Claim | None:
    """Return the claim that follows from `LOCAL_RANK` and the node's number. Lightning sets no `RANK`."""
    local_rank = number(env, "LOCAL_RANK")
    if local_rank is None:
        return None
    world = number(env, "WORLD_SIZE")
    node = number(env, "NODE_RANK", "GROUP_RANK")
    if node is None:
        if world and world > local_size:  # there are several nodes, and we do not know which this is
            return None
        node = 0
    size = number(env, "LOCAL_WORLD_SIZE") or local_size
    return Claim(Source.LOCAL_RANK, node * size + local_rank, world, local_rank)


def _block(first: int, size: int | None) -> tuple[int, ...]:
    """Return `size` consecutive ranks, or none if the numbers make no sense."""
    if size is None or size > _MAX_LOCAL_SIZE:
        return ()
    return tuple(range(first, first + size)) if first >= 0 else ()
