"""Which rank a process says it is. Children inherit such claims, so `roles` decides whose claim counts."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from enum import IntEnum
from typing import NamedTuple

from stacktree.agent.discover import launchers, titles
from stacktree.agent.discover.programs import Program
from stacktree.agent.sample.pyspy import Stack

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
        if inherited is None or self.source != inherited.source:
            return inherited is None or self.source > inherited.source
        resized = bool(self.world and inherited.world) and self.world != inherited.world
        return resized or (self.rank, self.run) != (inherited.rank, inherited.run)


def number(env: Mapping[str, str], *names: str) -> int | None:
    values = (env.get(name, "") for name in names)
    return next((int(text) for text in values if re.fullmatch("[0-9]{1,8}", text) and int(text) <= MAX_RANK), None)


def from_outside(programs: Iterable[Program]) -> dict[int, Claim]:
    """By pid, from environments and titles."""
    programs = list(programs)
    local_size = 1 + max((number(each.env, "LOCAL_RANK") or 0 for each in programs), default=0)
    titled = {pid: Claim(Source.TITLE, rank) for pid, rank in titles.ranks(titles.places(programs)).items()}
    offers = {each.pid: _offers(each.env, local_size, titled.get(each.pid)) for each in programs}
    stale = _stale_sources(list(offers.values()))
    fresh = {pid: [claim for claim in claims if claim.source not in stale] for pid, claims in offers.items()}
    return {pid: claims[0] for pid, claims in fresh.items() if claims}


def has_any(env: Mapping[str, str]) -> bool:
    return bool(_offers(env, 1, None))


def _offers(env: Mapping[str, str], local_size: int, title: Claim | None) -> list[Claim]:
    """The best first."""
    outer = [claim for claim in (_mpi(env), _slurm(env)) if claim]
    local = _local_rank(env, local_size)
    if local and local.world and outer and local.world > (outer[0].world or MAX_RANK):
        local, outer = local._replace(source=Source.TORCH), []  # a task that has started ranks of its own
    torch = _torch(env)
    if title and torch in outer:  # `RANK` only copies the task's number, as with enroot's hook
        torch = None
    return [claim for claim in (torch, title, *outer, local) if claim]


def _stale_sources(offers: list[list[Claim]]) -> set[Source]:
    """A `RANK` that all inherit, say from a container, must not hide the ranks that mpiexec gave them."""
    stale = set()
    for source in (Source.TORCH, Source.MPI):
        led = [claims for claims in offers if claims and claims[0].source == source]
        others = {(claim.source, claim.rank) for claims in led for claim in claims[1:]}
        if len({claims[0].rank for claims in led}) == 1 and len(others) > len(dict(others)):
            stale.add(source)
    return stale


def _torch(env: Mapping[str, str]) -> Claim | None:
    rank, world, local_rank, local_size = (number(env, name) for name in launchers.TORCH)
    if rank is None:
        return None
    run = env.get("TORCHELASTIC_RUN_ID", "")[:80]
    outer = _mpi(env) or _slurm(env)
    if outer and not run and outer.rank == rank and outer.world == (world or outer.world) != 1:
        return outer  # the program has only copied its launcher's number
    started = () if local_rank is None else _block(rank - local_rank, local_size)
    return Claim(Source.TORCH, rank, world, local_rank, started, run)


def _mpi(env: Mapping[str, str]) -> Claim | None:
    rank, world, local_rank, local_size = (number(env, *names) for names in zip(*launchers.MPI))
    if rank is None:
        return None
    task = _slurm(env)
    if task and local_rank is None and task.rank == rank:
        return task  # srun itself is the MPI launcher
    return Claim(Source.MPI, rank, world, local_rank, _block(0, world) if local_size == world else ())


def _slurm(env: Mapping[str, str]) -> Claim | None:
    rank = number(env, launchers.SLURM.rank)
    if rank is None or number(env, "SLURM_STEP_ID") is None:  # a batch script has a task number too
        return None
    tasks = tuple(int(task) for task in re.findall(r"\b[0-9]{1,7}\b", env.get("SLURM_GTIDS", "")))
    world = number(env, "SLURM_NTASKS", launchers.SLURM.size)
    return Claim(Source.SLURM, rank, world, number(env, launchers.SLURM.local_rank), tasks if rank in tasks else ())


def _local_rank(env: Mapping[str, str], local_size: int) -> Claim | None:
    """Lightning sets no `RANK`."""
    local_rank, node = number(env, "LOCAL_RANK"), number(env, "NODE_RANK", "GROUP_RANK")
    world = number(env, "WORLD_SIZE")
    if local_rank is None or (node is None and (world or 0) > local_size):
        return None
    size = number(env, "LOCAL_WORLD_SIZE") or local_size
    return Claim(Source.LOCAL_RANK, (node or 0) * size + local_rank, world, local_rank)


def _block(first: int, size: int | None) -> tuple[int, ...]:
    return tuple(range(first, first + size)) if size and size <= _MAX_LOCAL_SIZE and first >= 0 else ()


def from_frames(stacks: Mapping[int, Stack], env: Mapping[str, str], parent: Claim | None) -> dict[int, Claim]:
    """By pid, for sibling workers that were told their rank as an argument. `env` and `parent` are their starter's."""
    indices = {pid: index for pid, stack in stacks.items() if (index := _spawn_index(stack)) is not None}
    worlds = {_local(stack, "world_size") for stack in stacks.values()} - {None, 0}
    world = worlds.pop() if len(worlds) == 1 else None
    if parent and not (indices or world):
        return {}  # `rank` alone is too common a name to overrule a launcher
    node = number(env, "NODE_RANK", "GROUP_RANK") or (parent.rank if parent else 0)
    for name in ("global_rank", "rank"):
        ranks = {pid: rank for pid, stack in stacks.items() if (rank := _local(stack, name)) is not None}
        plausible = len(set(ranks.values())) == len(ranks) and not (node and 0 in ranks.values())
        if ranks and plausible and len(ranks) >= len(indices):
            break
    else:
        size = max(indices.values(), default=0) + 1
        ranks = {pid: node * size + index for pid, index in indices.items()}
    return {pid: Claim(Source.FRAMES, rank, world, indices.get(pid)) for pid, rank in ranks.items()}


def _spawn_index(stack: Stack) -> int | None:
    wrappers = [frame for frame in stack.frames if frame.file.endswith("torch/multiprocessing/spawn.py")]
    return next((number(frame.locals, "i") for frame in wrappers if frame.function == "_wrap"), None)


def _local(stack: Stack, name: str) -> int | None:
    """The outermost, since inner ones tend to count within a group. A fork's stack begins with its parent's frames."""
    forks = [depth for depth, frame in enumerate(stack.frames) if frame.file.endswith("multiprocessing/process.py")]
    values = (number(frame.locals, name) for frame in stack.frames[max(forks, default=0) :])
    return next((value for value in values if value is not None), None)
