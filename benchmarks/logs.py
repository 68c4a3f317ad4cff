"""`stacktree report` on large logs, and on many dumps of the Flight Recorder."""

import os
import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from benchmarks.measure import BIN, STACKTREE, Cost, Row, measure

RANKS, DEPTH, CULPRIT = 16_384, 40, 137
LOG_BYTES = 10**9
_CALLERS = [f"    function_{depth} (package/module_{depth}.py:{100 + depth})" for depth in range(DEPTH - 1)]
DUMPS, ENTRIES = 256, 2000
# torch's own pickler writes the dump. The last call is left unfinished on every rank but one.
_RECORD = f"""
import pathlib, sys, time, torch, torch.distributed as dist
dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
def call(depth):
    return call(depth - 1) if depth else dist.all_reduce(torch.ones(8))
def dump():
    time.sleep(0.2)
    return torch._C._distributed_c10d._dump_fr_trace()
for _ in range({ENTRIES}):
    call(12)
late = dump()
call(12)
head, _, tail = dump().rpartition(b"\\x88")  # the last True is the last entry's `retired`
for rank in range({DUMPS}):
    pathlib.Path(sys.argv[1], f"trace_{{rank}}").write_bytes(late if rank == {CULPRIT} else head + b"\\x89" + tail)
"""
_BARE_LOAD = """
import pathlib, pickle, sys
for path in pathlib.Path(sys.argv[1]).iterdir():
    with path.open("rb") as file:
        pickle.load(file)
"""


def against_clubak(folder: Path) -> Iterator[Row]:
    """clubak cannot skip the other lines, so it gets the frames alone."""
    log, frames = folder / "job.log", folder / "frames.log"
    with log.open("w") as whole, frames.open("w") as part:
        for rank in range(RANKS):
            whole.write(_dump(rank))
            part.write(_labelled(rank, _frames(rank)))
    # In turns, so that a change in the machine's speed hits both.
    clubak = ["sh", "-c", '"$0" -T < "$1"', BIN / "clubak", frames]
    rounds = [(_report(log, repeat=3), measure(*clubak)) for _ in range(3)]
    ours, peer = sorted(rounds, key=lambda pair: pair[1].seconds / pair[0].seconds)[1]
    ratio = peer.seconds / ours.seconds
    result = f"{ours.seconds:.2f} s, {ours.megabytes:.0f} MB; clubak -T {peer.seconds:.1f} s ({ratio:.1f}x)"
    yield Row(f"report on {RANKS:,} py-spy dumps", result, "10x, 200 MB", ratio >= 10 and ours.megabytes < 200)


def gigabyte(folder: Path) -> Iterator[Row]:
    """A usual log, which is mostly skipped; then one in which every block has a dump and so every line is read."""
    log = folder / "job.log"
    for work, steps_per_dump in (("with the dumps at its end", 0), ("with dumps throughout", 8)):
        _write_log(log, steps_per_dump)
        cost = _report(log)
        result = f"{cost.seconds:.0f} s, {cost.megabytes:.0f} MB"
        yield Row(f"report on a 1 GB log {work}", result, "200 MB", cost.megabytes < 200)


def recorder_dumps(folder: Path) -> Iterator[Row]:
    """The peer only loads each dump and drops it."""
    variables = {"TORCH_FR_BUFFER_SIZE": str(ENTRIES), "GLOO_SOCKET_IFNAME": "lo"}
    subprocess.run([sys.executable, "-c", _RECORD, folder], env=os.environ | variables, check=True)
    rounds = [(_report(folder), measure(sys.executable, "-c", _BARE_LOAD, folder)) for _ in range(5)]
    ours, peer = sorted(rounds, key=lambda pair: pair[0].seconds / pair[1].seconds)[2]
    ratio = ours.seconds / peer.seconds
    result = f"{ours.seconds:.2f} s, {ours.megabytes:.0f} MB; pickle.load {peer.seconds:.2f} s ({ratio:.1f}x)"
    work = f"report on {DUMPS} Flight Recorder dumps of {ENTRIES:,} entries"
    yield Row(work, result, "2x, 100 MB", ratio <= 2 and ours.megabytes < 100)


def _write_log(log: Path, steps_per_dump: int, ranks: int = 256) -> None:
    with log.open("w") as file:
        step = 0
        while file.tell() < LOG_BYTES:
            step += 1
            for rank in range(ranks):
                line = (
                    f"epoch 3 | step {step} | loss {1 / (step + rank):.6f} | lr 0.000300 | tokens/s {step * 7 + rank}"
                )
                file.write(_labelled(rank, [line]))
                if steps_per_dump and (step + rank) % steps_per_dump == 0:
                    file.write(_dump(rank))
        file.writelines(map(_dump, range(ranks)))


def _report(log: Path, repeat: int = 1) -> Cost:
    cost = measure(STACKTREE, "report", log, repeat=repeat)
    if not re.search(rf"Look at rank {CULPRIT}\b", cost.output):
        raise AssertionError(f"The report does not name the culprit:\n{cost.output}")
    return cost


def _dump(rank: int) -> str:
    pid = 1000 + rank
    header = [f"Process {pid}: python train.py", "Python v3.12.3 (/usr/bin/python3.12)", ""]
    return _labelled(rank, [*header, f'Thread {pid} (idle): "MainThread"', *_frames(rank)])


def _frames(rank: int) -> list[str]:
    leaf = "get (queue.py:171)" if rank == CULPRIT else "all_reduce (torch/distributed/distributed_c10d.py:2810)"
    return [f"    {leaf}", *_CALLERS]


def _labelled(rank: int, lines: list[str]) -> str:
    return "".join(f"{rank:5}: {line}\n" for line in lines)
