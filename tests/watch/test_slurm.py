"""`watch`, `run` and the sbatch template on the Slurm lab."""

import json
import os
import uuid

import pytest

from stacktree.fanout.transports.slurm_jobs import STEP_NAME
from tests.support import BIN, STACKTREE, run, wait_for
from tests.watch import JOBS, PYTHON

pytestmark = [pytest.mark.live, pytest.mark.lab]

RANKS = ["--mpi=pmi2", PYTHON, str(JOBS / "mpi_steps.py")]


@pytest.fixture
def folder(lab):
    path = lab.home / uuid.uuid4().hex
    lab.output("mkdir", path)
    return path


def verdict_in(folder):
    wait_for((folder / "report.json").exists)
    verdict = json.loads((folder / "report.json").read_text())["verdict"]
    return verdict["status"], verdict["suspects"]


def test_watch_waits_for_a_queued_job_and_ends_with_it_in_one_step(lab, folder, start_job):
    job = lab.submit(f"srun {' '.join(RANKS)}\nsrun -N1 -n1 printenv SLURM_STEP_ID", "-N2", "--hold", "-D", folder)
    watch = start_job(*lab.command(STACKTREE, "watch", "--job", job, "--stall=2", cwd=folder))
    watch.wait_for_output("Watching")
    lab.output("scontrol", "release", job)
    wait_for(lambda: STEP_NAME in lab.steps(job), watch.output)
    lab.wait_for_log(job, "step ", lab.log(job).count("step ") + 2)
    (folder / "stop").touch()
    assert watch.wait() == 0
    assert os.listdir(folder) == ["stop"]
    assert lab.log(job).split()[-1] == "2"  # after the job's first step and ours


def launcher(name, *command):
    """The script as an installed stacktree prints it, with the command as its arguments."""
    return run(STACKTREE, "launcher", name).stdout.replace("\n\n", f"\nset -- {' '.join(command)}\n", 1)


def test_the_sbatch_template_reports_a_stall_and_the_time_limit(lab, folder):
    script = launcher("watched.sbatch", *RANKS)
    settings = f"--export=PATH={BIN}:/usr/bin:/bin,SLURM_CONF,STALL=3,ON_HANG=echo told $STACKTREE_JOB"
    job = lab.submit(script, "-N2", "-D", folder, settings)
    reports = folder / f"stacktree-{job}"
    lab.wait_for_log(job, "step 0")
    lab.output("scancel", "--batch", "--signal=USR1", job)  # what --signal sends, a minute or more from now
    assert verdict_in(reports / "time-limit") == ("progressing", "")
    assert not (reports / "stall").exists()

    (folder / "hang").touch()
    lab.wait_for_log(job, f"told {job}")
    assert verdict_in(reports / "stall") == ("hung", "1")

    steps = dict(line.split() for line in lab.output("squeue", "-h", "-s", "-j", job, "-o%j %i").splitlines())
    lab.output("scancel", steps[os.path.basename(PYTHON)])
    wait_for(lambda: "FAILED" in lab.output("squeue", "-h", "-tall", "-j", job, "-o%T"))


def test_a_job_that_cancels_itself_after_a_report_has_no_error_in_its_log(lab, folder):
    (folder / "hang").touch()
    settings = f"--export=PATH={BIN}:/usr/bin:/bin,SLURM_CONF,STALL=2,ON_HANG=scancel $STACKTREE_JOB"
    job = lab.submit(launcher("watched.sbatch", *RANKS), "-N2", "-D", folder, settings)
    assert verdict_in(folder / f"stacktree-{job}/stall") == ("hung", "1")
    wait_for(lambda: not lab.output("squeue", "--noheader"))
    assert "CANCELLED" in lab.log(job)
    assert "No snapshot" not in lab.log(job)


def test_the_requeue_launcher_excludes_a_host_after_two_hangs_and_gives_up_after_three(lab, folder):
    (folder / "hang").touch()
    settings = f"--export=PATH={BIN}:/usr/bin:/bin,SLURM_CONF,STALL=2,TRIES=3"
    job = lab.submit(launcher("requeue.sbatch", *RANKS), "-N2", "--requeue", "-D", folder, settings)

    def slurm_says(field):
        return lab.output("squeue", "-h", "-tall", "-j", job, f"-o%{field}")

    for attempt in (1, 2):
        verdict_in(folder / f"stacktree-{job}/try-{attempt}")
        wait_for(lambda: slurm_says("T") == "PENDING" and "Held" not in slurm_says("r"), lambda: lab.log(job))
        # Slurm would wait for two minutes. A node refuses a start within the second of the requeue.
        lab.output("scontrol", "update", f"JobId={job}", "StartTime=now+2")
    wait_for(lambda: slurm_says("T") == "FAILED", lambda: lab.log(job))
    hosts = [line.split("|")[1] for line in (folder / f"stacktree-{job}/hangs").read_text().split()]
    assert len(hosts) == 3, lab.log(job)
    first, second, third = hosts
    assert first == second != third
    assert slurm_says("x") == first
    assert [line for line in lab.log(job).splitlines() if "Requeueing" in line or "Giving up" in line] == [
        "stacktree: Requeueing after hang 1.",
        f"stacktree: Requeueing after hang 2. Excluding {first}.",
        f"stacktree: Giving up after 3 hangs. The reports are in stacktree-{job}.",
    ]


def test_watch_over_ssh_ends_with_the_job(lab, folder, start_job):
    (folder / "hang").touch()
    job = lab.submit(f"srun {' '.join(RANKS)}", "-wnode[1-2]", "-D", folder)
    lab.wait_for_log(job, "alive", 4)
    options = ["--stall=2", "--interval=0.3", "-o", "out"]
    watch = start_job(*lab.command(STACKTREE, "watch", "--hosts=node[1-2]", *options, cwd=folder))
    assert verdict_in(folder / "out") == ("hung", "1")
    lab.cancel(job)
    assert watch.wait() == 0


def test_run_follows_srun_to_the_other_nodes(lab, folder):
    (folder / "hang").touch()
    result = lab.stacktree("run", "--stall=3", "-o", "out", "srun", "-N2", *RANKS, cwd=folder)
    assert result.returncode == 124, result.stderr
    assert verdict_in(folder / "out") == ("hung", "1")
    assert "2 of 2 ranks on 2 nodes" in result.stderr
    wait_for(lambda: not lab.output("squeue", "--noheader"))
