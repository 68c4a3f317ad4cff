"""By default `attach` looks until the job moves, cannot move, or has waited for the patience."""

import json
import os
import signal
from pathlib import Path

import pytest

import stacktree as api
from tests.agent.ranks import PARKED, RANK, attach_in, has_agent
from tests.support import BIN, STACKTREE, free_port, require, wait_for

pytestmark = pytest.mark.live

FOREVER = ("--patience", "1h")  # a test that ends with this has not waited for it


@pytest.fixture
def paused(start_job, tmp_path):
    require("torch")
    os.mkfifo(tmp_path / "go")
    launcher = [BIN / "torchrun", "--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={free_port()}"]
    job = start_job(*launcher, Path(__file__).with_name("pausing.py"), env={"GLOO_SOCKET_IFNAME": "lo"})
    job.wait_for_output("paused", 2)
    return job


def saved(folder):
    return json.loads((folder / "report.json").read_text())


def test_one_pause_from_its_start_to_its_end(paused, start_job, stacktree, tmp_path):
    def looking(folder):
        command = start_job(STACKTREE, "attach", "--pid", paused.pid, *FOREVER, "-o", folder)
        command.wait_for_output("So far: Rank 1")
        return command

    # Ctrl-C reports what there is, and the wait is too young to be a hang.
    interrupted = looking("interrupted")
    os.kill(interrupted.pid, signal.SIGINT)
    assert interrupted.wait() == 0
    verdict = saved(tmp_path / "interrupted")["verdict"]
    assert (verdict["status"], verdict["suspects"]) == ("unknown", "1")

    # A wait that is older than the patience needs only the first samples.
    wait_for(lambda: api.analyze(api.attach(pids=[paused.pid], samples=2)).verdict.waited_seconds > 6)
    result = stacktree("attach", "--pid", paused.pid, "--patience", 6, "--check", "-o", "old")
    assert (result.returncode, result.stderr) == (3, "")
    assert "at step 3 for" in result.stdout
    assert "port=" not in result.stdout
    assert len(api.load(tmp_path / "old").nodes[0].times) == 3
    report = saved(tmp_path / "old")
    assert report["progress"] == {"counter": "step", "values": [{"ranks": "0-1", "value": 3}], "per_second": 0}
    (call,) = report["collectives"]
    assert (call["operation"], call["number"], call["entered"], call["missing"]) == ("all_reduce", 4, "0", "1")
    assert call["site"]["line"] == 17

    slow = stacktree("why-slow", "--pid", paused.pid, "--duration", 1, "-f", "json").json()["verdict"]
    assert (slow["status"], slow["suspects"]) == ("stuck", "1")
    assert "did not move" in slow["summary"]

    # The look ends when the job moves.
    patient = looking("moved")
    (tmp_path / "go").write_text("x")
    assert patient.wait() == 0
    assert saved(tmp_path / "moved")["verdict"]["status"] == "progressing"


def test_a_stopped_rank_is_answered_at_once(paused, stacktree):
    (_, first), _ = api.attach(pids=[paused.pid], samples=1).processes()
    os.kill(first.pid, signal.SIGSTOP)
    verdict = stacktree("attach", "--pid", paused.pid, *FOREVER, "-f", "json").json()["verdict"]
    assert (verdict["status"], verdict["kind"]) == ("hung", "stopped-rank")


def test_a_fixed_window_does_not_go_with_patience(stacktree):
    result = stacktree("attach", "--pid", 1, "--samples", 2, "--patience", 5)
    assert result.returncode == 2
    assert "--samples and --interval fix how long to look" in result.stderr


@pytest.mark.lab
@pytest.mark.parametrize("way", ["srun", "ssh"])
def test_agents_leave_when_the_answer_is_settled_and_a_silent_node_is_given_up_meanwhile(lab, way):
    job = lab.submit(f"srun {RANK} SLURM_PROCID", "-N3", "--exclusive")
    lab.wait_for_log(job, PARKED, 3)
    with lab.frozen("node2"):
        _, report = attach_in(lab, "--job", job, "--via", way, "--patience", 8, "--timeout", 6)
    assert (report["verdict"]["kind"], report["verdict"]["hosts"]) == ("unreachable", "node2")
    wait_for(lambda: not has_agent(lab, "node1") and not has_agent(lab, "node3"))
    assert lab.output("squeue", "--noheader", f"--jobs={job}", "--format=%T").strip() == "RUNNING"
