"""The call-prefix tree and its options."""

import pytest
from msgspec.structs import replace

from stacktree.analysis import analyze
from stacktree.model.errors import UsageError
from stacktree.model.ranks import RankSet
from stacktree.model.snapshot import Node, Process, Snapshot
from stacktree.model.stacks import Frame, Sample, Thread, View
from stacktree.model.tree import TreeOptions
from tests.analysis.build import ALL_REDUCE, job, thread, with_stuck


def edges(snapshot, **options):
    nodes = analyze(snapshot, options=TreeOptions(**options)).tree.nodes[1:]
    return [f"{node.location.function}:{node.location.line} {node.members}" for node in nodes]


def test_stacks_merge_by_line_with_the_suspects_first():
    assert edges(job(with_stuck([2], 4))) == ["main:18 2", "main:20 0-1,3", "load:7 2", "all_reduce:2900 0-1,3"]


def test_by_function_joins_lines():
    assert edges(job(with_stuck([2], 4)), by="function") == ["main:0 0-3", "load:0 2", "all_reduce:0 0-1,3"]


def test_frames_below_the_communication_call_are_cropped_unless_asked_for():
    snapshot = job([View((thread(f"{ALL_REDUCE} torch/_ops.py:__call__:5"),))])
    assert edges(snapshot)[-1] == "all_reduce:2900 0"
    assert edges(snapshot, full_stacks=True)[-1] == "__call__:5 0"


def test_other_threads_are_shown_on_request():
    snapshot = job([View((thread(ALL_REDUCE), thread("tqdm/_monitor.py:run:60", main=False, name="Thread-4")))])
    assert "run:60 0" not in edges(snapshot)
    assert {"thread Thread-N:0 0", "run:60 0"} < set(edges(snapshot, all_threads=True))


def test_samples_are_merged_over_time_or_shown_singly():
    samples = tuple(Sample(View((thread(f"train.py:main:{line}"),))) for line in (1, 2))
    snapshot = Snapshot(nodes=(Node("a", (Process(0, 1, samples),)),))
    assert edges(snapshot) == ["main:1 0", "main:2 0"]
    assert edges(snapshot, sample=2) == ["main:2 0"]
    with pytest.raises(UsageError, match="This snapshot has 2"):
        edges(snapshot, sample=3)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"ranks": RankSet([0, 1])}, ["main:20 0-1", "all_reduce:2900 0-1"]),
        ({"focus": "^lo"}, ["main:18 2", "load:7 2"]),
        ({"hide": "torch/|load"}, ["main:18 2", "main:20 0-1,3"]),
    ],
)
def test_filters_change_the_tree_and_not_the_verdict(options, expected):
    snapshot = job(with_stuck([2], 4))
    assert edges(snapshot, **options) == expected
    assert analyze(snapshot, options=TreeOptions(**options)).verdict == analyze(snapshot).verdict


def test_a_frame_is_the_same_under_another_prefix_and_a_qualified_name():
    frames = [Frame("Model.step", "/a/site-packages/lib/m.py", 3), Frame("step", "/b/dist-packages/lib/m.py", 3)]
    processes = [Process(rank, 1, (Sample(View((Thread((frame,)),))),)) for rank, frame in enumerate(frames)]
    assert edges(Snapshot(nodes=(Node("a", tuple(processes)),))) == ["Model.step:3 0-1"]


def test_a_stack_deeper_than_the_recursion_limit():
    deep = replace(thread(""), frames=tuple(Frame("walk", "/job/train.py", 5) for _ in range(3000)))
    assert len(edges(job([View((deep,))]))) == 3000
