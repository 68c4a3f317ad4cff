"""`stacktree report` on large logs."""

from collections.abc import Iterator
from pathlib import Path

from benchmarks.measure import BIN, STACKTREE, Cost, Row, measure

RANKS, DEPTH, CULPRIT = 16_384, 40, 137
LOG_BYTES = 10**9
_CALLERS = [f"    function_{depth} (package/module_{depth}.py:{100 + depth})" for depth in range(DEPTH - 1)]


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
    if f"Look at rank {CULPRIT} " not in cost.output:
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
