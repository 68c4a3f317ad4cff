"""Files, folders, snapshots and limits."""

import gzip
import os
import tracemalloc

import pytest
from msgspec.structs import replace

import stacktree as api
from stacktree import StacktreeError, UsageError, readers
from stacktree.model import snapshot_file
from stacktree.model.ranks import MAX_RANK, RankSet
from stacktree.model.snapshot import Job, Node, Process, Snapshot
from stacktree.readers import detection, limits
from stacktree.readers.logs import text
from tests.readers.samples import RECORDED, WAITING, gist, job, prefixed, processes, py_spy, ranks, traceback

LOG = job(lambda rank, dump: prefixed(f"{rank}: ", dump))


def saved(name="job 7", taken="2026-01-05T10:00:00", host="node1", rank=0, pid=1):
    snapshot = Snapshot(Job("slurm", name, name[4:], taken=taken), (Node(host, (Process(rank, pid),)),))
    return gzip.compress(snapshot_file.encode(snapshot))


def test_standard_input(stacktree):
    assert stacktree("report", "-", "-f", "json", input=LOG).json()["verdict"]["suspects"] == "1"


def test_nothing_readable_is_an_error(stacktree):
    result = stacktree("report", "missing.log")
    assert (result.returncode, result.stdout) == (1, "")
    assert "missing.log cannot be read: No such file" in result.stderr


def test_unreadable_files_are_warnings(tmp_path, read):
    os.mkfifo(tmp_path / "trace_rank_0.pipe")
    (tmp_path / "gone.log").symlink_to("nowhere")
    read({"a.log": LOG, "core": bytes(range(256)) * 20, "b.zip": b"PK\3\4", "empty": "", "tool.py": py_spy()})
    warnings = []
    snapshot = readers.read([tmp_path], warnings.append)
    assert ranks(snapshot) == [0, 1, 2]
    assert list(snapshot.notes) == warnings
    for warning, words in zip(
        warnings, ["b.zip is an archive", "core is neither", "gone.log cannot", "in empty"], strict=True
    ):
        assert words in warning


def test_an_empty_folder(tmp_path):
    with pytest.raises(StacktreeError, match="There are no files in"):
        readers.read([tmp_path])


def test_a_file_given_twice_is_one_sample(tmp_path, read):
    assert read(LOG) == readers.read([tmp_path, tmp_path / "job.log"])


def test_a_cut_archive_gives_what_it_has(read):
    snapshot = read(gzip.compress((LOG + os.urandom(2000).hex()).encode())[:-500])
    assert ranks(snapshot) == [0, 1, 2]
    assert "cut short" in snapshot.notes[0]


def test_a_saved_folder_reads_as_its_snapshot(stacktree, tmp_path):
    log = RECORDED / "logs" / "torchrun-memory.log"
    assert stacktree("report", log, "-o", "out").returncode == 0
    assert len(list((tmp_path / "out").iterdir())) > 3
    assert api.load(tmp_path / "out") == api.load(log)


def test_dumps_and_logs_beside_a_snapshot_add_to_it(tmp_path):
    stacks = api.load(RECORDED / "logs" / "torchrun-group.log")
    snapshot_file.save(replace(stacks, job=Job("slurm", "job 7", "7")), tmp_path / snapshot_file.FILE_NAME)
    (tmp_path / "slurm-7.out").write_text(LOG)
    both = api.load(tmp_path, RECORDED / "flight" / "group")
    assert (both.job.name, both.nodes) == ("job 7", stacks.nodes)
    assert gist(both) == ("mismatch", "2", "medium")
    assert both.notes == ("The stacks in the other files are not used: the snapshot has its own.",)


def test_snapshots_of_different_jobs_are_refused(read):
    with pytest.raises(UsageError, match=r"different jobs: a\.gz is from job 7, and b\.gz is from job 8"):
        read({"a.gz": saved(), "b.gz": saved("job 8")})


def test_of_one_run_the_later_snapshot_of_a_host_counts(read):
    snapshot = read({"a": saved(taken="2026-02"), "b": saved(), "c": saved(host="node2", rank=1, pid=3)})
    assert [process.pid for process in processes(snapshot)] == [1, 3]
    assert "the later one is used" in snapshot.notes[0]


@pytest.mark.parametrize("restarted", [{"host": "node3"}, {"pid": 2}])
def test_snapshots_of_two_runs_are_not_merged(restarted, read):
    first_run = {"a": saved(taken="2026-01-02"), "b": saved(taken="2026-01-01", host="node2", rank=1)}
    snapshot = read({**first_run, "c": saved(taken="2026-02", **restarted)})
    assert snapshot.nodes == (Node(restarted.get("host", "node1"), (Process(0, restarted.get("pid", 1)),)),)
    assert "a and b are from an earlier run of the job" in snapshot.notes[0]


@pytest.mark.parametrize(
    ("earlier", "later", "words"),
    [("slurm-9.out", "slurm-10.out", "another Slurm job"), ("attempt_9/log", "attempt_10/log", "an earlier attempt")],
)
def test_logs_of_two_runs_are_not_merged(earlier, later, words, read):
    snapshot = read({earlier: prefixed("[rank7]: ", py_spy(pid=7)), later: LOG})
    assert ranks(snapshot) == [0, 1, 2]
    assert f"{earlier} is from {words}" in snapshot.notes[0]


@pytest.mark.parametrize(("clock", "runs"), [("12:05:00", 1), ("12:30:00", 2)])
def test_two_runs_in_one_log_are_not_merged(clock, runs, read):
    def timeouts(clock, number):
        line = (
            "[rank{0}]:[E1129 {1}.2 ProcessGroupNCCL.cpp:616] [Rank {0}] Watchdog caught collective operation timeout: "
            "WorkNCCL(SeqNum={2}, OpType=ALLREDUCE, NumelIn=8, NumelOut=8, Timeout(ms)=600000) ran for 600010 ms.\n"
        )
        return "".join(line.format(rank, clock, number) for rank in (0, 1))

    crash = prefixed("[rank2]: ", traceback("ValueError: the batch is empty"))
    snapshot = read(crash + timeouts("12:00:00", 900) + timeouts(clock, 7))
    assert ("SeqNum=900" in repr(snapshot), "ValueError" in repr(snapshot)) == (runs == 1, runs == 1)
    assert "SeqNum=7" in repr(snapshot)
    assert any("several runs" in note for note in snapshot.notes) == (runs == 2)


def test_a_small_snapshot_cannot_claim_millions_of_ranks(read):
    claim = Snapshot(nodes=(Node("node1", started=RankSet.below(MAX_RANK)),))
    with pytest.raises(StacktreeError, match="claims 16,777,215 ranks"):
        read(snapshot_file.encode(claim))


def test_millions_of_missing_ranks_cost_no_memory(read):
    stacks = replace(read(LOG), job=Job("slurm", world_size=MAX_RANK + 1, whole=True))
    api.analyze(read(LOG))  # imports and rules
    tracemalloc.start()
    report = api.analyze(stacks)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (str(report.verdict.suspects), peak < 10**7) == (f"3-{MAX_RANK}", True)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (lambda: py_spy(WAITING[:1] * (limits.MAX_FRAMES + 1)), "a stack of over 5,000 frames"),
        (lambda: "".join(f"Thread {n} (idle)\n" for n in range(5002)), "over 5,000 threads"),
        (lambda: gzip.compress(b"\n" * (1 << 20)) * 100, "unpacks to over 500 times its size"),
        (lambda: prefixed("[rank16777216]: ", py_spy()), "rank 16777216, outside the limit"),
        (lambda: "rank 99999999999:\n" + py_spy(), "outside the limit"),
        (lambda: {"rank99999999999.txt": py_spy()}, "outside the limit"),
    ],
)
def test_limits(content, cause, read):
    with pytest.raises(StacktreeError, match=cause):
        read(content())


def test_documents_have_a_size_limit(read, monkeypatch):
    monkeypatch.setattr(detection, "MAX_DOCUMENT", 1 << 20)
    with pytest.raises(StacktreeError, match="holds over 1 MiB"):
        read(b"\x80\2" + b"N" * (2 << 20))


@pytest.mark.parametrize("filler", ["x", "\0", "[rank1]: "])
def test_an_overlong_line_costs_only_itself(filler, read):
    line = filler * (3 * limits.KEPT_LINE // len(filler)) + "\n"
    assert read(line + LOG + line) == read(LOG)


def test_endless_input_is_refused(monkeypatch):
    monkeypatch.setattr(text, "MAX_LINE", 1 << 22)
    with pytest.raises(StacktreeError, match="a line of over"):
        readers.read(["/dev/zero"])


def test_the_deepest_stack_and_the_highest_rank_are_reported(read):
    report = api.analyze(read(prefixed("[rank16777215]: ", py_spy(WAITING[1:2] * limits.MAX_FRAMES))))
    assert b"16777215" in api.render(report, "text")
    assert len(report.classes[0].frames) == limits.MAX_FRAMES


def test_memory_does_not_grow_with_the_log(tmp_path):
    def peak(rounds):
        error = "[rank1]: Watchdog caught collective operation timeout: WorkNCCL(SeqNum=1, OpType=SEND)\n"
        (tmp_path / "job.log").write_text((LOG + error + "x" * 5000 + "\n") * rounds)
        tracemalloc.start()
        try:
            readers.read([tmp_path])
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(100) + 100_000 > peak(1000)


def test_only_the_last_nameless_stacks_are_kept(read):
    snapshot = read(traceback("ValueError: again") * (limits.KEPT_UNNAMED + 5))
    assert (len(processes(snapshot)), len(snapshot.events)) == (limits.KEPT_UNNAMED, 6)
    assert "only the last ones are used" in snapshot.notes[0]
