"""`report --job` and `compare --job`, on a Slurm cluster."""

import os
import shutil
import sys
import time

import pytest

from stacktree.fanout.transports.slurm_history import JobRecord
from stacktree.flow.job_files import JobFiles
from tests.readers.samples import RECORDED, job, prefixed
from tests.support import ROOT, STACKTREE, wait_for
from tests.support.lab import started_lab

LOG = job(lambda rank, dump: prefixed(f"[rank{rank}]: ", dump))  # rank 1 is late
RANK = f"{sys.executable} {ROOT}/tests/fanout/jobs/light_rank.py"
HANG = f"srun sh -c 'exec {RANK} $([ $SLURM_PROCID = 1 ] && echo stuck)'"


def lab_test(test):
    return pytest.mark.live(pytest.mark.lab(test))


@pytest.fixture
def folder(lab, tmp_path):
    path = lab.home / tmp_path.name
    lab.output("mkdir", "-p", path / "logs", path / "cache" / "torch")
    return path


def finished(lab, folder, script, *flags):
    job = lab.output("sbatch", "--parsable", *flags, input=f"#!/bin/sh\n{script}\n", cwd=folder)
    wait_for(lambda: not lab.output("squeue", "--noheader", f"--jobs={job}"), f"the end of job {job}")
    return job


@lab_test
def test_logs_and_dumps_of_a_job_that_has_ended(lab, folder):
    dumps = folder / "cache" / "torch"
    shutil.copy(RECORDED / "flight" / "late" / "trace_rank_0", dumps / "comm_lib_trace_rank_9")
    os.utime(dumps / "comm_lib_trace_rank_9", (0, time.time() - 60))  # an earlier job's
    script = f"for n in 0 1 2 3; do cp {RECORDED}/flight/group/trace_rank_$n {dumps}/comm_lib_trace_rank_$n; done"
    job = finished(lab, folder, f"{script}; exit 1", "--job-name=my run", "--output=logs/%x.%N.out")
    assert f"run: stacktree report --job {job}" in lab.stacktree("attach", "--job", job).stderr
    result = lab.run("env", f"XDG_CACHE_HOME={folder}/cache", *report(job))
    assert "Found 4 Flight Recorder dumps" in result.stderr
    assert "logs/my run.node1.out" in result.stderr
    assert "It ended as FAILED." in result.stderr
    found = result.json()
    assert (found["job"]["id"], found["verdict"]["kind"], found["verdict"]["suspects"]) == (job, "mismatch", "2")


def report(job):
    return STACKTREE, "report", "--job", job, "-f", "json"


@lab_test
def test_one_task_of_an_array(lab, folder):
    (folder / "hang").write_text(LOG)
    job = finished(lab, folder, "[ $SLURM_ARRAY_TASK_ID = 2 ] || cat hang", "--array=1-2")
    assert f"such as {job}_1, {job}_2." in lab.run(*report(job)).stderr
    assert lab.run(*report(f"{job}_1"), cwd=folder).json()["verdict"]["suspects"] == "1"
    healthy = lab.run(*report(f"{job}_2"), cwd=folder)
    assert healthy.returncode == 1
    assert f"No stacks or other evidence in slurm-{job}_2.out." in healthy.stderr


@lab_test
def test_the_two_hangs_of_a_requeued_job(lab, folder):
    job = lab.submit(HANG, "-N2", "-wnode[1-2]", f"--chdir={folder}")
    lab.wait_for_log(job, "ready", 2)
    quick = "--job", job, "--samples", 2, "--interval", 0.1
    assert lab.stacktree("attach", *quick, "-o", "first", cwd=folder).returncode == 0
    lab.output("scontrol", "update", f"JobId={job}", "Requeue=1", user="root")
    lab.output("scontrol", "requeue", job)
    wait_for(lambda: lab.output("squeue", "-h", f"-j{job}", "-o%T") == "PENDING", "the requeue")
    lab.output("scontrol", "update", f"JobId={job}", "ReqNodeList=node[3-4]", "StartTime=now", user="root")
    lab.wait_for_log(job, "ready", 4)
    assert lab.run(*report(job)).json()["verdict"]["hosts"] == "node2"
    assert lab.stacktree("attach", *quick, "-o", "second", cwd=folder).returncode == 0
    lab.cancel(job)

    for arguments in (("--job", job), ("first", "second")):
        verdict = lab.stacktree("report", *arguments, "-f", "json", cwd=folder).json()["verdict"]
        assert (verdict["suspects"], verdict["hosts"]) == ("1", "node4")
    compared = lab.stacktree("compare", "first", "--job", job, "-f", "json", cwd=folder).json()
    assert (compared["cause"], [hang["hosts"] for hang in compared["hangs"]]) == ("code-or-data", ["node2", "node4"])


@lab_test
def test_a_job_that_only_the_accounts_remember():
    with started_lab(1, accounting=True) as lab:
        (lab.home / "hang").write_text(LOG)
        job = lab.output("sbatch", "--parsable", "-o", "latest.out", input="#!/bin/sh\ncat hang; sleep 600\n")
        wait_for(lambda: "RUNNING" in lab.output("sacct", "-X", "-j", job), "the job's account")
        wait_for(lambda: lab.run("cmp", "hang", "latest.out").returncode == 0, "the job's log")
        lab.cancel(job)
        wait_for(lambda: "CANCELLED" in lab.output("sacct", "-X", "-j", job), "the job's account")
        lab.output("scontrol", "shutdown", "slurmctld", user="root")
        wait_for(lambda: not lab.run("pgrep", "-x", "slurmctld").stdout, "the controller's end")
        lab.output("slurmctld", "-c", user="root")
        wait_for(lambda: "Invalid job id" in lab.run("scontrol", "show", "job", job).stderr, "an empty controller")
        result = lab.run(*report(job), cwd="/")
    assert "It ended as CANCELLED." in result.stderr
    assert result.json()["verdict"]["suspects"] == "1"


def test_without_slurm_files_are_found_by_name(stacktree, tmp_path):
    (tmp_path / "slurm-42.out").write_text(LOG)
    result = stacktree("report", "--job", 42, "-f", "json", env={"PATH": tmp_path})
    assert (result.json()["job"]["id"], result.json()["verdict"]["suspects"]) == ("42", "1")
    assert "Found no log" in stacktree("report", "--job", 4, env={"PATH": tmp_path}).stderr


def test_files_of_other_jobs_are_not_taken(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    written = {
        "runs/42/rank0.log": 15_000,
        "42_0_log.err": 15_000,
        "comm_traces/rank_3": 19_000,
        "train.out": 30_000,  # written over
        "trace_rank_1": 11_000,
        "trace_rank_2": 30_000,
        "slurm-420.out": 15_000,
        "slurm-7_42.out": 15_000,
        "rank_42.log": 15_000,
        "model-42.pt": 15_000,
        "seed-42.log": 5_000,
    }
    for name, seconds in written.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
        os.utime(tmp_path / name, (seconds, seconds))
    files = JobFiles(JobRecord("42", "42", start=10_000, end=20_000, folder=tmp_path, outputs=("train.out",)))
    found = [sorted(path.name for path in paths) for paths in (files.logs, files.dumps, files.doubtful)]
    assert found == [["42_0_log.err", "rank0.log"], ["rank_3"], ["trace_rank_1", "train.out"]]
