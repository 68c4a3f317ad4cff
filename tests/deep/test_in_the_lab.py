"""The second look through Slurm, as an unprivileged user."""

import sys

import pytest

from stacktree.model import snapshot_file
from tests.deep.jobs import STAND_INS
from tests.support import require

pytestmark = [pytest.mark.live, pytest.mark.lab]


def test_only_the_nodes_of_chosen_ranks_are_visited_again(lab):
    require("gdb")
    task = f"{sys.executable} -u {STAND_INS / 'rank.py'} $([ $SLURM_PROCID = 5 ] && echo read || echo item)"
    job = lab.submit(f"srun sh -c 'exec {task}'", "-N3", "--ntasks-per-node=2")
    lab.wait_for_log(job, "parked", 6)
    flags = ("--gdb", "--ras", "--samples", 2, "--interval", 0.1, "--format", "json", "-o", f"deep-{job}")
    report = lab.stacktree("attach", "--job", job, *flags).json()
    assert report["verdict"]["suspects"] == "5"
    assert report["classes"][0]["frames"][-1]["file"] == "libc.so.6"
    (problem,) = report["problems"]
    assert "no rank listens" in problem["reason"]
    snapshot = snapshot_file.load(lab.home / f"deep-{job}" / "snapshot.json.gz")
    assert [len(node.deep) for node in snapshot.nodes] == [1, 0, 1]
