"""Verdicts from the lines of logs. NCCL's and CUDA's are written here after their sources and public reports."""

import pytest

import stacktree
from tests.readers.samples import LOADING, RECORDED, gist, job, prefixed, py_spy, told, traceback, verdict

CUDA = (
    "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB. GPU 5 has a total capacity of 79.15 GiB "
    "of which 1.20 GiB is free. Of the allocated memory 70.11 GiB is allocated by PyTorch, and 5 GiB is reserved."
)
OLD_CUDA = (
    "RuntimeError: CUDA out of memory. Tried to allocate 2.00 GiB (GPU 5; 79.15 GiB total capacity; "
    "70.11 GiB already allocated; 1.20 GiB free; 75 GiB reserved in total by PyTorch)"
)
KERNEL = "[8123.4] Memory cgroup out of memory: Killed process {} ({}) total-vm:9000kB, anon-rss:33554432kB, UID:7\n"
DEFAULT = "ID 0 PG GUID 0(default_pg)"


def raised(rank, error, time=""):
    return prefixed(f"{time}[rank{rank}]: ", traceback(error))


def timeout(rank, number=7, operation="ALLREDUCE", elements=8, group=DEFAULT):
    start = f"[rank{rank}]:[E1129 11:56:57.2 ProcessGroupNCCL.cpp:616]"
    return (
        f"{start} [Rank {rank}] Watchdog caught collective operation timeout: WorkNCCL(SeqNum={number}, "
        f"OpType={operation}, NumelIn={elements}, NumelOut=8, Timeout(ms)=600000) ran for 600010 milliseconds.\n"
        f"{start} [PG {group} Rank {rank}]  failure detected by watchdog at work sequence id: {number} PG status: "
        f"last enqueued work: {number}, last completed work: {number - 1}\n"
    )


def signalled(rank, entered, group=DEFAULT):
    return (
        f"[rank{rank}]:[E1129 11:56:58.0 ProcessGroupNCCL.cpp:1] [PG {group} Rank {rank}] Received a dump signal due "
        "to a collective timeout from rank 0. "
        f"Last enqueued NCCL work: {entered}, last completed NCCL work: {entered}.\n"
    )


def barrier(rank, joined):
    return (
        f"INFO Waiting in store based barrier to initialize process group for rank: {rank}, "
        f"key: store_based_barrier_key:1 (world_size=4, worker_count={joined}, timeout=0:30:00)\n"
    )


@pytest.mark.parametrize(
    ("fault", "expected", "words"),
    [
        ("exception", ("dead-rank", "2", "medium"), "Rank 2 raised ValueError: the batch is empty"),
        ("memory", ("out-of-memory", "2", "high"), "it asked for 4,194,304.00 GiB"),
        ("killed", ("dead-rank", "2", "medium"), "SIGKILL"),
        ("timeout", ("straggler", "2", "low"), "Ranks 0-1,3 timed out after 5 s"),
    ],
)
def test_real_torchrun_logs(fault, expected, words):
    snapshot = stacktree.load(RECORDED / "logs" / f"torchrun-{fault}.log")
    assert gist(snapshot) == expected
    assert words in told(snapshot)


@pytest.mark.parametrize("error", [CUDA, OLD_CUDA])
def test_the_first_rank_out_of_memory_is_the_cause(error, read):
    snapshot = read(raised(5, error) + raised(2, error) + timeout(0) + timeout(1))
    assert (*gist(snapshot), verdict(snapshot).status) == ("out-of-memory", "5", "high", "hung")
    assert verdict(snapshot).summary == (
        "Rank 5 ran out of GPU memory first: it asked for 2.00 GiB on GPU 5 with 1.20 GiB free of 79.15 GiB "
        "and 70.11 GiB held by PyTorch."
    )


def test_across_files_only_clocks_give_the_order(read):
    timed = {"a": raised(0, CUDA, "2026-01-05 10:00:09 "), "b": raised(1, CUDA, "2026-01-05 10:00:02 ")}
    assert gist(read(timed))[1] == "1"
    assert gist(read({"a": raised(0, CUDA), "b": raised(1, CUDA)})) == ("out-of-memory", "0-1", "medium")


def test_an_error_that_was_caught_yields_to_clear_stacks(read):
    stacks = job(lambda rank, dump: prefixed(f"{rank}: ", dump * 2))
    snapshot = read(f"0: WARNING skipping a batch: {CUDA.partition(': ')[2]}\n{stacks}")
    assert gist(snapshot) == ("straggler", "1", "high")
    assert "Rank 0 ran out of GPU memory" in told(snapshot)


@pytest.mark.parametrize("error", [CUDA, "ConnectionError: the metrics server is down"])
def test_an_error_that_its_rank_outlived_is_not_the_cause(error, read):
    assert gist(read(raised(0, error) + timeout(0) + timeout(2) + signalled(1, 6))) == ("straggler", "1", "medium")
    assert gist(read(raised(0, error) + job(lambda rank, dump: prefixed(f"[rank{rank}]: ", dump))))[1] == "1"


def test_a_rank_that_skips_a_batch_is_a_hint(read):
    assert gist(read(raised(1, CUDA) + timeout(0) + timeout(1))) == ("out-of-memory", "1", "low")


@pytest.mark.parametrize(
    ("file", "function", "error", "confidence"),
    [
        ("distributed/distributed_c10d.py", "all_gather_object", CUDA, "high"),
        ("autograd/graph.py", "_engine_run_backward", "RuntimeError: no /data/nccl_run/x", "medium"),
    ],
)
def test_the_traceback_of_an_error_is_no_wait(file, function, error, confidence, read):
    leaf = f'  File "/env/site-packages/torch/{file}", line 8, in {function}\n    return run()\n'
    assert gist(read(prefixed("[rank1]: ", traceback(leaf + error)) + timeout(0)))[1:] == ("1", confidence)


def test_the_kernels_victim_is_found_by_its_pid(read):
    summary = "  rank      : 6 (local_rank: 2)\n  exitcode  : -9 (pid: 4321)\n"
    snapshot = read({"dmesg.txt": KERNEL.format(4321, "pt_main_thread"), "job.log": summary + timeout(0)})
    assert gist(snapshot) == ("out-of-memory", "6", "high")
    assert "at its cgroup's limit, holding 32.0 GiB" in told(snapshot)


def test_a_strangers_death_is_only_mentioned(read):
    snapshot = read({"dmesg.txt": KERNEL.format(55, "java"), "job.log": timeout(0)})
    assert gist(snapshot)[0] == "all-waiting"
    assert "pid 55 (java)" in told(snapshot)


def test_slurm_names_the_task(read):
    text = "slurmstepd: error: Detected 1 oom_kill event in StepId=9.0.\nsrun: error: gpu2: task 3: Out Of Memory\n"
    found = verdict(read(text))
    assert (found.kind, str(found.suspects), found.hosts) == ("out-of-memory", "3", "gpu2")


@pytest.mark.parametrize(
    ("rest", "suspects"), [(timeout(1), ""), ("  rank      : 11 (local_rank: 3)\n  exitcode  : -9 (pid: 7)\n", "11")]
)
def test_a_task_that_holds_a_launcher_is_no_rank(rest, suspects, read):
    found = verdict(read(f"srun: error: gpu2: task 1: Out Of Memory\n{rest}"))
    assert (found.kind, str(found.suspects), found.hosts) == ("out-of-memory", suspects, "gpu2")


def test_a_crash(read):
    crash = "Fatal Python error: Segmentation fault\n\n" + (RECORDED / "one" / "faulthandler.txt").read_text()
    assert gist(read(prefixed("3: ", crash) + timeout(0)))[1:] == ("3", "medium")


def test_a_rank_that_waits_has_caught_its_exception(read):
    snapshot = read(raised(0, "OSError: try again") + job(lambda rank, dump: prefixed(f"[rank{rank}]: ", dump)))
    assert gist(snapshot)[:2] == ("straggler", "1")
    assert "Rank 0 logged OSError" in told(snapshot)


def test_a_rank_that_never_started_the_collective(read):
    snapshot = read(timeout(0) + timeout(1) + signalled(2, 6) + timeout(3))
    assert gist(snapshot) == ("straggler", "2", "medium")
    [wait] = stacktree.analyze(snapshot).waits
    assert (str(wait.waiter), str(wait.awaited)) == ("0-1,3", "2")


def test_a_rank_that_only_heard_of_a_subgroups_timeout_is_a_hint(read):
    other = "ID 2 PG GUID 5(dp)"
    assert gist(read(timeout(0, group=other) + timeout(1, group=other) + signalled(2, 6)))[1:] == ("2", "low")


@pytest.mark.parametrize(
    ("odd", "words"), [({"operation": "BROADCAST"}, "BROADCAST of 8"), ({"elements": 4}, "4 elem")]
)
@pytest.mark.parametrize(("group", "confidence"), [(DEFAULT, "medium"), ("1", "low")])
def test_timeouts_in_different_calls(odd, words, group, confidence, read):
    snapshot = read(timeout(0, group=group) + timeout(1, group=group, **odd) + timeout(2, group=group))
    assert gist(snapshot) == ("mismatch", "1", confidence)
    assert words in told(snapshot)


def test_a_silent_rank_is_pointed_out_and_not_accused(read):
    snapshot = read(timeout(0) + timeout(2))
    assert gist(snapshot) == ("all-waiting", "", "low")
    assert "Rank 1 has no timeout in the input" in told(snapshot)


def test_a_timeout_makes_one_sample_a_hang(read):
    stacks = prefixed("[rank0]: ", py_spy()) + prefixed("[rank1]: ", py_spy(LOADING))
    found = verdict(read(stacks + timeout(0)))
    assert (found.status, str(found.suspects)) == ("hung", "1")


@pytest.mark.parametrize(("group", "seen"), [(DEFAULT, "3"), ("1", "")])
def test_a_rank_within_a_group_is_global_only_in_the_default_one(group, seen, read):
    assert str(stacktree.analyze(read(timeout(3, group=group).replace("[rank3]:", ""))).ranks_seen) == seen


def test_a_monitored_barrier(read):
    error = "RuntimeError: [Rank 0]: Ranks 1, 3 failed to pass monitoredBarrier in 2000 ms"
    assert gist(read(raised(0, error))) == ("straggler", "1,3", "medium")


def test_the_store_barrier_names_a_rank_only_if_its_count_agrees(read):
    assert gist(read(barrier(0, 3) + barrier(1, 3) + barrier(3, 3))) == ("rendezvous", "2", "medium")
    snapshot = read(barrier(0, 3) + barrier(1, 3))
    assert gist(snapshot) == ("rendezvous", "", "low")
    assert "3 of 4 ranks" in told(snapshot)


def test_a_barrier_that_was_passed(read):
    passed = "".join(f"Rank {rank}: Completed store-based barrier for key:k with 4 nodes.\n" for rank in (0, 1))
    assert gist(read(barrier(0, 3) + barrier(1, 3) + barrier(3, 3) + passed))[:2] == ("none", "")
