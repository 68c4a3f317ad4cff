"""Ranks that workers were told as an argument, as with `torch.multiprocessing.spawn`. Only their frames show them."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial

from stacktree.agent.discover.claims import Claim, Source, number
from stacktree.agent.sample.pyspy import Stack


def from_frames(stacks: Mapping[int, Stack], env: Mapping[str, str], parent: Claim | None) -> dict[int, Claim]:
    """Return the claims of sibling workers, by pid. `env` and `parent` belong to the process that started them."""
    indices = _by_pid(stacks, _spawn_index)
    world = _world_size(stacks)
    looks_spawned = indices or world
    if parent and not looks_spawned:
        return {}  # `rank` alone is too common a name to overrule a launcher
    parent_rank = parent.rank if parent else 0
    node = number(env, "NODE_RANK", "GROUP_RANK") or parent_rank
    ranks = _ranks(stacks, indices, node)
    return {pid: Claim(Source.FRAMES, rank, world, indices.get(pid)) for pid, rank in ranks.items()}


def _ranks(stacks: Mapping[int, Stack], indices: dict[int, int], node: int) -> dict[int, int]:
    """Return the ranks from a local variable if they are plausible, and otherwise from the workers' indices."""
    for name in ("global_rank", "rank"):
        ranks = _by_pid(stacks, partial(_local, name=name))
        if len(ranks) >= len(indices) and _are_global_ranks(list(ranks.values()), node):
            return ranks
    size = max(indices.values(), default=0) + 1
    return {pid: node * size + index for pid, index in indices.items()}


def _are_global_ranks(ranks: list[int], node: int) -> bool:
    if node and 0 in ranks:  # they count from 0 on each node
        return False
    return bool(ranks) and len(set(ranks)) == len(ranks)


def _world_size(stacks: Mapping[int, Stack]) -> int | None:
    sizes = {_local(stack, "world_size") for stack in stacks.values()} - {None, 0}
    return sizes.pop() if len(sizes) == 1 else None


def _by_pid(stacks: Mapping[int, Stack], read: Callable[[Stack], int | None]) -> dict[int, int]:
    values = {pid: read(stack) for pid, stack in stacks.items()}
    return {pid: value for pid, value in values.items() if value is not None}


def _spawn_index(stack: Stack) -> int | None:
    for frame in stack.frames:
        if frame.function == "_wrap" and frame.file.endswith("torch/multiprocessing/spawn.py"):
            return number(frame.locals, "i")
    return None


def _local(stack: Stack, name: str) -> int | None:
    """Return the outermost local of that name, since inner ones tend to count within a group."""
    # A fork's stack begins with its parent's frames.
    forks = [depth for depth, frame in enumerate(stack.frames) if frame.file.endswith("multiprocessing/process.py")]
    for frame in stack.frames[max(forks, default=0) :]:
        value = number(frame.locals, name)
        if value is not None:
            return value
    return None
