"""What reading a torch rank's memory costs: CPU time, pauses, and bytes on the wire."""

from __future__ import annotations

import os
import subprocess
import sys
import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import median

from benchmarks.measure import Row
from stacktree.agent import proc
from stacktree.agent.discover import programs
from stacktree.agent.memory.counters import CounterRules
from stacktree.agent.memory.reader import RankReader
from stacktree.agent.sample import threads
from stacktree.agent.sample.pyspy import PySpy
from stacktree.agent.sample.sampler import Sampler
from stacktree.analysis import load_rules
from stacktree.fanout import Request, Target, bundle, wire
from stacktree.fanout.collector import Collector
from stacktree.fanout.targets import resolve

RANK = Path(__file__).with_name("memory_rank.py")
WORLD, PER_NODE = 131_072, 8
LATER_READS = 21


def read_costs(folder: Path) -> Iterator[Row]:
    """BENCHMARK_PYTHON gives the rank another Python, such as one with a CUDA build of torch."""
    for mode in ("hung", "moving"):
        with _ranks(folder / mode, mode) as (pid, *_):
            wakeups, costs = _measure_reads(pid)
        first, later = 1000 * costs[0], 1000 * median(costs[1:])
        pause = f"; it was woken {wakeups} times" if mode == "hung" else ""
        yield Row(
            f"memory of a {mode} rank",
            f"first read {first:.0f} ms of CPU, later ones {later:.1f} ms{pause}",
            "60 ms, 5 ms, no pause",
            first <= 60 and later <= 5 and (mode != "hung" or wakeups == 0),
        )


def _measure_reads(pid: int) -> tuple[int, list[float]]:
    """Return how often the rank's main thread woke meanwhile, which a pause would make it, and each read's seconds."""
    sampler = Sampler(PySpy(bundle.py_spy_path(), 60), programs.inspect(proc.stat(pid)))
    reader = RankReader(pid, CounterRules(*load_rules().counter_rules))
    before, costs = threads.pulse(pid, pid), []
    for _ in range(1 + LATER_READS):
        # As a rank that spins would, it counts as having run: nothing is taken over from the read before.
        seen = [thread._replace(state="R") for thread in sampler.look().threads]
        began = time.thread_time()
        reading = reader.read(seen)
        costs.append(time.thread_time() - began)
        assert len(reading.collectives.entries) == 5, reading
        assert any(counter.name == "self.state.global_step" for counter in reading.counters[0]), reading
    return threads.pulse(pid, pid).wakeups - before.wakeups, costs


def wire_size(folder: Path) -> Iterator[Row]:
    sent, feed = [], wire.RecordReader.feed

    def counting(reader: wire.RecordReader, data: bytes) -> list[wire.Record]:
        sent.append(len(data))
        return feed(reader, data)

    with _ranks(folder / "large", "large") as pids:
        request = Request(timeout=60, counters=load_rules().counter_rules)
        wire.RecordReader.feed = counting
        try:
            records = [record for _, record in Collector(resolve(Target(pids=tuple(pids)), 60), request).stream()]
        finally:
            wire.RecordReader.feed = feed
    *_, last = (record for record in records if isinstance(record, wire.Sampled))
    assert f"0:1:{WORLD} ".encode() in zlib.decompress(last.ledgers)
    size = sum(sent)
    yield Row(
        f"{PER_NODE} ranks in a world group of {WORLD:,}", f"{size / 1000:.1f} KB on the wire", "16 KB", size <= 16_000
    )


@contextmanager
def _ranks(folder: Path, mode: str) -> Iterator[list[int]]:
    """Yield the pids by rank."""
    folder.mkdir()
    command = [os.environ.get("BENCHMARK_PYTHON", sys.executable), RANK, mode]
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, text=True, start_new_session=True) as job:
        try:
            lines = [job.stdout.readline().split() for _ in range(PER_NODE if mode == "large" else 2)]
            pids = [int(pid) for _, pid in sorted(lines)]
            while mode != "moving" and _stirs(pids[0]):
                pass
            yield pids
        finally:
            os.killpg(job.pid, 9)


def _stirs(pid: int) -> bool:
    before = threads.pulse(pid, pid)
    time.sleep(0.3)
    return before.state == "R" or threads.pulse(pid, pid) != before
