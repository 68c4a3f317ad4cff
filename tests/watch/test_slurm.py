"""`watch`, `run` and the sbatch template on the Slurm lab."""

import json
import os
import uuid

import pytest

from stacktree.fanout.transports.slurm_jobs import STEP_NAME
from tests.support import BIN, ROOT, STACKTREE, wait_for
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


def test_the_sbatch_template_reports_a_stall_and_the_time_limit(lab, folder):
    script = (ROOT / "launchers/watched.sbatch").read_text().replace("\n\n", f"\nset -- {' '.join(RANKS)}\n", 1)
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
