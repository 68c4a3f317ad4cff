"""A rank's exception, its sleep, and its number in torch's tables."""

import sys
import time

import pytest

from stacktree import load
from tests.agent.memory.builds import JOBS, every_python, processes, variables
from tests.agent.ranks import JOBS as AGENT_JOBS
from tests.agent.ranks import found, look, parked
from tests.support import free_port, require, state_of, wait_for

pytestmark = pytest.mark.live

FAILING = JOBS / "failing.py"
RAISING_LINE = next(number for number, text in enumerate(FAILING.read_text().split("\n"), 1) if "# raises" in text)


@every_python
def test_the_exception_is_read_with_its_line(start_job, python):
    fatal = {"in_finally": False, "in_exit": False, "after_sys_exit": False, "at_exit": True, "swallowed": None}
    jobs = {situation: start_job(python, FAILING, situation, "shard 7") for situation in fatal}
    for job in jobs.values():
        job.wait_for_output("ready")
    snapshot = look(*(job.pid for job in jobs.values()))
    raised = {process.pid: process.exception for process in processes(snapshot)}
    assert raised.pop(jobs.pop("swallowed").pid) is None
    for situation, job in jobs.items():
        error = raised[job.pid]
        assert (error.type, error.message, error.fatal) == ("KeyError", "", fatal[situation])
        assert (error.frame.function, error.frame.file, error.frame.line) == ("fail", str(FAILING), RAISING_LINE)
    assert snapshot.sources[str(FAILING)][RAISING_LINE] == "raise KeyError(sys.argv[2])"


def test_its_message_leaves_only_with_locals_and_without_secrets(start_job, stacktree, tmp_path):
    messages = {"shard 7 is 空": "shard 7 is 空", "bad token hf_123": "", "https://me:hunter2@example.org/data": ""}
    jobs = {text: start_job(sys.executable, FAILING, "in_finally", text) for text in messages}
    for job in jobs.values():
        job.wait_for_output("ready")
    stacktree("attach", "--samples", 1, "--locals", "-o", "out", "--pid", *(job.pid for job in jobs.values()))
    sent = {process.pid: process.exception.message for process in processes(load(tmp_path / "out/snapshot.json.gz"))}
    assert sent == {jobs[text].pid: expected for text, expected in messages.items()}


def test_a_sleep_is_counted_from_before_we_came_and_through_our_pauses(start_job):
    began = time.monotonic()
    job = start_job(sys.executable, AGENT_JOBS / "rank.py", "RANK", "busy", env={"RANK": "0"})
    parked(job, 1)
    wait_for(lambda: state_of(job.pid) == "S", "the rank to sleep")
    asleep = time.monotonic()
    snapshot = look(job.pid, samples=3, interval=0.5)
    (node,) = snapshot.nodes
    for taken, sample in zip(node.times, node.processes[0].samples, strict=True):
        assert taken - asleep - 0.3 <= sample.slept_of(0) <= time.monotonic() - began


@every_python
def test_torchs_tables_number_ranks_that_nothing_else_does(start_job, python):
    job = start_job(python, JOBS / "worlds.py", 3, 1, env={"RANK": "0", "WORLD_SIZE": "1"})
    truth = parked(job, 3)
    snapshot = look(job.pid)
    assert found(snapshot) == truth
    assert snapshot.job.world_size == 3
    for process in processes(snapshot):
        assert len(process.children) == 1
        assert variables(process)["<module>", "torch.groups_made"] == 2


def test_several_worlds_do_not_hide_each_other(start_job):
    job = start_job(sys.executable, JOBS / "worlds.py", 2, 2)
    job.wait_for_output(" is pid ", 4)
    (starter,) = processes(look(job.pid))
    assert (starter.rank, len(starter.children)) == (None, 8)


def test_replicas_of_a_serving_engine_are_numbered_one_after_another(start_job):
    """This node has replicas 2 and 3. Each has a world of its own, whose ledger would clash with the others'."""
    require("setproctitle")
    job = start_job(sys.executable, JOBS / "worlds.py", 2, 2, "titled")
    job.wait_for_output(" is pid ", 4)
    snapshot = look(job.pid)
    labels = {process.rank: process.label for process in processes(snapshot)}
    assert labels == {rank: f"VLLM::Worker_DP{rank // 2}_TP{rank % 2}" for rank in range(4, 8)}
    assert not snapshot.ledger.recorded
    assert "ranks 4-7: its torch world is only a part of the job" in snapshot.notes[0]


def test_jax_numbers_its_processes(start_job):
    require("jax")
    program = (
        "import os, sys, time, jax; jax.distributed.initialize(sys.argv[1], 2, int(sys.argv[2]),"
        "coordinator_bind_address=sys.argv[1]);"
        "os.write(1, f'rank {sys.argv[2]} is pid {os.getpid()} on {os.uname().nodename}\\n'.encode());"
        "time.sleep(3600)"
    )
    command = sys.executable, "-c", program, f"127.0.0.1:{free_port()}"
    job = start_job("sh", "-c", '"$@" 1 & "$@" 0; wait', "sh", *command)
    truth = parked(job, 2)
    snapshot = look(job.pid)
    assert (found(snapshot), snapshot.job.world_size) == (truth, 2)
