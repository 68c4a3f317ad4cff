"""A real 4-node `srun torchrun` job that hangs: rank 5, on the third node, sleeps while the others wait for it."""

import shlex
from concurrent.futures import ThreadPoolExecutor
from xml.etree import ElementTree

import pytest

from tests.agent.ranks import JOBS, MPIEXEC, attach_in
from tests.support import require

pytestmark = [pytest.mark.live, pytest.mark.lab, pytest.mark.xdist_group("hung-job")]

BRIEF = ("--samples", 2, "--interval", 0.2)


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


def ways(job):
    """Like `kubectl exec`, the template goes through a daemon on the node and through no shell."""
    return {
        "srun": ("--job", job),
        "via ssh": ("--job", job, "--via", "ssh"),
        "ssh": ("--hosts", "node[1-4]"),
        "exec": ("--hosts", "node[1-4]", "--exec", f"srun --jobid={job} --overlap -N1 -w {{host}}", "--match", "train"),
    }


def test_every_way_gives_the_same_verdict(lab, job):
    require("mpi4py")
    reports = {name: attach_in(lab, *target, *BRIEF)[1] for name, target in ways(job).items()}
    reports["mpi"] = attach_in(lab, "--mpi", *BRIEF, through=MPIEXEC)[1]
    assert essence(reports["srun"]) == ("hung", "straggler", "5", "node3", "0-7")
    for report in reports.values():
        del report["job"], report["verdict"]["next_steps"], report["verdict"]["waited_seconds"]
    assert reports == dict.fromkeys(reports, reports["srun"])


def test_a_frozen_node_is_named_and_loses_no_other_stacks(lab, job):
    def report_of(way):
        return attach_in(lab, *ways(job)[way], *BRIEF, "--timeout", 12)[1]

    with lab.frozen("node2"), ThreadPoolExecutor() as pool:
        for report in pool.map(report_of, ("srun", "ssh", "exec")):
            assert essence(report) == ("hung", "straggler", "5", "node3", "0-1,4-7")
            assert [(problem["ranks"], problem["hosts"]) for problem in report["problems"]] == [("2-3", "node2")]
