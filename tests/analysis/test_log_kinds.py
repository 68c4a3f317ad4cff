"""Each kind of fault in a log, in other wordings and layouts than those of tests/corpus/dumps."""

import json

import pytest

import stacktree
from tests.analysis.test_log_events import timeout
from tests.corpus.cases import HERE
from tests.readers.samples import prefixed, traceback

WAITERS = timeout(0) + timeout(1) + timeout(3)
WATCHDOG_DIED = "[rank2]:[E1129 11:46:50.1 ProcessGroupNCCL.cpp:1595] [PG ID 0 PG GUID 0(default_pg) Rank 2] "
WATCHDOG_DIED += "Process group watchdog thread terminated with exception: "


def verdict_on(read, log):
    return stacktree.analyze(read(log)).verdict


def text_of(verdict):
    return " ".join([verdict.summary, *verdict.evidence, *verdict.next_steps])


@pytest.mark.parametrize(
    "fault",
    [
        WATCHDOG_DIED + "CUDA error: uncorrectable NVLink error detected during the execution",
        WATCHDOG_DIED + "CUDA error: unspecified launch failure",
        WATCHDOG_DIED + "HIP error: an illegal memory access was encountered",
        "[rank2]:   what():  CUDA error: device-side assert triggered",
        "[rank2]: Memory access fault by GPU node-4 (Agent handle: 0x55d0) on address 0x7f00. Reason: Unknown.",
        "[rank2]: HW Exception by GPU node-4 (Agent handle: 0x55d0) reason :GPU Hang",
    ],
)
def test_a_gpu_error_is_the_cause_and_later_timeouts_are_effects(read, fault):
    found = verdict_on(read, f"{fault}\n{WAITERS}")
    assert (found.status, found.kind, str(found.suspects)) == ("hung", "gpu-fault", "2")


@pytest.mark.parametrize(("xid", "exclude"), [("79, pid=7, GPU has fallen off the bus.", "gpu018"), ("31, pid=7", "")])
def test_only_an_xid_of_the_hardware_excludes_its_host(read, xid, exclude):
    found = verdict_on(read, f"Dec 25 04:12:01 gpu018 kernel: [8123.4] NVRM: Xid (PCI:0000:3b:00): {xid}\n")
    assert "Xid" in text_of(found)
    assert found.exclude == exclude


def test_a_hung_task_is_told(read):
    found = verdict_on(read, "[8123.4] INFO: task python3:4711 blocked for more than 120 seconds.\n")
    assert "4711" in text_of(found)


@pytest.mark.parametrize(
    "warning",
    [
        "NET/IB: Got completion from peer 192.0.2.9<40111> with status=12 opcode=129 len=0 vendor err 129 (Send)",
        "NET/IB : Got completion from peer 192.0.2.9<40111> with error 12, opcode 0, len 0, vendor err 129 (Recv)",
        "socketStartConnect: Connect to 192.0.2.9<40111> failed : No route to host",
    ],
)
def test_a_failed_link_has_both_ends_and_is_no_timeout(read, warning):
    counts = timeout(0).splitlines()[1]
    found = verdict_on(read, f"gpu007:41:77 [0] transport/net_ib.cc:1696 NCCL WARN {warning}\n{counts}\n")
    assert (found.kind, found.hosts, found.exclude) == ("network", "192.0.2.9,gpu007", "")
    assert "timed out" not in text_of(found)


def test_the_wait_for_an_nccl_id_names_the_rank_that_makes_it(read):
    error = (
        "torch.distributed.DistBackendError: [{0}] is setting up NCCL communicator and retrieving ncclUniqueId from "
        "[0] via c10d key-value store by key '0', but store->get('0') got error: wait timeout after 600000ms"
    )
    log = "".join(prefixed(f"[rank{rank}]: ", traceback(error.format(rank))) for rank in (1, 2, 3))
    found = verdict_on(read, log)
    assert (found.status, str(found.suspects)) == ("hung", "0")


def test_the_desync_report_names_the_late_rank(read):
    report = (
        "\t - [0] Timeout at collective: ALLREDUCE, #7\n"
        "\t - To our best knowledge, the lagging/dead/mismatched ranks that caused the desync are:\n"
        "\t   - [2] finished collective #6, but didn't join collective #7 (count from 1)\n"
    )
    assert str(verdict_on(read, timeout(0) + report).suspects) == "2"


def test_a_jax_barrier_names_the_tasks_that_did_not_come(read):
    log = (
        "jaxlib.xla_extension.XlaRuntimeError: DEADLINE_EXCEEDED: Barrier timed out. Id: sync:3. "
        "# of tasks that reached the barrier: 6/8.\n"
        "The first task at the barrier: /job:jax_worker/replica:0/task:1. Some timed out task names:\n"
        "/job:jax_worker/replica:0/task:4\n/job:jax_worker/replica:0/task:6\n"
    )
    assert str(verdict_on(read, log).suspects) == "4,6"


def test_the_stack_of_the_failed_collective_gives_its_line(read):
    stack = (
        "[rank0]:[E1129 11:56:57.3 ProcessGroupNCCL.cpp:664] Stack trace of the failed collective: \n"
        "#0 all_reduce from /env/site-packages/torch/distributed/distributed_c10d.py:2501\n"
        "#1 wrapper from /env/site-packages/torch/distributed/c10d_logger.py:83\n"
        "#2 sync from /job/model.py:88\n#3 <module> from /job/train.py:12\n"
    )
    assert b"model.py:88" in stacktree.render(stacktree.analyze(read(timeout(0) + stack)), "text")


def as_json_lines(log, key):
    return "".join(json.dumps({key: line, "stream": "stderr"}) + "\n" for line in log.splitlines(keepends=True))


def wrapped(log, width):
    rows = log.splitlines()
    return "".join(row[start : start + width] + "\n" for row in rows for start in range(0, len(row), width))


@pytest.mark.parametrize(
    "stored",
    [
        lambda log: as_json_lines(log, "log"),
        lambda log: as_json_lines(log, "message"),
        lambda log: wrapped(log, 80),
        lambda log: wrapped(log, 133),
        lambda log: "\0" * 3_000_000 + "\n" + log,
    ],
)
def test_a_log_as_it_is_stored_reads_as_the_plain_one(read, stored):
    log = WAITERS + timeout(2, operation="_ALLGATHER_BASE")
    plain, found = verdict_on(read, log), verdict_on(read, stored(log))
    assert (plain.kind, str(plain.suspects)) == ("mismatch", "2")
    assert (found.summary, found.suspects, found.confidence) == (plain.summary, plain.suspects, plain.confidence)


def test_a_second_ras_answer_shows_that_the_counts_stand_still(read):
    answer = (HERE / "dumps/31-ncclras-text-two-ahead/input/ras.txt").read_text()
    assert verdict_on(read, answer).confidence == "low"
    assert verdict_on(read, f"$ ncclras\n{answer}$ ncclras\n{answer}").confidence == "medium"


@pytest.mark.parametrize("before", ["", "OK\n", "alice@gpu007:~$ ncclras -f json\n"])
@pytest.mark.parametrize(("queries", "confidence"), [(1, "low"), (2, "medium")])
def test_ras_json_after_a_prompt_and_several_times(read, before, queries, confidence):
    ranks = [
        {
            "rank": rank,
            "host": "192.0.2.1",
            "pid": 100 + rank,
            "collective_counts": {"AllReduce": 6 if rank == 2 else 7},
        }
        for rank in range(4)
    ]
    answer = {"nccl_version": "2.29.7", "communicators": [{"hash": "0xab", "size": 4, "ranks": ranks}]}
    found = verdict_on(read, f"{before}{json.dumps(answer, indent=2)}\n" * queries)
    assert (str(found.suspects), found.confidence) == ("2", confidence)


def test_a_rule_file_adds_a_wording(stacktree, tmp_path):
    (tmp_path / "job.log").write_text(f"[rank2]: ourlib: accelerator 3 is on fire\n{WAITERS}")
    (tmp_path / "rules.toml").write_text(
        """[[line]]\nkind = "gpu-error"\npattern = 'accelerator \\d+ is (?P<error>.*)'"""
    )
    assert stacktree("report", "job.log", "-f", "json").json()["verdict"]["kind"] != "gpu-fault"
    found = stacktree("report", "job.log", "--rules", "rules.toml", "-f", "json").json()["verdict"]
    assert (found["kind"], found["suspects"]) == ("gpu-fault", "2")
    assert "on fire" in found["summary"]
