"""However a tree is cut down, it stays true."""

from hypothesis import given, settings
from hypothesis import strategies as st

from stacktree.model.ranks import Members
from stacktree.render.frame_runs import Fold
from stacktree.render.outline import OutlineSize, outline
from tests.render import reports

frames = st.sampled_from([reports.own("a", 1), reports.own("b", 2), reports.library("c", "lib/c.py", 3)])
jobs = st.lists(st.tuples(st.lists(frames, min_size=1, max_size=14).map(tuple), st.booleans()), min_size=1, max_size=12)


def whole_stacks(branch, above=()):
    for row in branch.rows:
        above += row.locations if isinstance(row, Fold) else (row,)
    if branch.endings:
        yield above
    for child in branch.children:
        yield from whole_stacks(child, above)


@settings(derandomize=True, deadline=None, max_examples=200)
@given(jobs, st.integers(1, 6), st.integers(5, 8))
def test_every_stack_and_rank_is_shown_or_counted(job, stacks, rows):
    classes = [reports.rank_class(str(rank), "x", stack, suspect=bad) for rank, (stack, bad) in enumerate(job)]
    root = outline(reports.report_of(classes), [OutlineSize(stacks, rows)], lambda _: True)
    shown, distinct = list(whole_stacks(root)), {stack for stack, _ in job}
    omitted = [branch.omitted for branch in root.walk() if branch.omitted]
    assert set(shown) <= distinct
    assert len(shown) == min(stacks, len(distinct))
    assert len(shown) + sum(part.stacks for part in omitted) == len(distinct)
    unseen = [rank for rank, (stack, _) in enumerate(job) if stack not in shown]
    assert list(Members.union(part.members for part in omitted).ranks) == unseen
    assert all(len(branch.rows) <= rows for branch in root.walk())
    if suspects := [stack for stack, bad in job if bad]:
        assert suspects[0] in shown
