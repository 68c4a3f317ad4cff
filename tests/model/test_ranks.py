import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stacktree.model.ranks import MAX_RANK, Members, RankSet
from stacktree.util.words import subject

seeded = settings(derandomize=True, deadline=None)
sets = st.sets(st.integers(0, 40))


@seeded
@given(sets, sets)
def test_a_rank_set_behaves_as_a_set(left, right):
    ours, theirs = RankSet(left), RankSet(right)
    assert (list(ours), len(ours), bool(ours)) == (sorted(left), len(left), bool(left))
    assert ours | theirs == RankSet(left | right)
    assert ours & theirs == RankSet(left & right)
    assert ours - theirs == RankSet(left - right)
    assert (ours <= theirs, ours == theirs) == (left <= right, left == right)
    assert {rank for rank in range(-1, 42) if rank in ours} == left


@seeded
@given(sets)
def test_text_round_trip(ranks):
    assert RankSet.parse(str(RankSet(ranks))) == RankSet(ranks)


@seeded
@given(st.sets(st.integers(0, 5000), max_size=300), st.integers(20, 80))
def test_brief_text_is_bounded_and_a_shortened_one_gives_the_size(ranks, width):
    text = RankSet(ranks).brief(width)
    assert len(text) <= width
    assert text == str(RankSet(ranks)) or text.endswith(f"({len(ranks)})")


def test_neighbours_cost_one_span():
    assert (RankSet.below(MAX_RANK + 1) - RankSet([5])).spans == ((0, 4), (6, MAX_RANK))


@pytest.mark.parametrize("text", ["-1", "3-1", "1,,2", "1-", "a", "1.5", "1-2-3", "²", "9" * 30, str(MAX_RANK + 1)])
def test_malformed_text_is_refused(text):
    with pytest.raises(ValueError, match="rank"):
        RankSet.parse(text)


@pytest.mark.parametrize(
    ("unranked", "words"), [(1, "rank 1 and pid 0"), (8, "rank 1 and 8 processes of unknown rank")]
)
def test_ranks_and_processes_of_unknown_rank_are_told_apart_in_words(unranked, words):
    assert subject(Members(RankSet([1]), tuple(f"pid {pid}" for pid in range(unranked)))) == words
