"""The rank that a process's own library has given it."""

from __future__ import annotations

from contextlib import suppress

from stacktree.agent.memory import groups
from stacktree.agent.memory.groups import Standing
from stacktree.agent.memory.interpreter import Interpreter, find_runtime
from stacktree.agent.memory.raw import FAILURES, Memory


def standing_of(pid: int, maps: str) -> Standing | None:
    """Return a process's rank and world size, if torch or JAX has given it some and they can be read."""
    if "/libtorch" not in maps and "/jaxlib/" not in maps:
        return None
    with suppress(*FAILURES), Memory(pid) as memory:
        python = Interpreter(memory, find_runtime(memory, pid, maps))
        return groups.standing(python) or in_jax(python)
    return None


def in_jax(python: Interpreter) -> Standing | None:
    """Return its process index and the number of processes, once `jax.distributed.initialize` has been called."""
    state = python.attribute(python.module("jax._src.distributed"), "global_state")
    if not state:
        return None
    slots = [python.attribute_slot(state, name) for name in ("process_id", "num_processes")]
    rank, world = (python.integer_in(slot) if slot else None for slot in slots)
    if rank is None or world is None or not 0 <= rank < world:
        return None
    return Standing(rank, world)
