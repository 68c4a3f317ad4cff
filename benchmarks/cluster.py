"""The real command on the Slurm lab, which needs root."""

from __future__ import annotations

import json
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from benchmarks.measure import BIN, STACKTREE, Row, measure
from stacktree.model.ranks import RankSet
from tests.support.lab import Lab, started_lab

_RANK = Path(__file__).with_name("light_rank.py")


def against_py_spy(folder: Path) -> Iterator[Row]:
    with _hung_job(nodes=4, ranks_per_node=32) as (lab, job):
        by_hand = f"pgrep -f '^{sys.executable} -S' | xargs -n1 {BIN / 'py-spy'} dump --pid"
        step = ["srun", f"--jobid={job}", "--overlap", "-N4", "-n4", "--ntasks-per-node=1", "sh", "-c", by_hand]
        peer = measure(*lab.command(*step), repeat=5)
        assert peer.output.count("light_rank.py:") >= 128
        ours = _attach(lab, job, 128, "--samples", "1", repeat=5)
    result = f"{ours:.2f} s; py-spy by hand {peer.seconds:.2f} s ({ours / peer.seconds:.1f}x)"
    yield Row("attach --samples 1, 4 nodes x 32 ranks", result, "2x", ours <= 2 * peer.seconds)


def many_nodes(folder: Path) -> Iterator[Row]:
    with _hung_job(nodes=64, ranks_per_node=8) as (lab, job), ExitStack() as frozen:
        yield Row("attach, 64 nodes x 8 ranks", f"{_attach(lab, job, 512):.1f} s")
        for node in ("node2", "node17", "node40"):
            frozen.enter_context(lab.frozen(node))
        yield Row("the same with 3 nodes frozen", f"{_attach(lab, job, 512 - 3 * 8):.1f} s")


@contextmanager
def _hung_job(nodes: int, ranks_per_node: int) -> Iterator[tuple[Lab, str]]:
    with started_lab(nodes) as lab, lab.scope():
        script = f"srun --overcommit --ntasks-per-node={ranks_per_node} {sys.executable} -S {_RANK}"
        job = lab.submit(script, f"--nodes={nodes}", "--exclusive")
        lab.wait_for_log(job, "ready", nodes * ranks_per_node)
        yield lab, job


def _attach(lab: Lab, job: str, reachable: int, *flags: str, repeat: int = 1) -> float:
    # An installed stacktree has its bytecode. The lab's user cannot write that into a checkout.
    with_bytecode = ["env", "-u", "PYTHONDONTWRITEBYTECODE", f"PYTHONPYCACHEPREFIX={lab.home}/bytecode"]
    attach = [*with_bytecode, STACKTREE, "attach", "--job", job, "--format", "json", *flags]
    cost = measure(*lab.command(*attach), repeat=repeat)
    report = json.loads(cost.output)
    sampled = [group["ranks"] for group in report["classes"] if group["frames"]]
    assert report["verdict"]["suspects"] == "5", report["verdict"]
    assert sum(len(RankSet.parse(ranks)) for ranks in sampled) == reachable, report["problems"]
    return cost.seconds
