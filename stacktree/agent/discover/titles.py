"""vLLM and SGLang name each worker by its position in the grid, as in `VLLM::Worker_PP1_TP0`."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import NamedTuple

from stacktree.agent.discover.programs import Program

_AXIS = re.compile(r"_((?:ATTN_|MOE_)?[A-Z]+)(\d{1,4})")
# vLLM's prefix can be changed.
_TITLE = re.compile(rf"(?:[\w.-]+::(?:WORKER|(?P<engine>ENGINECORE))|SGLANG::SCHEDULER)(?P<axes>(?:{_AXIS.pattern})+)")


class GridPosition(NamedTuple):
    """Its axes are in the order in which ranks count. The other axes only divide these anew."""

    dp: int
    pp: int
    pcp: int
    tp: int


def positions(programs: Iterable[Program]) -> dict[int, GridPosition]:
    """Return each worker's position, by pid. An engine with no workers does their work itself."""
    workers: dict[int, GridPosition] = {}
    engines: dict[int, GridPosition] = {}
    for program in programs:
        title = _TITLE.match("".join(program.argv[:1]).upper())
        if not title:
            continue
        axes = dict(_AXIS.findall(title["axes"]))
        numbers = [int(axes.get(axis.upper(), 0)) for axis in GridPosition._fields]
        found = engines if title["engine"] else workers
        found[program.pid] = GridPosition(*numbers)
    return workers or engines


def ranks(grid: dict[int, GridPosition]) -> dict[int, int]:
    """Return each worker's rank, if the grid is no wider than this node shows. torch's tables know better."""
    if not grid:
        return {}
    _, stages, contexts, width = (max(axis) + 1 for axis in zip(*grid.values()))
    # With data-parallel attention the TP number already counts across the replicas, and so is never below theirs.
    replicated = any(position.tp < position.dp for position in grid.values())
    found = {}
    for pid, (dp, pp, pcp, tp) in grid.items():
        replica = dp if replicated else 0
        found[pid] = ((replica * stages + pp) * contexts + pcp) * width + tp
    return found
