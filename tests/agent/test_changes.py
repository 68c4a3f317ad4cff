"""The count that stands for a thread's floats and strings."""

from stacktree.agent.sample.changes import ChangeCounter
from stacktree.agent.sample.pyspy import PySpyFrame, Stack


def counts(*looks, file="/job/solve.py"):
    counter = ChangeCounter()
    return [counter.count([Stack([PySpyFrame("main", file, 3, values)], inner_tid=7)])[0] for values in looks]


def test_a_float_or_a_string_that_changes_is_counted():
    looks = [{"residual": "0.5", "task": '"a"'}, {"residual": "0.25"}, {"residual": "0.25", "task": '"b"'}]
    assert counts(*looks, {"task": '"c"'}) == [0, 1, 1, 2]


def test_clocks_integers_and_libraries_are_not():
    assert counts({"elapsed": "1.5", "n": "1"}, {"elapsed": "2.5", "n": "2"}) == [None, None]
    assert counts({"x": "1.5"}, {"x": "2.5"}, file="/env/site-packages/lib.py") == [None, None]
