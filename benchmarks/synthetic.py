"""What the agents of a large job would answer, as `srun --label` would deliver it."""

from __future__ import annotations

import random
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from typing import Any

from stacktree.agent import wire
from stacktree.agent.sample.pyspy import Frame, Stack
from stacktree.agent.sample.sampler import Look, Thread

DEPTH, SAMPLES, PER_NODE = 40, 3, 8
_SITE = "/opt/env/lib/python3.12/site-packages"
_SOURCES = {"/job/train.py": {210: "train(model, batches)", 96: "loss = step_once(batch)", 53: "data = shard.read()"}}


def host(node: int) -> str:
    return f"gpu{node:06}"


def culprit(ranks: int) -> int:
    return ranks * 5 // 7


def stack_of(rank: int, ranks: int, all_differ: bool = False) -> list[Frame]:
    """Each rank has its own values of `rank` and `offset`."""
    counters = {"step": "1200", "rank": str(rank), "offset": str(rank * 4096)}
    frames = [Frame("<module>", "/job/train.py", 210, {}), Frame("train", "/job/train.py", 96, counters)]
    frames += _library_frames()
    if all_differ:
        frames[-8:] = [Frame(f"expert_{rank}_{depth}", "/job/experts.py", rank + 1, {}) for depth in range(8)]
    if rank == culprit(ranks):
        return [*frames, Frame("read_shard", "/job/train.py", 53, {})]
    return [*frames, Frame("all_reduce", f"{_SITE}/torch/distributed/distributed_c10d.py", 2935, {})]


@lru_cache
def _library_frames() -> list[Frame]:
    return [
        Frame(f"Block{depth}.forward", f"{_SITE}/trainer/models/part_{depth}.py", 100 + 7 * depth, {})
        for depth in range(DEPTH - 3)
    ]


def write_answers(path: Path, ranks: int, all_differ: bool = False) -> int:
    """All nodes answer in step, as they would. Returns the most bytes that one node sent."""
    nodes = range(ranks // PER_NODE)
    sent = [0] * len(nodes)
    noise = random.Random(0)
    with path.open("wb") as file:
        for turn in range(SAMPLES + 3):
            for node in nodes:
                record = wire.frame(_record(turn, node, ranks, all_differ, noise))
                sent[node] += file.write(b"%d: %s" % (node, record))
    return max(sent)


def _record(turn: int, node: int, ranks: int, all_differ: bool, noise: random.Random) -> dict[str, Any]:
    if turn == 0:
        return {"type": "hello", "host": host(node)}
    if turn > SAMPLES:
        return {"type": "sources", "files": _SOURCES, "notes": []} if turn == SAMPLES + 1 else {"type": "end"}
    mine = range(node * PER_NODE, (node + 1) * PER_NODE)
    tables = wire.Tables(string_locals=False)
    rows = [tables.row(look) for look in _looks(mine, ranks, all_differ, noise if turn > 1 else None)]
    record = {"type": "sample", "time": round(5000 + node + turn + noise.random() / 50, 3), "rows": rows}
    if turn > 1:
        return record
    entries = [(noise.randrange(4 << 20), "python train.py", True, True, 0, r, r % PER_NODE, 0) for r in mine]
    roster = {"groups": [("0", "head:29500", ranks, 0)], "started": [list(mine)], "entries": entries}
    return record | {"roster": roster, "tables": tables.fields()}


def _looks(mine: range, ranks: int, all_differ: bool, noise: random.Random | None) -> Iterator[Look]:
    """The waiting ranks spin, each with its own counts of CPU time and wake-ups."""
    for rank in mine:
        stack = Stack(stack_of(rank, ranks, all_differ), "MainThread")
        if rank == culprit(ranks):
            yield Look([Thread(stack, True, "S", "rpc_wait_bit_killable", (0, 0, 0) if noise else (-1, -1, -1))])
        else:
            usage = (noise.randrange(500, 1000), noise.randrange(1, 2000), 0) if noise else (-1, -1, -1)
            yield Look([Thread(stack, True, "R", "", usage)], native_ms=noise.randrange(500, 1000) if noise else -1)
