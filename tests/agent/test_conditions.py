"""Ranks that are stopped, stuck, dead or closed to us are reported as that."""

import os
import signal
import sys

import pytest

import stacktree
from tests.agent.ranks import QUICK, found, functions, look, parked, python, view_of
from tests.support import STACKTREE, run, state_of, wait_for

pytestmark = pytest.mark.live

WITHOUT_PTRACE = ["setpriv", "--bounding-set=-sys_ptrace"] if os.geteuid() == 0 else []
TRACER = """
import ctypes, sys, time
SEIZE, INTERRUPT = 0x4206, 0x4207
for request in (SEIZE, INTERRUPT):
    assert ctypes.CDLL(None).ptrace(request, int(sys.argv[1]), None, None) == 0
time.sleep(3600)
"""


def reach(pid, state):
    wait_for(lambda: state_of(pid) == state, f"pid {pid} in state {state}")


def test_each_condition_is_named_and_left_as_it_was(start_job):
    job = start_job(*python("launcher.py", "", "", "uninterruptible", "", ""))
    truth = parked(job, 5)
    pids = [truth[rank][1] for rank in range(5)]
    os.kill(pids[1], signal.SIGSTOP)
    start_job(sys.executable, "-c", TRACER, pids[3])
    os.kill(pids[4], signal.SIGTERM)
    for pid, state in zip(pids, "STDtZ", strict=True):
        reach(pid, state)

    snapshot = look(job.pid, samples=2, interval=0.05)

    assert found(snapshot) == truth
    views = [view_of(snapshot, rank) for rank in range(5)]
    assert [view.condition for view in views] == ["alive", "stopped", "uninterruptible", "traced", "zombie"]
    assert [functions(view)[-1] for view in views[:4]] == ["park", "park", "uninterruptible", "park"]
    assert views[4].problem == "killed by SIGTERM"
    assert "".join(map(state_of, pids)) == "STDtZ"
    assert not snapshot.sources
    assert any("uninterruptible sleep" in note for note in snapshot.notes)


def test_a_rank_that_its_launcher_has_reaped_is_dead(start_job):
    script = 'for rank in 0 1 2; do RANK=$rank LOCAL_RANK=$rank "$@" & done; wait'
    job = start_job(
        "bash", "-c", script, "sh", *python("rank.py", "RANK"), env={"WORLD_SIZE": 3, "LOCAL_WORLD_SIZE": 3}
    )
    pid = parked(job, 3)[2][1]
    os.kill(pid, signal.SIGKILL)
    reach(pid, None)
    verdict = stacktree.analyze(look(job.pid, samples=2, interval=0.05)).verdict
    assert (verdict.kind, str(verdict.suspects)) == ("dead-rank", "2")


def test_an_unreadable_rank_gets_a_cause_and_a_remedy(start_job, tmp_path):
    job = start_job(*WITHOUT_PTRACE, *python("launcher.py", "", "undumpable", ""))
    parked(job, 3)
    report = run(*WITHOUT_PTRACE, STACKTREE, "attach", "--pid", job.pid, *QUICK, "-f", "json", cwd=tmp_path).json()
    assert report["ranks_seen"] in ("0-2", "0,2")  # only root can still read its environment
    assert sum(problem["reason"].startswith("ptrace refused: ") for problem in report["problems"]) == 1
    assert report["verdict"]["kind"] != "dead-rank"


def test_a_moving_rank_gives_whole_stacks(start_job):
    job = start_job(*python("launcher.py", "busy"))
    parked(job, 1)
    ((_, process),) = look(job.pid, samples=5, interval=0.01).processes()
    stacks = [[frame.function for frame in sample.view.threads[1].frames] for sample in process.samples]
    assert [(stack[0].rpartition(".")[2], stack[-1]) for stack in stacks] == [("_bootstrap", "spin")] * 5


def test_a_process_that_is_not_python_is_an_error(start_job, stacktree):
    result = stacktree("attach", "--pid", start_job("sleep", 3600).pid)
    assert (result.returncode, result.stdout) == (1, "")
    assert "Found no Python process" in result.stderr


def test_a_pid_that_does_not_exist_is_an_error():
    with pytest.raises(stacktree.StacktreeError, match="no process 999999999"):
        look(999_999_999)
