"""A real 4-node `srun torchrun` job that hangs: rank 5, on the third node, sleeps while the others wait for it."""

import shlex
from xml.etree import ElementTree

import pytest

from tests.collect.ranks import JOBS, attach_in
from tests.support import require

pytestmark = [pytest.mark.live, pytest.mark.lab, pytest.mark.xdist_group("hung-job")]

BRIEF = ("--interval", "0.2")


@pytest.fixture(scope="module")
def job(cluster):
    require("torch")
    flags = "--nnodes=4 --nproc-per-node=2 --node-rank=$SLURM_NODEID --master-addr=node1"
    with cluster.scope():
        script = f"srun sh -c 'exec torchrun {flags} \"$0\"' {shlex.quote(str(JOBS / 'train.py'))}"
        job = cluster.submit(script, "-N4", "--exclusive")
        cluster.wait_for_log(job, "ready", 8)
        yield job


def essence(report):
    verdict = report["verdict"]
    return verdict["status"], verdict["kind"], verdict["suspects"], verdict["hosts"], report["ranks_seen"]


def test_the_first_screen_names_rank_host_and_line(lab, job):
    result = lab.stacktree("attach", "--job", job, *BRIEF, "--check")
    assert result.returncode == 3, result
    assert result.stdout.startswith(f"HUNG  job {job}, 8 of 8 ranks on 4 nodes")
    assert "Look at rank 5 on node3" in result.stdout
    assert "train.py:11 load_batch" in result.stdout
    assert "time.sleep(3600)" in result.stdout
    (picture,) = lab.home.glob(f"stacktree-{job}-*/tree.svg")
    assert "load_batch" in "".join(ElementTree.parse(picture).getroot().itertext())


def test_a_frozen_node_is_named_and_loses_no_other_stacks(lab, job):
    with lab.frozen("node2"):
        _, report = attach_in(lab, "--job", job, *BRIEF, "--timeout", 8)
    assert essence(report) == ("hung", "straggler", "5", "node3", "0-1,4-7")
    assert [(each["ranks"], each["hosts"]) for each in report["problems"]] == [("2-3", "node2")]
