"""What the agents of a large job would answer, as `srun --label` would deliver it."""

from __future__ import annotations

import random
import time
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from typing import Any

from stacktree.agent import wire
from stacktree.agent.memory import ledgers
from stacktree.agent.memory.calls import Call, Position
from stacktree.agent.memory.collectives import Collectives, Communicator, GroupPosition
from stacktree.agent.memory.interpreter import SourceLine
from stacktree.agent.sample.pyspy import PySpyFrame, Stack
from stacktree.agent.sample.sampler import ProcessSample, SampledThread

DEPTH, SAMPLES, PER_NODE = 40, 3, 8
STAGES, EXPERTS = 16, 64
_SITE = "/opt/env/lib/python3.12/site-packages"
_SOURCES = {"/job/train.py": {210: "train(model, batches)", 96: "loss = step_once(batch)", 53: "data = shard.read()"}}


def host(node: int) -> str:
    return f"gpu{node:06}"


def culprit(ranks: int) -> int:
    return ranks * 5 // 7


def stack_of(rank: int, ranks: int, all_differ: bool = False) -> list[PySpyFrame]:
    """Each rank has its own values of `rank` and `offset`."""
    counters = {"step": "1200", "rank": str(rank), "offset": str(rank * 4096)}
    frames = [PySpyFrame("<module>", "/job/train.py", 210, {}), PySpyFrame("train", "/job/train.py", 96, counters)]
    frames += _library_frames()
    if all_differ:
        frames[-8:] = [PySpyFrame(f"expert_{rank}_{depth}", "/job/experts.py", rank + 1, {}) for depth in range(8)]
    if rank == culprit(ranks):
        return [*frames, PySpyFrame("read_shard", "/job/train.py", 53, {})]
    return [*frames, PySpyFrame("all_reduce", f"{_SITE}/torch/distributed/distributed_c10d.py", 2935, {})]


@lru_cache
def _library_frames() -> list[PySpyFrame]:
    return [
        PySpyFrame(f"Block{depth}.forward", f"{_SITE}/trainer/models/part_{depth}.py", 100 + 7 * depth, {})
        for depth in range(DEPTH - 3)
    ]


def write_answers(path: Path, ranks: int, all_differ: bool = False, positions: bool = False) -> int:
    """All nodes answer in step, as they would. Returns the most bytes that one node sent."""
    nodes = range(ranks // PER_NODE)
    sent = [0] * len(nodes)
    noise = random.Random(0)
    with path.open("wb") as file:
        for turn in range(SAMPLES + 3):
            for node in nodes:
                record = _record(turn, node, ranks, all_differ, noise)
                if positions and turn == 1:
                    record["ledgers"] = wire.packed([(0, *_ledger(node, ranks, noise))])
                sent[node] += file.write(b"%d: %s" % (node, wire.frame(record)))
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


def _ledger(node: int, ranks: int, noise: random.Random) -> tuple[object, ...]:
    """The culprit's tensor group waits for it, their data groups wait for them, the rest in the world group."""
    absent = culprit(ranks)
    stage_size = ranks // STAGES
    found = {}
    for rank in range(node * PER_NODE, (node + 1) * PER_NODE):
        if rank == absent:
            waits_in = ""
        elif node == absent // PER_NODE:
            waits_in = "tensor"
        else:
            waits_in = "data" if rank // stage_size == absent // stage_size else "default_pg"
        issued = time.time() - time.monotonic() + 4600 + node + noise.random()
        entries = [
            GroupPosition(
                group, _position(group.description == waits_in), issued if group.description == waits_in else None
            )
            for group in _groups_of(rank, ranks)
        ]
        found[rank] = Collectives(tuple(entries), whole=True)
    return ledgers.ledger(found)


def _groups_of(rank: int, ranks: int) -> Iterator[Communicator]:
    """As Megatron lays them out: only tensor groups lie within a node, so each rank of a node has its own others."""
    stage_size = ranks // STAGES
    shapes = {  # the distance between members, and their number
        "default_pg": (1, ranks),
        "tensor": (1, PER_NODE),
        "expert": (PER_NODE, EXPERTS),
        "data": (PER_NODE, stage_size // PER_NODE),
        "pipeline": (stage_size, STAGES),
    }
    for kind, (name, (step, count)) in enumerate(shapes.items()):
        first = rank - rank // step % count * step
        yield Communicator(str(kind * ranks + first), name, ((first, step, count),))


@lru_cache
def _position(waits: bool) -> Position:
    site = SourceLine("train", "/job/train.py", 96)
    call = Call(0, "all_reduce", True, "[4096, 4096]", 4096 * 4096, "BFloat16", site=site)
    calls = [call._replace(number=number) for number in range(1197, 1201)]
    if waits:
        calls.append(call._replace(number=1201, finished=False, oldest=True))
    return Position(calls[-1].number, 1200, tuple(calls))


def _looks(mine: range, ranks: int, all_differ: bool, noise: random.Random | None) -> Iterator[ProcessSample]:
    """The waiting ranks spin, each with its own counts of CPU time and wake-ups."""
    for rank in mine:
        stack = Stack(stack_of(rank, ranks, all_differ), "MainThread")
        if rank == culprit(ranks):
            yield ProcessSample(
                [SampledThread(stack, True, "S", "rpc_wait_bit_killable", (0, 0, 0) if noise else (-1, -1, -1))]
            )
        else:
            usage = (noise.randrange(500, 1000), noise.randrange(1, 2000), 0) if noise else (-1, -1, -1)
            yield ProcessSample(
                [SampledThread(stack, True, "R", "", usage)], native_ms=noise.randrange(500, 1000) if noise else -1
            )
