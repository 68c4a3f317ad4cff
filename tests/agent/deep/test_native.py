"""--native and --gdb, with the real py-spy and gdb on real processes."""

import os
import signal
import sys

import pytest

from stacktree.agent import proc
from stacktree.agent.deep import gdb
from stacktree.agent.discover import programs
from stacktree.model import snapshot_file
from tests.agent.deep.jobs import STAND_INS
from tests.support import require, run, state_of, wait_for
from tests.support.waiting import PATIENCE

pytestmark = pytest.mark.live


def functions(rank_class):
    return [frame["function"] for frame in rank_class["frames"]]


def reasons(report):
    return " ".join(problem["reason"] for problem in report["problems"])


def looks(tmp_path):
    return snapshot_file.load(tmp_path / "out" / "snapshot.json.gz").nodes[0].deep


def test_the_suspect_and_one_rank_of_the_other_class_are_paused(start_ranks, attach, tmp_path):
    pids = start_ranks("item", "item", "read", "item")
    result = attach(pids, "--native")
    assert "Pausing 2 ranks" in result.stderr
    assert [look.pid for look in looks(tmp_path)] == [pids[0], pids[2]]
    suspect, others = result.json()["classes"]
    assert (suspect["ranks"], others["ranks"]) == ("2", "0-1,3")
    assert [frame["file"].rpartition("/")[2] for frame in suspect["frames"][:3]] == ["rank.py", "rank.py", "libc.so.6"]
    assert not any(name.startswith(("0x", "_PyEval")) for name in functions(suspect) + functions(others))


def test_native_frames_tell_apart_ranks_on_one_line(start_ranks, attach, library):
    waits, decodes = (["call", name, library] for name in ("cudaStreamSynchronize", "decode_image"))
    pids = start_ranks(waits, decodes, waits)
    one = attach(pids, "--native").json()
    assert [(rank_class["ranks"], rank_class["state"]) for rank_class in one["classes"]] == [("0-2", "device")]
    assert one["verdict"]["suspects"] == ""
    every = attach(pids, "--native", "--all-ranks").json()
    assert every["verdict"]["suspects"] == "1"
    assert "decode_image" in functions(every["classes"][0])


def test_gdb_shows_the_threads_that_py_spy_cannot_see(start_ranks, attach, library):
    require("gdb")
    pids = start_ranks(["call", "with_a_thread", library])
    wait_for(lambda: len(os.listdir(f"/proc/{pids[0]}/task")) == 2, "the thread")
    text = attach(pids, "--gdb", "--all-threads", "--full-stacks", "--format", "text").stdout
    assert "thread progress" in text
    assert "progress_loop" in text


def test_a_stopped_rank_is_read_by_gdb_and_stays_stopped(start_ranks, attach, library):
    require("gdb")
    pids = start_ranks(["call", "decode_image", library])
    os.kill(pids[0], signal.SIGSTOP)
    wait_for(lambda: state_of(pids[0]) == "T", "the stop")
    without = attach(pids, "--native").json()
    assert functions(without["classes"][0]) == ["<module>", "call"]
    assert "No native frames: the rank is stopped" in reasons(without)
    assert functions(attach(pids, "--gdb").json()["classes"][0])[:3] == ["<module>", "call", "decode_image"]
    assert state_of(pids[0]) == "T"


def test_a_rank_in_uninterruptible_sleep_is_left_alone(start_ranks, attach, library):
    require("gdb")
    pids = start_ranks(["call", "in_d_state", library])
    wait_for(lambda: state_of(pids[0]) == "D", "the vfork")
    report = attach(pids, "--gdb").json()
    assert functions(report["classes"][0]) == ["<module>", "call"]
    assert "uninterruptible sleep" in reasons(report)


def test_gdb_unwinds_a_rank_in_another_pid_namespace(start_job, attach, library):
    require("gdb"), require("root")
    inside = (require("unshare"), "--pid", "--fork", "--mount-proc", sys.executable, STAND_INS / "rank.py")
    job = start_job(*inside, "call", "decode_image", library, env={"RANK": 0, "WORLD_SIZE": 1})
    job.wait_for_output("parked")
    assert "add --gdb" in reasons(attach([job.pid], "--native").json())
    assert "decode_image" in functions(attach([job.pid], "--gdb").json()["classes"][0])


def test_a_missing_gdb_is_a_problem_and_the_rest_is_reported(start_ranks, attach, tmp_path):
    report = attach(start_ranks("item", "read"), "--gdb", env={"PATH": tmp_path}).json()
    assert reasons(report) == "There is no gdb on the node's PATH."
    assert functions(report["classes"][0])[-1].endswith("read")


def test_an_mpi_program_in_c_gets_a_verdict(start_job, attach, tmp_path):
    require("gdb"), require("gcc")
    built = run(require("mpicc"), "-g", "-o", tmp_path / "solver", STAND_INS / "solver.c")
    assert built.returncode == 0, built.stderr
    job = start_job("nice", require("mpiexec"), "-n", 3, tmp_path / "solver")
    job.wait_for_output("parked", 3)
    assert attach([job.pid]).json()["verdict"]["next_steps"][0].endswith("--gdb")
    report = attach([job.pid], "--gdb").json()
    assert (report["verdict"]["kind"], report["verdict"]["suspects"]) == ("straggler", "1")
    suspect, others = report["classes"]
    assert [(frame["function"], frame["line"]) for frame in suspect["frames"][:2]] == [("main", 18), ("read_mesh", 9)]
    assert (others["ranks"], others["state"]) == ("0,2", "collective")


def test_gdb_works_from_a_python_without_memfd_create(start_ranks, monkeypatch, library):
    (pid,) = start_ranks(["call", "decode_image", library])
    monkeypatch.delattr(os, "memfd_create", raising=False)
    (stacks,) = gdb.unwind(require("gdb"), programs.inspect(proc.stat(pid)), [gdb.copy(pid)], PATIENCE)
    assert "decode_image" in [frame.function for frame in stacks[pid]]


def test_all_ranks_needs_a_mode(stacktree):
    result = stacktree("attach", "--pid", 1, "--all-ranks")
    assert result.returncode == 2
    assert "--native" in result.stderr
