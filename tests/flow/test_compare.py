"""Hangs side by side."""

import pytest
from msgspec.structs import replace

from stacktree.analysis import load_rules
from stacktree.analysis.compare import compare, hang_in
from stacktree.model import snapshot_file
from stacktree.model.stacks import View
from tests.analysis.build import job, thread, waiting
from tests.readers.samples import RECORDED


def hang(rank, line, world=64, shift=0):
    """Rank `rank` is stuck at a line. Eight ranks share a host; with `shift`, the hosts have other ranks."""
    stuck = View((thread(f"train.py:main:18 train.py:load:{line}", "rpc_wait_bit_killable"),))
    snapshot = job([stuck if number == rank else waiting() for number in range(world)])
    hosts = [node.host for node in snapshot.nodes]
    nodes = [replace(node, host=hosts[index - shift]) for index, node in enumerate(snapshot.nodes)]
    return replace(snapshot, nodes=tuple(nodes))


def compared(*snapshots):
    return compare([hang_in(f"hang {index}", snapshot, load_rules()) for index, snapshot in enumerate(snapshots)])


@pytest.mark.parametrize(
    ("hangs", "expected"),
    [
        ([(1, 7), (9, 7)], ("code-or-data", "", "medium")),
        ([(1, 7), (9, 7), (17, 7)], ("code-or-data", "", "high")),
        ([(1, 7), (9, 7), (17, 8)], ("code-or-data", "", "medium")),
        ([(1, 7), (1, 7, 64, 1)], ("code-or-data", "", "medium")),
        ([(9, 7), (10, 8)], ("host", "gpu02", "medium")),
        ([(9, 7), (10, 8), (11, 9)], ("host", "gpu02", "high")),
        ([(9, 7), (9, 8)], ("host", "gpu02", "low")),  # or the rank's own work
        ([(9, 7, 16), (10, 8, 16)], ("host", "gpu02", "low")),
        ([(1, 7, 8), (2, 8, 8)], ("unknown", "", "low")),  # there is no other host
        ([(9, 7), (10, 7)], ("unknown", "", "low")),
        ([(1, 7), (9, 8)], ("unknown", "", "low")),
    ],
)
def test_what_hangs_point_at(hangs, expected):
    found = compared(*(hang(*arguments) for arguments in hangs))
    assert (found.cause, found.hosts, found.confidence) == expected


def test_two_looks_at_one_hang_count_once():
    found = compared(hang(1, 7), hang(9, 7), hang(9, 7))
    assert (found.confidence, found.evidence[-1]) == (
        "medium",
        "hang 2 shows the same hang as hang 1, so it counts once.",
    )


def test_the_table(stacktree, tmp_path):
    snapshot_file.save(hang(9, 7), tmp_path / "monday")
    snapshot_file.save(hang(10, 8), tmp_path / "tuesday\x1b")
    lines = stacktree("compare", "monday", "tuesday\x1b").stdout.splitlines()
    assert lines[0] == "The hangs point at gpu02. Confidence: medium."
    assert "  tuesday\\x1b  straggler  -     train.py:8 load  all_reduce  rank 10   gpu02" in lines


def test_dumps_have_no_hosts_so_the_answer_is_weak(stacktree):
    found = stacktree("compare", RECORDED / "flight/group", RECORDED / "flight/late", "-f", "json").json()
    assert found["confidence"] == "low"
    assert [(hang["suspects"], hang["operation"]) for hang in found["hangs"]] == [("2", "all_reduce")] * 2


def test_one_hang_is_too_few(stacktree):
    assert stacktree("compare", RECORDED / "flight/group").returncode == 2
