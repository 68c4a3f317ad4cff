"""`stacktree why-slow`: its statistics on made-up samples, and real jobs."""

import json
import random

import pytest

from stacktree.analysis import load_rules
from stacktree.analysis.profile import profile
from stacktree.model.gpus import Gpu, GpuState
from stacktree.model.snapshot import HostLoad, Job, Node, Process, Snapshot
from stacktree.model.stacks import Frame, Sample, Thread, View
from stacktree.render.profile import as_json, text
from tests.support import require
from tests.watch import JOBS, PYTHON


def sample(*frames):
    return Sample(View((Thread((Frame("main", "train.py", 9), *frames), main=True, state="R"),)))


WAITS = sample(Frame("all_reduce", "/lib/python3.11/site-packages/torch/distributed/distributed_c10d.py", 1))
COMPUTES = sample(Frame("forward", "train.py", 3))
LOADS = sample(
    Frame("fetch\x1b[2J", "train.py", 5), Frame("__next__", "/site-packages/torch/utils/data/dataloader.py", 1)
)


def profiled(weights, samples=300, seed=0, **node):
    """`weights` has, for each rank, how much it waits, computes and loads."""
    pick = random.Random(seed).choices
    ranks = (
        Process(rank, 100 + rank, tuple(pick((WAITS, COMPUTES, LOADS), mix, k=samples)), gpu_runtime=False)
        for rank, mix in enumerate(weights)
    )
    return profile(Snapshot(Job(name="job 1"), (Node("node1", tuple(ranks), times=(0, 30), **node),)), load_rules())


@pytest.mark.parametrize("ranks", [2, 4, 64])
def test_a_rank_that_takes_30_percent_longer_is_named_with_its_line(ranks):
    for seed in range(5):
        found = profiled([(35, 100, 0)] * (ranks - 1) + [(5, 100, 30)], seed=seed)
        assert (found.status, str(found.suspects)) == ("uneven", str(ranks - 1))
        assert found.lines[0].location.line == 5
        assert found.ranks[0].shares.data == pytest.approx(30 / 135, abs=0.08)


def test_a_slow_half_is_named():
    assert str(profiled([(50, 100, 0)] * 4 + [(0, 150, 0)] * 4).suspects) == "4-7"


@pytest.mark.parametrize(("ranks", "samples", "tries"), [(2, 30, 400), (4, 300, 30), (256, 100, 2)])
def test_chance_names_a_rank_in_at_most_one_run_of_200(ranks, samples, tries):
    alarms = sum(bool(profiled([(40, 50, 10)] * ranks, samples, seed).suspects) for seed in range(tries))
    assert alarms <= 0.005 * tries


@pytest.mark.parametrize(("weights", "samples"), [([(0, 1, 0)], 300), ([(1, 1, 0), (0, 1, 1)], 5)])
def test_too_little_evidence_is_not_called_balanced(weights, samples):
    assert profiled(weights, samples).status == "unknown"


def test_a_job_in_which_no_wait_ever_ends_is_stuck():
    found = profiled([(1, 0, 0), (0, 0, 1)])
    assert (found.status, str(found.suspects)) == ("stuck", "1")


def test_load_and_gpus_are_shown_and_names_stay_text():
    gpus = GpuState((Gpu(0, utilization=(90, 100), memory_used=7, pids=(100,)),))
    found = profiled([(1, 2, 0), (0, 2, 1)], gpu_state=gpus, load=HostLoad(55, 2048, 8192))
    assert text(found).splitlines()[-1].split()[-4:] == ["55%", "2/8", "GiB", "95%"]
    assert "\x1b" not in text(found) + as_json(found)
    assert [row["gpu_percent"] for row in json.loads(as_json(found))["ranks"]] == [None, 95]


@pytest.mark.live
def test_a_real_gloo_rank_that_is_30_percent_slower(start_job, stacktree):
    torchrun = [require("torchrun"), "--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2"]
    job = start_job(*torchrun, JOBS / "uneven.py", "1")
    job.wait_for_output("ready", 2)
    # A crowded machine gives fewer samples, and makes every rank wait. Then look for longer, as a user would.
    reports = (stacktree("why-slow", "--pid", job.pid, "--duration", time, "-f", "json").json() for time in (6, 20, 60))
    report = next(report for report in reports if report["verdict"]["suspects"])
    assert report["verdict"]["suspects"] == "1"
    assert report["verdict"]["lines"][0]["source"] == "time.sleep(0.015)"
    assert report["ranks"][0]["host_memory_total_mib"] > report["ranks"][0]["host_memory_used_mib"] > 0


@pytest.mark.live
def test_a_real_balanced_job_names_nobody(start_job, stacktree):
    job = start_job(require("mpiexec"), "-n", "2", PYTHON, JOBS / "uneven.py", "none")
    job.wait_for_output("ready", 2)
    result = stacktree("why-slow", "--pid", job.pid, "--duration=3")
    assert result.returncode == 0
    assert "2 ranks" in result.stdout
    assert "(slow)" not in result.stdout
