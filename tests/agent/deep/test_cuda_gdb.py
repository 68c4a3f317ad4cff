"""--cuda-gdb: the real debugger on processes without a GPU, and the same with a GPU's replies added."""

import os
import shlex
import signal
from pathlib import Path

import pytest

from stacktree.agent import proc
from stacktree.agent.deep import cuda_gdb
from stacktree.agent.discover import programs
from stacktree.model import snapshot_file
from tests.agent.deep.jobs import first_on_path, install_cuda_gdb, real_cuda_gdb, with_kernels
from tests.support import STACKTREE, state_of, wait_for

pytestmark = pytest.mark.live

ALL_REDUCE = "ncclDevKernel_AllReduce_Sum_f32_RING_LL"


def is_untouched(pid):
    status = Path(f"/proc/{pid}/status").read_text()
    return "State:\tS" in status and "TracerPid:\t0\n" in status and status.count("Pnd:\t0000000000000000") == 2


def kernels_saved(tmp_path):
    return [look.kernels for look in snapshot_file.load(tmp_path / "out" / "snapshot.json.gz").nodes[0].deep]


def test_an_attach_that_reaches_no_gpu_is_not_taken_for_no_kernels(start_ranks, attach, tmp_path):
    pids = start_ranks("item", "item")
    report = attach(pids, "--cuda-gdb", "--all-ranks", env=first_on_path(real_cuda_gdb().parent)).json()
    (problem,) = report["problems"]
    assert (problem["ranks"], problem["reason"]) == (
        "0-1",
        "No kernels from cuda-gdb: it attached to the process, but reached no GPU.",
    )
    assert kernels_saved(tmp_path) == [None, None]
    wait_for(lambda: all(map(is_untouched, pids)), "the ranks to sleep again")


@pytest.mark.parametrize(
    ("script", "reason"),
    [
        # The real one, told to attach to a process that cannot exist.
        ('sed -u "s/attach .*/attach 2147483647/" | {real} "$@"', "ptrace: No such process"),
        ("read line; echo '*stopped'; echo '2^done,InfoCudaDevicesTable={{body=[{{}}]}}'", "it did not attach"),
        ("echo 'cuda-gdb: libncursesw.so.5 is missing'; exit 127", "code 127: cuda-gdb: libncursesw.so.5 is missing"),
    ],
    ids=["refused", "pretended", "cannot start"],
)
def test_a_failed_attach_is_a_problem(start_ranks, attach, tmp_path, script, reason):
    pids = start_ranks("item")
    report = attach(
        pids, "--cuda-gdb", env=install_cuda_gdb(tmp_path, script.format(real=shlex.quote(str(real_cuda_gdb()))))
    ).json()
    assert reason in report["problems"][0]["reason"]
    assert kernels_saved(tmp_path) == [None]


def test_an_attach_that_fails_after_the_first_stop_is_a_problem(start_ranks, attach, tmp_path):
    """The devices are listed all the same, and no kernels."""
    (pid,) = start_ranks("item")
    (tmp_path / "late-error").write_text("Unexpected CUDA attach state")
    report = attach([pid], "--cuda-gdb", env=with_kernels(tmp_path, {pid: []})).json()
    assert "Unexpected CUDA attach state" in report["problems"][0]["reason"]
    assert kernels_saved(tmp_path) == [None]


def test_the_rank_without_an_nccl_kernel_is_named(start_ranks, attach, tmp_path):
    pids = start_ranks("item", "item", "item")
    env = with_kernels(tmp_path, {pids[0]: ["gemm<float, 2>", ALL_REDUCE], pids[1]: [], pids[2]: [ALL_REDUCE]})
    report = attach(pids, "--cuda-gdb", "--all-ranks", env=env).json()
    assert kernels_saved(tmp_path) == [(ALL_REDUCE, "gemm"), (), (ALL_REDUCE,)]
    assert (report["verdict"]["suspects"], report["verdict"]["confidence"]) == ("1", "medium")
    assert "Rank 1 runs no NCCL kernel, while one is running on ranks 0,2." in report["verdict"]["evidence"]
    assert report["classes"][1]["frames"][-2:] == [
        {"function": ALL_REDUCE, "file": "", "line": 0},
        {"function": "Primitives::waitPeer", "file": "prims_simple.h", "line": 112},
    ]
    assert "waitPeer" in (tmp_path / "out" / "tree.dot").read_text()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_signals_while_it_is_attached_do_not_reach_the_rank(start_ranks, start_job, tmp_path, number):
    """All our processes get the signal, as when a step is cancelled. SIGKILL is for the command alone."""
    (pid,) = start_ranks("item")
    (tmp_path / "hold").touch()
    env = with_kernels(tmp_path, {pid: [ALL_REDUCE]})
    command = start_job(STACKTREE, "attach", "--pid", pid, "--samples", 1, "--cuda-gdb", "-o", "out", env=env)
    wait_for((tmp_path / "attached").exists, "the attach")
    assert state_of(pid) == "t"
    assert (tmp_path / "out" / "snapshot.json.gz").exists()
    targets = [command.pid] if number == signal.SIGKILL else command.pids()
    for target in targets:
        os.kill(target, number)
    (tmp_path / "hold").unlink()
    wait_for(lambda: not command.pids(), command.output)
    wait_for(lambda: is_untouched(pid), "the rank to sleep again")
    assert command.wait() != 0


def test_a_debugger_that_hangs_costs_a_deadline(start_ranks, tmp_path, monkeypatch):
    (pid,) = start_ranks("item")
    install_cuda_gdb(tmp_path, f"kill -STOP {pid}; exec sleep 600")
    monkeypatch.setattr(cuda_gdb, "DETACH_SECONDS", 0.2)
    found = cuda_gdb.look(str(tmp_path / "cuda-gdb"), [programs.inspect(proc.stat(pid))], seconds=0.5)
    assert "no answer in time" in found[pid]["problem"]
    wait_for(lambda: is_untouched(pid), "the rank to sleep again")


def test_a_debugger_that_dies_leaves_the_rank_running(start_ranks, attach, tmp_path):
    """What it leaves behind is its SIGSTOP."""
    (pid,) = start_ranks("item")
    report = attach(
        [pid], "--cuda-gdb", env=install_cuda_gdb(tmp_path, f"read line; kill -STOP {pid}; kill -KILL $$")
    ).json()
    assert "it ended with code -9" in report["problems"][0]["reason"]
    wait_for(lambda: is_untouched(pid), "the rank to sleep again")
