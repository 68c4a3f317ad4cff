"""The rank that a process's own library has given it."""

from __future__ import annotations

from contextlib import suppress

from stacktree.agent.memory import groups
from stacktree.agent.memory.groups import RankInWorld
from stacktree.agent.memory.interpreter import Interpreter, find_runtime
from stacktree.agent.memory.raw import FAILURES, Memory


def standing_of(pid: int, maps: str) -> RankInWorld | None:
    """Return a process's rank and world size, if torch or JAX has given it some and they can be read."""
    if "/libtorch" not in maps and "/jaxlib/" not in maps:
        return None
    with suppress(*FAILURES), Memory(pid) as memory:
        python = Interpreter(memory, find_runtime(memory, pid, maps))
        return groups.standing(python) or in_jax(python)
    return None


def in_jax(python: Interpreter) -> RankInWorld | None:
    """Return JAX's process index and the number of processes, once `jax.distributed.initialize` has been called."""
    state = python.attribute(python.module("jax._src.distributed"), "global_state")
    rank = python.integer_attribute(state, "process_id")
    world = python.integer_attribute(state, "num_processes")
    if rank is None or world is None:
        return None
    return RankInWorld(rank, world) if 0 <= rank < world else None
