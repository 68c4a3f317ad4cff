"""Evidence of several kinds meets in one graph."""

import pytest
from msgspec.structs import replace

import stacktree
from stacktree.model.ranks import RankSet
from stacktree.model.recorders import Call, Communicator, Entry, Ledger
from stacktree.model.snapshot import Snapshot, merge
from stacktree.model.stacks import Sample, View
from tests.analysis.build import job, stuck, thread, waiting
from tests.corpus.cases import recording
from tests.readers.samples import gist, told, verdict

TIMEOUT = (
    "[rank{rank}]:[E1129 11:56:57.2 ProcessGroupNCCL.cpp:616] [Rank {rank}] Watchdog caught collective operation "
    "timeout: WorkNCCL(SeqNum=7, OpType=ALLREDUCE, NumelIn=8, NumelOut=8, Timeout(ms)=600000) ran for 600010 "
    "milliseconds before timing out.\n"
)
STATUS = (
    "[rank{rank}]:[E1129 11:56:58.0 ProcessGroupNCCL.cpp:1] [PG ID {group} PG GUID {group}({name}) Rank {member}] "
    "Received a dump signal due to a collective timeout from rank 0. "
    "Last enqueued NCCL work: {entered}, last completed NCCL work: {finished}.\n"
)


def with_receives(snapshot, sources):
    """Puts each rank of `sources` into `recv` from its value."""
    stack = "train.py:main:30 torch/distributed/distributed_c10d.py:recv:2500"
    view = View((thread(stack, variables=((1, "src"),)),))
    (node,) = snapshot.nodes
    processes = list(node.processes)
    for rank, source in sources.items():
        processes[rank] = replace(processes[rank], samples=(Sample(view, (source,)),) * 3)
    return replace(snapshot, nodes=(replace(node, processes=tuple(processes)),))


def test_a_rank_that_nobody_waits_for_is_not_accused():
    snapshot = with_receives(job([stuck()] * 3), {0: 1})
    assert gist(snapshot) == ("straggler", "1", "high")
    assert "no rank is known to wait for them: rank 2" in told(snapshot)


def test_a_cycle_through_a_recorder_and_stacks_keeps_all_its_ranks():
    """Rank 0 waits for rank 1 in their group. Rank 1 receives from rank 2, and that from rank 0."""
    entries = (
        Entry("1", RankSet([0]), 5, 4, (Call(5, "all_reduce", oldest=True),), moved=0),
        Entry("1", RankSet([1]), 4, 4, moved=0),
    )
    ledger = Ledger((Communicator("1", "flight-recorder", members=RankSet([0, 1])),), entries, RankSet.below(3))
    report = stacktree.analyze(replace(with_receives(job([waiting()] * 3), {1: 2, 2: 0}), ledger=ledger))
    assert (report.verdict.status, report.verdict.kind, str(report.verdict.suspects)) == ("hung", "deadlock", "0-2")
    ring = {(str(wait.waiter), str(wait.awaited)) for wait in report.waits if wait.in_cycle}
    assert ring == {("0", "1"), ("1", "2"), ("2", "0")}


def test_the_same_counts_blame_the_same_rank_from_ras_and_from_the_watchdog(read):
    """Rank 2 is behind in one group only because it waits for rank 3 in another."""
    groups = {"dp": {0: 7, 2: 6}, "tp": {2: 3, 3: 2}}
    entries, log = [], ""
    for number, (name, counts) in enumerate(groups.items(), 1):
        for member, (rank, entered) in enumerate(counts.items()):
            entries.append(Entry(name, RankSet([rank]), entered, counts=(("all_reduce", entered),), moved=0))
            finished = min(counts.values())
            log += STATUS.format(rank=rank, group=number, name=name, member=member, entered=entered, finished=finished)
    ras = Snapshot(ledger=Ledger(tuple(Communicator(name, "ras") for name in groups), tuple(entries)))
    assert gist(ras)[:2] == gist(read(log))[:2] == ("straggler", "3")


@pytest.mark.parametrize("name", ["healthy_ddp", "healthy_long_step", "healthy_slow_loader"])
def test_a_timeout_of_an_earlier_restart_does_not_make_a_working_job_hung(name, read):
    working = stacktree.load(recording(name))
    log = read("".join(TIMEOUT.format(rank=rank) for rank in (0, 1)))
    assert verdict(log).status == "hung"
    assert verdict(merge([working, log])).status == verdict(working).status != "hung"


def test_ranks_that_wait_while_a_subgroup_transfers_are_not_told_of_a_mismatch():
    snapshot = stacktree.load(recording("healthy_subgroup_transfer"))
    assert verdict(snapshot).status != "hung"
    assert "match" not in told(snapshot)


def test_a_branch_picks_the_side_of_a_mismatch_and_no_cause_contradicts_the_counters():
    snapshot = stacktree.load(recording("convnet_validate"))
    assert gist(snapshot)[:2] == ("mismatch", "0")
    assert "took the branch `if rank == 0:`" in told(snapshot)
    assert "batch counts" not in told(snapshot)
    assert "branch" not in told(replace(snapshot, branches={}))


def test_a_tie_says_that_only_the_blame_is_in_doubt():
    group = Communicator("0", "flight-recorder", members=RankSet([0, 1]))
    entries = tuple(
        Entry("0", RankSet([rank]), entered=1, calls=(Call(1, operation, oldest=True),))
        for rank, operation in enumerate(("all_reduce", "barrier"))
    )
    snapshot = Snapshot(ledger=Ledger((group,), entries, recorded=RankSet([0, 1])))
    assert (verdict(snapshot).kind, verdict(snapshot).confidence) == ("mismatch", "low")
    assert "The mismatch is certain. The confidence is low only because" in told(snapshot)
