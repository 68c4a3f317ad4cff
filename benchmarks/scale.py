"""Simulated jobs, through the real wire format, collector, analysis and renderers."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from pathlib import Path

from benchmarks import synthetic
from benchmarks.measure import Cost, Row, measure

GROUPED, LARGE, LARGEST = 131_072, 262_144, 1_048_576
_SIMULATE = (sys.executable, "-m", "benchmarks.simulate")


def many_ranks(folder: Path) -> Iterator[Row]:
    peer = float(measure(*_SIMULATE, "prefix-tree", LARGE).output)
    (large, largest), wire = _attach(folder, (LARGE, LARGEST))
    yield Row(
        f"{LARGE:,} ranks",
        f"{large.seconds:.1f} s, {large.megabytes:.0f} MB, {wire / 1000:.1f} KB a node; prefix_tree {peer:.1f} s"
        f" ({peer / large.seconds:.1f}x)",
        "2x faster, 600 MB, 8 KB",
        peer >= 2 * large.seconds and large.megabytes < 600 and wire <= 8000,
    )
    yield Row(
        f"{LARGEST:,} ranks",
        f"{largest.seconds:.1f} s ({largest.seconds / large.seconds:.1f}x), {largest.megabytes:.0f} MB",
        "5x the time, 2 GB",
        largest.seconds <= 5 * large.seconds and largest.megabytes < 2000,
    )


def all_differ(folder: Path) -> Iterator[Row]:
    (few, many), _ = _attach(folder, (1000, 10_000), all_differ=True)
    lines = len((folder / "report" / "report.txt").read_text().splitlines())
    time, memory = many.seconds / few.seconds, many.megabytes / few.megabytes
    yield Row(
        "10,000 ranks that all differ",
        f"{many.seconds:.1f} s ({time:.1f}x), {many.megabytes:.0f} MB ({memory:.1f}x), {lines} lines of text",
        "12x what 1,000 take",
        time <= 12 and memory <= 12,
    )


def with_positions(folder: Path) -> Iterator[Row]:
    synthetic.write_answers(folder / "without", GROUPED)
    wire = synthetic.write_answers(folder / "with", GROUPED, positions=True)
    without, known = _medians(folder, [(GROUPED, "without"), (GROUPED, "with")])
    time, memory = known.seconds / without.seconds, known.megabytes / without.megabytes
    yield Row(
        f"{GROUPED:,} ranks with positions in five groups each",
        f"{known.seconds:.1f} s ({time:.1f}x), {known.megabytes:.0f} MB ({memory:.1f}x), {wire / 1000:.1f} KB a node",
        "2x the time and memory of the same job without them, 16 KB",
        time <= 2 and memory <= 2 and wire <= 16_000,
    )


def _attach(folder: Path, sizes: tuple[int, int], all_differ: bool = False) -> tuple[list[Cost], int]:
    """Each size's median run, from the first answer to the last file, and the most bytes that a node sent."""
    wire = max(synthetic.write_answers(folder / str(ranks), ranks, all_differ) for ranks in sizes)
    return _medians(folder, [(ranks, str(ranks)) for ranks in sizes]), wire


def _medians(folder: Path, jobs: list[tuple[int, str]]) -> list[Cost]:
    """Return the median run of each job, given by its size and the file of its answers."""

    def once(ranks: int, answers: str) -> Cost:
        cost = measure(*_SIMULATE, "attach", ranks, folder / answers, folder / "report")
        return cost._replace(seconds=float(cost.output))

    # In turns, so that a change in the machine's speed hits both.
    rounds = [[once(*job) for job in jobs] for _ in range(3)]
    return [sorted(runs)[1] for runs in zip(*rounds, strict=True)]
