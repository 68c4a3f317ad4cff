import pytest

from stacktree import render
from tests.render import reports
from tests.support import ROOT

SNAPSHOT = ROOT / "tests/corpus/hangs/dataloader_worker/snapshot.json.gz"


def parse(text):
    lines = (line.rpartition(" ") for line in text.splitlines())
    return [(stack.split(";"), int(weight)) for stack, _, weight in lines]


def folded(report):
    return parse(render(report, "folded").decode())


def test_the_weight_is_ranks_times_samples():
    stacks = folded(reports.moving())
    assert [(stack[-1], weight) for stack, weight in stacks] == [
        ("wrapper (torch/distributed/c10d_logger.py:83)", 11),
        ("select (selectors.py:415)", 1),
        ("wait (threading.py:320)", 12),
    ]
    assert stacks[0][0][0] == "<module> (train.py:80)"


def test_no_stack_is_too_deep_and_none_is_left_out():
    assert len(folded(reports.deep(3000))[0][0]) == 3002
    assert len(folded(reports.all_different(500))) == 500
    assert folded(reports.empty()) == []


def test_hostile_names_add_no_frames_or_lines():
    stacks = folded(reports.hostile())
    assert [(len(stack), weight) for stack, weight in stacks] == [(4, 6), (5, 9)]
    assert all(name.isprintable() for name in stacks[0][0])


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        (["--ranks", "0,2"], [("all_reduce", 6)]),
        (["--focus", "dataloader", "--hide", r"torch|/lib/|selectors"], [("main", 3)]),
        (["--hide", ".", "--sample", "2"], [("[hidden]", 4)]),
    ],
)
def test_it_follows_the_options_of_the_tree(stacktree, options, expected):
    stacks = parse(stacktree("report", SNAPSHOT, "--format", "folded", *options).stdout)
    assert [(stack[-1].split()[0], weight) for stack, weight in stacks] == expected
