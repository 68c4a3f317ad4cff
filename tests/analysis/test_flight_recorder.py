"""Real dumps of gloo jobs, and dumps shaped as PyTorch's source says that NCCL's are."""

import os
import pickle

import pytest

import stacktree
from stacktree import StacktreeError
from stacktree.readers import plain_pickle
from stacktree.readers.formats import flight_recorder
from stacktree.readers.limits import MAX_PICKLE
from tests.readers.samples import LOADING, RECORDED, WAITING, gist, py_spy, told, verdict
from tests.support import BIN, ROOT, free_port, require, wait_for

FLIGHT = RECORDED / "flight"
GROUPS = {"0": [0, 1, 2, 3], "a": [0, 1], "b": [2, 3]}


def call(number, name="all_reduce", group="0", state="scheduled", sizes=(8,)):
    p2p = name.startswith(("send", "recv"))
    return {
        "process_group": (group, "default_pg" if group == "0" else "undefined"),
        "profiling_name": f"nccl:{name}",
        "collective_seq_id": 0 if p2p else number,
        "p2p_seq_id": number if p2p else 0,
        "is_p2p": p2p,
        "state": state,
        "retired": True,
        "input_sizes": [list(sizes)],
        "input_dtypes": ["Float"],
    }


def done(number, **fields):
    return call(number, state="completed", **fields)


def dumps(*calls_by_rank):
    config = {name: {"desc": "default_pg" * (name == "0"), "ranks": str(ranks)} for name, ranks in GROUPS.items()}
    return {
        f"nccl_trace_rank_{rank}": pickle.dumps({"version": "2.10", "pg_config": config, "entries": calls})
        for rank, calls in enumerate(calls_by_rank)
        if calls is not None
    }


def edges(snapshot):
    return {(str(wait.waiter), str(wait.awaited), wait.in_cycle) for wait in stacktree.analyze(snapshot).waits}


@pytest.mark.parametrize(
    ("fault", "kind", "words"),
    [
        ("group", "mismatch", "rank 2 is in all_reduce #1 of group 2 (expert) at collectives.py:27"),
        ("group-json", "mismatch", "ranks 0-1,3 are in all_reduce #4 of group 1 (data)"),
        ("late", "straggler", "Rank 2 has not entered all_reduce #4 of group 1 (data)"),
        ("chain", "straggler", "Rank 2 has not entered"),
        ("operation", "mismatch", "broadcast of Float [8] at collectives.py:26 on rank 2"),
        ("size", "mismatch", "all_reduce of Float [0] at collectives.py:27 on rank 2"),
        ("dtype", "mismatch", "all_reduce of Int [8] at collectives.py:27 on rank 2"),
    ],
)
def test_real_dumps(fault, kind, words):
    snapshot = stacktree.load(FLIGHT / fault)
    assert gist(snapshot) == (kind, "2", "medium")
    assert words in told(snapshot)


def test_edges_follow_the_groups():
    assert edges(stacktree.load(FLIGHT / "chain")) == {("0-1", "3", False), ("0-1", "2", False), ("3", "2", False)}


def test_dumps_settle_what_stacks_cannot():
    log = RECORDED / "logs" / "torchrun-group.log"
    assert gist(stacktree.load(log)) == ("all-waiting", "", "low")
    assert gist(stacktree.load(log, FLIGHT / "group")) == ("mismatch", "2", "medium")


def test_a_rank_without_a_dump_is_only_a_hint(read):
    snapshot = read(dumps([call(1)], None, [call(1)], [call(1)]))
    assert gist(snapshot) == ("all-waiting", "1", "low")
    assert "Rank 1 is without a dump" in told(snapshot)
    assert snapshot.job.world_size == 4


def test_everyone_has_entered(read):
    snapshot = read(dumps(*[[done(1), call(2), call(3)]] * 4))
    assert gist(snapshot) == ("all-waiting", "", "low")
    assert "Every member has entered the call" in told(snapshot)


def test_a_healthy_job_gives_no_finding(read):
    assert gist(read(dumps([done(1)], [done(1), done(2)], [done(1)], [done(1)])))[:2] == ("none", "")


def test_a_rank_whose_oldest_call_its_peers_have_finished_waits_for_nobody(read):
    found = verdict(read(dumps([call(1)], *[[done(1), call(2)]] * 3)))
    assert (found.status, str(found.suspects), found.confidence) == ("unknown", "0", "medium")
    assert "Rank 0 has not finished all_reduce #1 of group 0 (default_pg), though" in found.evidence[0]


@pytest.mark.parametrize(("name", "sizes"), [("all_to_all", (4,)), ("all_gather", (4,)), ("all_reduce", (2, 4))])
def test_sizes_that_may_differ(name, sizes, read):
    assert gist(read(dumps([call(1, name, sizes=sizes)], *[[call(1, name)]] * 3)))[0] == "all-waiting"


def test_two_groups_in_opposite_orders(read):
    snapshot = read(dumps([call(1)], [call(1, group="a")], [call(1)], [call(1)]))
    assert gist(snapshot) == ("mismatch", "0-1", "low")  # rank 0 left out a call, or rank 1 made one too many
    assert edges(snapshot) == {("0", "1", True), ("1", "0", True), ("2-3", "1", False)}


def test_a_cycle_of_receives_within_a_group(read):
    snapshot = read(dumps([done(1)], [done(1)], [call(1, "recv 0<-1", "b")], [call(1, "recv 1<-0", "b")]))
    assert gist(snapshot) == ("deadlock", "2-3", "medium")


def test_a_finished_batch_finishes_its_parts(read):
    batch = [call(1, "send 0->1"), done(0, name="coalesced") | {"p2p_seq_id": 1, "is_p2p": True}]
    assert gist(read(dumps(batch, [done(1)], [done(1)], [done(1)])))[0] == "none"


def test_still_stacks_show_that_a_late_rank_is_stuck(read):
    stacks = {f"rank{rank}.txt": py_spy([WAITING[1], WAITING[2]]) * 2 for rank in range(4)}
    found = verdict(read(dumps([done(1)], *[[done(1), call(2)]] * 3) | stacks))
    assert (found.status, str(found.suspects), found.confidence) == ("hung", "0", "medium")


def test_stale_dumps_yield_to_clear_stacks(read):
    stacks = {f"rank{rank}.txt": py_spy(LOADING if rank == 3 else WAITING) * 2 for rank in range(4)}
    assert gist(read(dumps([done(1)], *[[done(1), call(2)]] * 3) | stacks)) == ("straggler", "3", "medium")


def test_the_ledger_is_bounded():
    calls = [*map(done, range(1, 1000)), *map(call, range(1000, 2001))]
    [entry] = flight_recorder.ledger(dumps(calls)["nccl_trace_rank_0"], 0).entries
    assert (entry.entered, [call.number for call in entry.calls]) == (2000, list(range(996, 1005)))


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"trace": dumps([call(1)])["nccl_trace_rank_0"]}, "its name has no rank"),
        (dumps([]), "no entries"),
        ({"trace_0": (FLIGHT / "late" / "trace_rank_0").read_bytes()[:900]}, "cut short"),
        ({"trace_0": pickle.dumps([1, 2])}, "not a complete Flight Recorder dump"),
    ],
    ids=["rank", "empty", "cut", "other"],
)
def test_refusals(files, cause, read):
    with pytest.raises(StacktreeError, match=cause):
        read(files)


@pytest.mark.parametrize("protocol", range(6))
def test_a_pickle_never_runs_code(protocol, read, tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "sprung"),)

    data = pickle.dumps({"version": "2.10", "entries": [Trap()]}, protocol)
    with pytest.raises(StacktreeError, match="could run code" if protocol > 1 else "No stacks"):
        read({"trace_0": data})
    with pytest.raises(StacktreeError):
        flight_recorder.ledger(data, 0)
    assert not (tmp_path / "sprung").exists()


@pytest.mark.parametrize(
    "data",
    [
        b"\x80\2}N" + b"\x85" * 200_000 + b"Ns.",
        b"\x80\2}N" + b"q\0h\0\x86" * 100 + b"Ns.",
        b"\x80\2Nr\xff\xff\xff\x7f.",
        b"\x80\2X\xff\xff\xff\x7f.",
    ],
    ids=["deep key", "key that doubles", "huge memo", "huge string"],
)
def test_pickles_that_would_crash_or_hang_python(data, read):
    good = (ROOT / "tests/readers/recorded/flight/late/trace_rank_1").read_bytes()
    snapshot = read({"trace_0": data, "trace_1": good})
    assert str(snapshot.ledger.recorded) == "1"
    assert "trace_0 is a pickle that is cut short or damaged" in snapshot.notes[0]


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (lambda: b"\x80\2" + b"]" * (MAX_PICKLE + 1), "over 64 MiB"),
        (lambda: b"\x80\4" + b"\x8f" * 2_000_000 + b".", "damaged"),
        (lambda: pickle.dumps({"version": "2.10", "entries": [{}] * 2_000_000}), "length <= 1048576"),
    ],
    ids=["bytes", "memory", "entries"],
)
def test_oversized_pickles_are_refused(data, words, read):
    with pytest.raises(StacktreeError, match=words):
        read({"trace_0": data()})


@pytest.mark.parametrize("protocol", range(2, 6))
def test_plain_data_comes_back(protocol):
    shared = ["é", 2**70]
    data = {"a": [(), (1,), (shared, -2.5), (1, 2, 3), (None, True, 300, 70000)], "b": shared, "c": "x" * 300}
    assert plain_pickle.read(pickle.dumps(data, protocol), dict) == data


@pytest.mark.live
def test_same_line_group_is_settled_by_dumps_beside_a_snapshot(start_job, stacktree, tmp_path):
    require("torch")
    scripts = [ROOT / "tests/readers/jobs/recorder.py", ROOT / "tests/corpus/hangs/same_line_group/job.py"]
    (ready := tmp_path / "ready").mkdir()
    (out := tmp_path / "out").mkdir()
    flags = ["--nproc-per-node=4", "--master-addr=127.0.0.1", f"--master-port={free_port()}"]
    env = {"GLOO_SOCKET_IFNAME": "lo", "READY_DIR": ready, "PYTHONPATH": ROOT / "tests/corpus"}
    job = start_job(BIN / "torchrun", *flags, *scripts, cwd=out, env=env)
    wait_for(lambda: len(list(ready.iterdir())) == 4, job.output)

    def all_wait():
        stacks_alone = ["--no-memory", "--interval", "0.2"]
        report = stacktree("attach", "--pid", job.pid, *stacks_alone, "-o", out, "-f", "json").json()
        return report["verdict"]["kind"] == "all-waiting" and len(report["classes"]) == 1

    wait_for(all_wait)
    (out / "dump").touch()
    job.wait_for_output("dumped", 4)
    found = stacktree("report", out, "-f", "json").json()["verdict"]
    assert (found["status"], found["kind"], found["suspects"]) == ("hung", "mismatch", "2")
    assert found["processes"][0]["pid"] == int((ready / "2").read_text())
