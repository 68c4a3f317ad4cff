"""The roll call, and what suspects share."""

import pytest
from msgspec.structs import replace

import stacktree
from stacktree.model.ranks import RankSet
from stacktree.model.snapshot import Snapshot
from stacktree.model.stacks import View
from stacktree.model.target import Target
from tests.analysis.build import ALL_REDUCE, READING, job, thread, verdict_on, waiting, with_stuck


def says(verdict, words):
    return any(words in line for line in (*verdict.evidence, *verdict.next_steps))


def test_all_ranks_of_one_host_point_at_the_host():
    verdict = verdict_on(with_stuck(range(8, 16), 32))
    assert (str(verdict.suspects), verdict.hosts, verdict.confidence) == ("8-15", "gpu02", "high")
    assert says(verdict, "--exclude=gpu02")


@pytest.mark.parametrize(
    ("ranks", "words"),
    [
        ([9], "only rank"),
        ([3, 11, 19, 27], "local rank 3"),
        ([4, 5, 6, 7], "one block of 4"),
        ([1, 5, 9, 13, 17], "4 ranks apart"),
        ([9, 12], "all on gpu02. The other ranks of that host"),
        (range(8, 32), "only ranks"),
    ],
)
def test_other_patterns_are_named_and_exclude_no_host(ranks, words):
    verdict = verdict_on(with_stuck(ranks, 32))
    assert list(verdict.suspects) == list(ranks)
    assert says(verdict, words)
    assert not says(verdict, "--exclude")


def test_a_silent_node_is_the_suspect_when_all_others_wait():
    verdict = verdict_on([waiting()] * 32, silent={"gpu03"})
    assert (verdict.kind, str(verdict.suspects), verdict.hosts) == ("unreachable", "16-23", "gpu03")
    assert verdict.confidence == "medium"


def test_a_silent_node_does_not_hide_a_stuck_rank_but_forbids_certainty():
    report = stacktree.analyze(job(with_stuck([2], 32), silent={"gpu03"}))
    verdict = report.verdict
    assert (verdict.kind, str(verdict.suspects), verdict.confidence) == ("straggler", "2", "medium")
    assert not says(report.verdict, "only rank")
    assert [(problem.hosts, str(problem.ranks)) for problem in report.problems] == [("gpu03", "16-23")]


def test_a_rank_on_no_node_is_missing():
    verdict = verdict_on([waiting(), None, waiting(), waiting()], per_node=2)
    assert (verdict.kind, str(verdict.suspects), verdict.status) == ("dead-rank", "1", "hung")


def test_a_node_that_started_no_rank_leaves_the_rendezvous_incomplete():
    joining = View((thread("train.py:main:9 torch/distributed/distributed_c10d.py:init_process_group:1700"),))
    verdict = verdict_on([joining] * 4 + [None] * 2, per_node=2)
    assert (verdict.kind, str(verdict.suspects), verdict.hosts) == ("rendezvous", "4-5", "gpu03")


def test_an_unreadable_rank_is_only_a_hint():
    verdict = verdict_on([waiting(), View(problem="permission denied"), waiting()])
    assert (str(verdict.suspects), verdict.confidence, verdict.status) == ("1", "low", "unknown")


def test_a_rank_in_uninterruptible_sleep_is_not_offered_a_pausing_dump():
    verdict = verdict_on([waiting(), View((thread(READING, "nfs_wait", state="D"),), "uninterruptible")])
    assert (str(verdict.suspects), verdict.status, verdict.confidence) == ("1", "hung", "high")
    assert not says(verdict, "py-spy")


@pytest.mark.parametrize(("interval", "status"), [(1, "unknown"), (90, "hung")])
def test_when_everyone_waits_only_a_long_window_shows_a_hang(interval, status):
    verdict = verdict_on([waiting()] * 16, interval=interval)
    assert (verdict.kind, verdict.status, str(verdict.suspects)) == ("all-waiting", status, "")
    assert says(verdict, "Flight Recorder")


def test_one_sample_names_the_suspect_but_proves_no_hang():
    verdict = verdict_on(with_stuck([1], 4), samples=1)
    assert (verdict.status, str(verdict.suspects), verdict.confidence) == ("unknown", "1", "medium")
    assert says(verdict, "--patience")


def test_behind_a_gpu_a_differing_line_is_only_a_hint():
    launching = View((thread("train.py:main:19 torch/nn/modules/linear.py:forward:125", state="R", wchan=""),))
    verdict = verdict_on([View((thread(ALL_REDUCE),))] * 3 + [launching], gpu=True)
    assert (str(verdict.suspects), verdict.confidence, verdict.status) == ("3", "low", "unknown")


def test_launchers_that_wait_for_a_node_where_nothing_started():
    launcher = View((thread("torch/distributed/elastic/rendezvous/dynamic_rendezvous.py:next_rendezvous:1"),))
    snapshot = job([launcher, launcher, None], per_node=1)
    nodes = [
        replace(node, started=RankSet(), processes=tuple(replace(process, rank=None) for process in node.processes))
        for node in snapshot.nodes
    ]
    verdict = stacktree.analyze(Snapshot(replace(snapshot.job, world_size=None), tuple(nodes))).verdict
    assert (verdict.kind, verdict.hosts, str(verdict.suspects)) == ("rendezvous", "gpu03", "")


@pytest.mark.parametrize(
    ("target", "start"),
    [
        (Target(job="7"), "srun --jobid 7 --overlap --gres=none -N1 -n1 -w gpu01 py-spy"),
        (Target(job="7", clusters="b", srun_flags=("-q",)), "srun --clusters=b --jobid 7 --overlap"),
        (Target(job="7", via="ssh"), "ssh gpu01 py-spy"),
        (
            Target(hosts="a\nb", exec="docker exec {host}"),
            "stacktree attach --hosts 'a b' --exec 'docker exec {host}' --native",
        ),
    ],
)
def test_the_next_command_goes_the_way_that_the_user_came(target, start):
    snapshot = job(with_stuck([1], 4))
    verdict = stacktree.analyze(replace(snapshot, job=replace(snapshot.job, target=target))).verdict
    assert verdict.next_steps[0].startswith(start)
