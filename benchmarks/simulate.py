"""One measured process. Each prints the seconds that its work took.

python -m benchmarks.simulate attach RANKS ANSWERS FOLDER    node answers to verdict and all files
python -m benchmarks.simulate prefix-tree RANKS              networkx alone, on one sample
"""

from __future__ import annotations

import sys
import time
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

from benchmarks import synthetic
from stacktree.fanout import Request
from stacktree.fanout.assembly import assemble
from stacktree.fanout.collector import Collector
from stacktree.fanout.transports.base import AgentCommand, Transport
from stacktree.flow.investigate import Investigation
from stacktree.model.ranks import RankSet
from stacktree.model.snapshot import Job
from stacktree.model.target import Target


class Recorded(Transport):
    """`cat` stands in for srun."""

    def __init__(self, ranks: int, answers: str) -> None:
        self.hosts = [synthetic.host(node) for node in range(ranks // synthetic.PER_NODE)]
        self._answers = answers

    def selection(self) -> dict[str, Any]:
        return {}

    def commands(self, hosts: Sequence[str], agent: Sequence[str], seconds: float) -> list[AgentCommand]:
        assert len(hosts) == len(self.hosts), "a node was asked again"
        return [AgentCommand(["cat", self._answers], hosts, labelled=True)]

    def job(self, steps: Sequence[str], alone: bool) -> Job:
        return Job(origin="slurm", name="job 4242", slurm_id="4242", target=Target(job="4242"), whole=True)


def attach(ranks: int, answers: str, folder: str) -> float:
    start = time.perf_counter()
    transport = Recorded(ranks, answers)
    with closing(Collector(transport, Request(timeout=600)).stream()) as records:
        snapshot = assemble(transport, records)
    report = Investigation(sys.exit, Path(folder)).conclude(snapshot).report
    seconds = time.perf_counter() - start
    verdict = report.verdict
    assert (verdict.status, verdict.suspects) == ("hung", RankSet([synthetic.culprit(ranks)])), verdict
    assert report.ranks_seen == RankSet.below(ranks)
    return seconds


def prefix_tree(ranks: int) -> float:
    import networkx

    names: dict[tuple[Any, ...], str] = {}
    paths = [
        [names.setdefault(frame[:3], str(frame[:3])) for frame in synthetic.stack_of(rank, ranks)]
        for rank in range(ranks)
    ]
    start = time.perf_counter()
    networkx.prefix_tree(paths)
    return time.perf_counter() - start


if __name__ == "__main__":
    work, size, *paths = sys.argv[1:]
    print(attach(int(size), *paths) if work == "attach" else prefix_tree(int(size)))
