"""A real Ray cluster on the Slurm lab, with two Ray jobs on it."""

import json
import re
import uuid
from pathlib import Path

import pytest

from tests.agent.ranks import attach_in
from tests.support import STACKTREE, require, wait_for
from tests.support.ray import submit_on_ray

pytestmark = [pytest.mark.live, pytest.mark.lab, pytest.mark.xdist_group("ray")]

JOBS = Path(__file__).with_name("jobs")
BRIEF = ("--samples", 2, "--interval", 0.5)


@pytest.fixture(scope="module")
def job(cluster):
    require("ray")
    require("torch")
    with cluster.scope():
        job = submit_on_ray(cluster, [JOBS / "ray_skips.py"], [JOBS / "ray_task.py"])
        cluster.wait_for_log(job, "updating", 2)
        cluster.wait_for_log(job, "the task's driver")
        yield job


def driver(cluster, job, whose):
    return re.search(rf"{whose} driver is (\d+)", cluster.log(job))[1]


def labels(processes):
    return sorted(process.label for process in processes)


@pytest.mark.parametrize(
    "flags",
    [
        ("--job", "JOB"),
        ("--job", "JOB", "--match", "ray_skips"),
        ("--job", "JOB", "--match", "Policy"),
        ("--hosts", "node[1-2]"),
    ],
    ids=["job", "driver", "actor", "ssh"],
)
def test_the_idle_actor_is_named_and_no_daemon_is_sampled(cluster, job, flags):
    snapshot, report = attach_in(cluster, *(flag.replace("JOB", job) for flag in flags), *BRIEF)
    verdict = report["verdict"]
    assert [verdict[key] for key in ("status", "suspects", "hosts", "confidence")] == ["hung", "2", "node2", "high"]
    assert "Rank 2 was given no task." in verdict["evidence"]
    first, second = snapshot.nodes
    assert labels(first.processes) == ["ray::Policy.update"] * 2
    assert labels(second.processes) == ["ray::Policy"]
    assert labels(first.companions + second.companions) == ["python ray_skips.py"]
    assert not any(process.children for process in first.processes + first.companions)
    assert len(snapshot.notes) == ("--match" not in flags)  # on the other job


def test_a_driver_leads_to_its_own_workers_on_its_host(cluster, job):
    snapshot, report = attach_in(cluster, "--pid", driver(cluster, job, "policies'"), *BRIEF, host="node1")
    assert (report["ranks_seen"], report["verdict"]["suspects"]) == ("0-1", "2")
    assert labels(snapshot.nodes[0].companions) == ["python ray_skips.py"]
    assert not snapshot.notes


def test_a_job_without_ranks_is_shown_by_its_titles(cluster, job):
    snapshot, report = attach_in(cluster, "--pid", driver(cluster, job, "task's"), *BRIEF, host="node1")
    assert labels(snapshot.nodes[0].processes) == ["ray::download"]
    assert "(ray::download) on node1 is blocked on a pipe" in report["verdict"]["summary"]


def test_a_pattern_that_matches_nothing_finds_no_ray_job(cluster, job):
    result = cluster.stacktree("attach", "--job", job, "--match", "no-such-script", "--samples", 1)
    assert "Found no Python process that matches" in result.stderr


def test_watch_reports_it(cluster, job, start_job):
    folder = cluster.home / uuid.uuid4().hex
    watch = start_job(*cluster.command(STACKTREE, "watch", "--job", job, "--stall=2", "-o", folder))
    wait_for(lambda: list(folder.rglob("report.json")), watch.output)
    verdict = json.loads(next(folder.rglob("report.json")).read_text())["verdict"]
    assert (verdict["status"], verdict["suspects"]) == ("hung", "2")
