"""Verdicts on a ledger of the kind that NCCL's RAS service fills."""

import pytest

from stacktree.model.ranks import RankSet
from stacktree.model.recorders import Communicator, Entry, Ledger, LostPeer
from stacktree.model.snapshot import Snapshot
from tests.readers.samples import gist, told


def counted(steady=True, **groups):
    """For each group, each rank's number of all-reduces, or its counts by operation."""
    entries = []
    for name, by_rank in groups.items():
        for rank, counts in by_rank.items():
            counts = counts if isinstance(counts, dict) else {"all_reduce": counts}
            total, moved = sum(counts.values()), 0 if steady else None
            entries.append(Entry(name, RankSet([rank]), total, counts=tuple(counts.items()), moved=moved))
    return Snapshot(ledger=Ledger(tuple(Communicator(name, "ras") for name in groups), tuple(entries)))


@pytest.mark.parametrize(
    ("snapshot", "expected"),
    [
        (counted(a={0: 7, 1: 7, 2: 7}), ("none", "", "low")),
        (counted(a={0: 7, 1: 6, 2: 7}), ("straggler", "1", "medium")),
        (counted(False, a={0: 7, 1: 6, 2: 7}), ("straggler", "1", "low")),
        (counted(a={0: 7, 1: 6, 2: 6}), ("straggler", "1-2", "medium")),
        (counted(dp={0: 7, 2: 6}, tp={2: 3, 3: 2}), ("straggler", "3", "medium")),
        (counted(a={0: 4, 1: 4, 2: 3}, b={0: 0, 1: 0, 2: 1}), ("mismatch", "2", "medium")),
        (counted(a={0: 7, 1: {"all_reduce": 6, "broadcast": 1}, 2: 7}), ("mismatch", "1", "medium")),
    ],
)
def test_counts(snapshot, expected):
    assert gist(snapshot) == expected


@pytest.mark.parametrize(("dead", "kind"), [(True, "dead-rank"), (False, "unreachable")])
def test_lost_peers(dead, kind):
    snapshot = Snapshot(ledger=Ledger(lost=(LostPeer(5, "gpu2", 77, dead),)))
    assert gist(snapshot) == (kind, "5", "medium")
    assert "rank 5 on gpu2" in told(snapshot)


def test_errors():
    snapshot = Snapshot(ledger=Ledger(entries=(Entry("a", RankSet([1]), error="a CUDA call failed"),)))
    assert "a CUDA call failed on rank 1" in told(snapshot)
