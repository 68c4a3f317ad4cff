"""The verdict on snapshots recorded from real jobs. `python -m tests.corpus.score --record` takes them anew."""

import json

import pytest
from msgspec.structs import replace

import stacktree
from stacktree.model import snapshot_file
from stacktree.model.ranks import RankSet
from stacktree.model.recorders import Call, Communicator, Entry, Ledger
from stacktree.model.stacks import Background
from tests.corpus.cases import CASES, judge, recording, smallest_group, unmet, with_known_misses


def report_on(name):
    return stacktree.analyze(stacktree.load(recording(name)))


@pytest.mark.parametrize("name", with_known_misses(CASES))
def test_verdict_is_right(name):
    verdict = json.loads(stacktree.render(report_on(name), "json"))["verdict"]
    assert (judge(CASES[name], verdict), unmet(CASES[name], verdict)) == ("right", []), verdict
    assert verdict["evidence"]
    assert verdict["next_steps"] or verdict["status"] == "progressing"


@pytest.mark.parametrize("name", CASES)
def test_every_rank_is_in_exactly_one_class(name):
    ranks = sorted(rank for each in report_on(name).classes for rank in each.members.ranks)
    assert ranks == list(range(CASES[name]["ranks"]))


def test_counting_heads_blames_the_innocent_rank_where_the_majority_is_stuck():
    verdict = smallest_group(stacktree.load(recording("majority_stuck")))
    assert (verdict["suspects"], judge(CASES["majority_stuck"], verdict)) == ("0", "missed")


@pytest.mark.parametrize(
    ("name", "words", "function"),
    [
        ("dataloader_worker", "worker pid", "decode"),
        ("gil_held", "holds the GIL", "clean_text"),
        ("lock_wait", "thread", "refresh"),
        ("two_causes", "thread prefetch", "prefetch"),
    ],
)
def test_the_suspect_is_followed_to_what_it_waits_for(name, words, function):
    (detail,) = [detail for each in report_on(name).classes for detail in each.details]
    assert words in detail.text
    assert function in detail.location.function


def test_a_cycle_is_drawn():
    report = report_on("mpi_ring")
    edges = {(str(wait.waiter), str(wait.awaited)) for wait in report.waits if wait.in_cycle}
    assert edges == {("0", "4"), ("1", "0"), ("2", "1"), ("3", "2"), ("4", "3")}


def test_a_chain_leads_to_its_root():
    report = report_on("mpi_chain")
    assert [(str(wait.waiter), str(wait.awaited)) for wait in report.waits] == [("0", "1"), ("1", "2"), ("2", "3")]


def test_without_source_lines_a_call_with_no_frame_is_only_a_hint(stacktree):
    verdict = stacktree("report", recording("mpi_allreduce"), "--no-source", "-f", "json").json()["verdict"]
    assert (verdict["suspects"], verdict["confidence"], verdict["status"]) == ("2", "low", "unknown")


@pytest.mark.parametrize("name", CASES)
def test_recordings_hold_no_path_of_the_machine_that_made_them(name):
    snapshot = snapshot_file.load(recording(name))
    threads = [thread for _, each in snapshot.processes() for sample in each.samples for thread in sample.view.threads]
    paths = {frame.file for thread in threads for frame in thread.frames if frame.file.startswith("/")}
    assert all(path.startswith(("/opt/env/", "/usr/lib/", "/home/user/job/")) for path in paths), paths


def test_a_rank_that_may_have_run_ahead_is_not_surely_guilty_while_others_are_unseen():
    snapshot = stacktree.load(recording("ahead_own_writer"))
    (node,) = snapshot.nodes
    node = replace(node, started=RankSet(), processes=tuple(each for each in node.processes if each.rank != 1))
    verdict = stacktree.analyze(replace(snapshot, job=replace(snapshot.job, whole=False), nodes=(node,))).verdict
    assert (str(verdict.suspects), verdict.confidence) == ("0", "medium")


def test_equal_lines_are_told_apart_by_their_callers():
    assert any("called from train.py:" in line for line in report_on("call_sites").verdict.evidence)


def test_only_a_torch_job_is_sent_for_flight_recorder_dumps():
    advice = [report_on(name).verdict.next_steps[-1] for name in ("device_no_culprit_shows", "mpi_native_argument")]
    assert ["Flight Recorder" in text for text in advice] == [True, False]


def test_a_suspect_that_only_the_records_name_has_a_class():
    snapshot = stacktree.load(recording("sleep_straggler"))
    (node,) = snapshot.nodes
    node = replace(node, started=RankSet(), processes=tuple(each for each in node.processes if each.rank != 2))
    entries = [
        Entry("0", RankSet([2]), 1, 1),
        Entry("0", RankSet([0, 1, 3]), 2, 1, (Call(2, "all_reduce", oldest=True),)),
    ]
    ledger = Ledger((Communicator("0", "flight-recorder"),), tuple(entries), recorded=RankSet.below(4))
    first = stacktree.analyze(
        replace(snapshot, job=replace(snapshot.job, whole=False), nodes=(node,), ledger=ledger)
    ).classes[0]
    assert (str(first.members), first.label, first.suspect) == ("2", "no stack", True)


def test_a_flight_recorder_does_not_settle_who_polls_for_whom():
    entries = [Entry("0", RankSet([0]), 2, 1, (Call(2, "barrier", oldest=True),)), Entry("0", RankSet([1, 2, 3]), 1, 1)]
    ledger = Ledger((Communicator("0", "flight-recorder"),), tuple(entries), recorded=RankSet.below(4))
    verdict = stacktree.analyze(replace(stacktree.load(recording("file_poll")), ledger=ledger)).verdict
    assert verdict.confidence == "low"
    assert any("poll" in line for line in verdict.evidence)


def test_a_rank_that_py_spy_cannot_read_is_not_sent_back_to_py_spy():
    first = report_on("mpi_left_early").verdict.next_steps[0]
    assert first.endswith("--gdb")


def test_spinning_waiters_with_no_locals_may_be_in_a_healthy_loop():
    assert any("healthy loop" in line for line in report_on("healthy_mpi_big_objects").verdict.evidence)


def with_samples_of_rank(snapshot, rank, **fields):
    def changed(process):
        if process.rank != rank:
            return process
        return replace(process, samples=tuple(replace(sample, **fields) for sample in process.samples))

    nodes = tuple(replace(node, processes=tuple(map(changed, node.processes))) for node in snapshot.nodes)
    return replace(snapshot, nodes=nodes)


@pytest.mark.parametrize(
    ("fields", "status"),
    [
        ({"background": Background(io_bytes=16)}, "hung"),
        ({"background": Background(socket_wakeups=1)}, "hung"),
        ({"native_ms": 900}, "stalled"),
    ],
)
def test_an_idle_actor_works_only_if_its_native_threads_compute(fields, status):
    snapshot = with_samples_of_rank(stacktree.load(recording("ray_actor_skipped")), 1, **fields)
    verdict = stacktree.analyze(snapshot).verdict
    assert (verdict.status, str(verdict.suspects)) == (status, "1")
