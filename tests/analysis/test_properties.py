"""What must not change a verdict."""

from functools import cache

from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

import stacktree
from stacktree.model.ranks import RankSet
from stacktree.model.snapshot import merge
from tests.corpus.cases import CASES, recording

seeded = settings(derandomize=True, deadline=None, max_examples=200)
# Here a peer is spelled out in the source line, which no renumbering can follow.
PEERS_IN_SOURCE = {"mpi_ring", "mpi_chain", "mpi_wrong_tag", "healthy_workers", "healthy_mpi_ring", "healthy_evaluator"}
RANK_LOCALS = {"rank", "src", "dst", "group_src", "group_dst", "peer", "partner"}


@cache
def load(name):
    return stacktree.load(recording(name))


def renumbered(snapshot, new):
    def sample(old):
        names = [name for thread in old.view.threads for _, name in thread.variables]
        pairs = zip(names, old.values, strict=True)
        return replace(old, values=tuple(new[value] if name in RANK_LOCALS else value for name, value in pairs))

    def process(old):
        rank = None if old.rank is None else new[old.rank]
        return replace(old, rank=rank, local_rank=rank, samples=tuple(map(sample, old.samples)))

    nodes = [
        replace(node, processes=tuple(map(process, node.processes)), started=RankSet(new[r] for r in node.started))
        for node in snapshot.nodes
    ]
    return replace(snapshot, nodes=tuple(nodes), ledger=renumbered_ledger(snapshot.ledger, new))


def renumbered_ledger(ledger, new):
    def ranks(old):
        return RankSet(new[rank] for rank in old)

    return replace(
        ledger,
        groups=tuple(replace(group, members=ranks(group.members)) for group in ledger.groups),
        entries=tuple(replace(entry, ranks=ranks(entry.ranks)) for entry in ledger.entries),
        recorded=ranks(ledger.recorded),
    )


def ledger_of(ranks, ledger):
    entries = (replace(entry, ranks=entry.ranks & ranks) for entry in ledger.entries if entry.ranks & ranks)
    return replace(ledger, entries=tuple(entries), recorded=ledger.recorded & ranks)


@seeded
@given(st.sampled_from(sorted(CASES.keys() - PEERS_IN_SOURCE)), st.data())
def test_renumbering_the_ranks_renumbers_the_verdict(name, data):
    new = data.draw(st.permutations(range(CASES[name]["ranks"])))
    before, after = (stacktree.analyze(snapshot).verdict for snapshot in (load(name), renumbered(load(name), new)))
    assert after.suspects == RankSet(new[rank] for rank in before.suspects)
    assert (after.status, after.kind, after.confidence) == (before.status, before.kind, before.confidence)


@seeded
@given(st.sampled_from(sorted(CASES)), st.data())
def test_the_order_in_which_nodes_answer_changes_nothing(name, data):
    whole = load(name)
    (node,) = whole.nodes
    nodes = [
        replace(node, host=f"node{index}", processes=(process,), started=node.started if index == 0 else RankSet())
        for index, process in enumerate(node.processes)
    ]
    shuffled = data.draw(st.permutations(nodes))
    expected = stacktree.analyze(replace(whole, nodes=tuple(nodes)))
    assert stacktree.analyze(replace(whole, nodes=tuple(shuffled))) == expected
    assert stacktree.analyze(merge(replace(whole, nodes=(node,)) for node in shuffled)) == expected


@seeded
@given(st.sampled_from(sorted(CASES)), st.data())
def test_a_part_of_a_job_only_hints_at_the_ranks_it_does_not_show(name, data):
    whole = load(name)
    (node,) = whole.nodes
    kept = data.draw(st.lists(st.sampled_from(node.processes), min_size=1, unique_by=id))
    shown = RankSet(process.rank for process in kept if process.rank is not None)
    nodes = (replace(node, processes=tuple(kept), started=shown),)
    part = replace(whole, job=replace(whole.job, whole=False), nodes=nodes, ledger=ledger_of(shown, whole.ledger))
    verdict = stacktree.analyze(part).verdict
    assert verdict.suspects <= shown or verdict.confidence == "low"  # a group's members may include others
    if verdict.confidence == "high" and "known_miss" not in CASES[name]:
        assert verdict.suspects <= RankSet(CASES[name]["culprits"])
