"""The second look on other nodes, as an unprivileged user."""

import os
import shutil
import signal
import sys
from pathlib import Path

import pytest

from stacktree.fanout.transports.slurm_jobs import STEP_NAME
from stacktree.model import snapshot_file
from tests.agent.deep.jobs import STAND_INS, with_kernels
from tests.support import BIN, STACKTREE, require, state_of, wait_for

pytestmark = [pytest.mark.live, pytest.mark.lab]

RANK = f"{sys.executable} {STAND_INS / 'rank.py'}"


@pytest.mark.parametrize("way", ["srun", "ssh", "mpi"])
def test_only_the_nodes_of_chosen_ranks_are_visited_again(lab, way):
    require("gdb")
    job = lab.submit(f"srun sh -c 'exec {RANK} $([ $SLURM_PROCID = 5 ] && echo read || echo item)'", "-N3", "-n6")
    lab.wait_for_log(job, "parked", 6)
    attach = [STACKTREE, "attach", "--job", job, "--via", way]
    if way == "mpi":
        attach = [BIN / "mpiexec", "-hosts", "node1,node2,node3", "-ppn", 1, STACKTREE, "attach", "--mpi"]
    flags = ("--gdb", "--ras", "--samples", 2, "--interval", 0.1, "--format", "json", "-o", f"deep-{job}")
    report = lab.run(*attach, *flags).json()
    assert report["verdict"]["suspects"] == "5"
    assert report["classes"][0]["frames"][-1]["file"] == "libc.so.6"
    (problem,) = report["problems"]
    assert "no rank listens" in problem["reason"]
    snapshot = snapshot_file.load(lab.home / f"deep-{job}" / "snapshot.json.gz")
    assert [len(node.deep) for node in snapshot.nodes] == [1, 0, 1]


def test_an_interrupt_does_not_cancel_the_step_that_holds_cuda_gdb(lab, start_job):
    job = lab.submit(f"srun {RANK} item", "-N1")
    lab.wait_for_log(job, "parked")
    folder = lab.home / f"tools-{job}"
    folder.mkdir()
    shutil.chown(folder, lab.home.stat().st_uid)
    (folder / "hold").touch()
    path = with_kernels(folder, {})["PATH"]
    command = start_job(*lab.command("env", f"PATH={path}", STACKTREE, "attach", "--job", job, "--cuda-gdb"))
    wait_for((folder / "attached").exists, command.output)
    (front_end,) = (pid for pid in command.pids() if Path(f"/proc/{pid}/comm").read_text() == "stacktree\n")
    os.kill(front_end, signal.SIGINT)
    command.wait_for_output("Waiting for cuda-gdb")
    assert STEP_NAME in lab.steps(job)
    (folder / "hold").unlink()
    wait_for(lambda: state_of(front_end) in (None, "Z"), command.output)
    report = lab.stacktree("attach", "--job", job, "--samples", 1, "--format", "json").json()
    assert report["classes"][0]["state"] == "device"
