"""The arithmetic and the reasoning of `check collectives`, at sizes that no test could start."""

from collections import Counter
from itertools import combinations

import pytest
import torch

from stacktree.checks.collectives import launcher_env, pairs, plan, standalone, values
from stacktree.checks.collectives.observations import Observations
from stacktree.checks.collectives.summary import summarise
from stacktree.checks.result import CheckProblem, Result
from stacktree.checks.units import GB, KB, MB


@pytest.mark.parametrize("name", plan.DTYPES)
@pytest.mark.parametrize("ranks", [1, 2, 32, 33, 1000])
def test_sums_are_exact_in_any_order(name, ranks):
    dtype = getattr(torch, name)
    terms = [values.term(rank, ranks, dtype).to(dtype) for rank in range(ranks)]
    assert all(term[:256].any() for term in terms)
    for ordered in (terms, terms[::-1]):
        assert torch.equal(sum(ordered).long(), values.total(ranks, dtype))


def test_sums_stay_below_rounding_in_a_huge_job():
    assert 0 < values.total(100_000, torch.bfloat16).min() <= values.total(100_000, torch.bfloat16).max() <= 256


def test_parts_of_a_gather_differ():
    assert len(values.parts(4096, torch.bfloat16, 8).unique(dim=0)) == 4096


def test_bus_bandwidth_as_in_nccl_tests():
    assert plan.bus_bandwidth("all_reduce", 10**9, 1e4, 8) == pytest.approx(175)
    assert plan.bus_bandwidth("all_gather", 10**9, 1e4, 8) == pytest.approx(87.5)
    assert plan.bus_bandwidth("reduce_scatter", 10**9, 1e4, 2) == pytest.approx(50)


def member(host, gpu="", free=64 * GB):
    return plan.RankInfo(host, 1, gpu, free, plan.DTYPES, 128 * MB)


def test_sizes_fit_the_rank_with_least_memory():
    assert list(plan.sizes(128 * MB)) == [KB, 8 * KB, 64 * KB, 512 * KB, 4 * MB, 32 * MB, 128 * MB]
    assert plan.fitting_size({0: member("a", "0"), 1: member("a", "1")}) == 128 * MB
    assert plan.fitting_size({0: member("a", "0"), 1: member("a", "1", 300 * MB)}) == 32 * MB
    assert plan.fitting_size({rank: member("a", free=300 * MB) for rank in range(2)}) == 16 * MB


def cluster(hosts, each):
    return {rank: f"n{rank // each}" for rank in range(hosts * each)}


@pytest.mark.parametrize(("hosts", "each"), [(1, 1), (1, 2), (1, 7), (1, 8), (3, 1), (8, 1), (5, 4), (512, 8)])
def test_the_schedule(hosts, each):
    rounds = pairs.schedule(cluster(hosts, each))
    assert len(rounds) <= 2 * pairs.MAX_ROUNDS
    assert all(max(Counter(rank for pair in matches for rank in pair).values()) == 1 for matches in rounds)
    met = [pair for matches in rounds for pair in matches]
    assert len(met) == len(set(met))
    if hosts <= 8:
        wanted = {
            (a, b) for a, b in combinations(range(hosts * each), 2) if a // each == b // each or not (a - b) % each
        }
        assert set(met) == wanted


def blamed(hosts, each, is_bad, bad):
    observations = Observations(
        hosts * each, {rank: member(host, str(rank)) for rank, host in cluster(hosts, each).items()}
    )
    for a, b in (pair for matches in pairs.schedule(observations.hosts) for pair in matches):
        observations.links[a, b] = bad if is_bad(a, b) else pairs.PairResult(300 if a // each == b // each else 20)
    observations.slow = pairs.slow(observations.links, observations.hosts, on_gpus=True)
    return [(problem.ranks, problem.hosts) for problem in summarise(observations).problems]


@pytest.mark.parametrize(
    "bad", [pairs.PairResult(2), pairs.PairResult(None, "timeout", "no result")], ids=["slow", "dead"]
)
@pytest.mark.parametrize(
    ("hosts", "each", "is_bad", "expected"),
    [
        (4, 2, lambda a, b: False, []),
        (3, 1, lambda a, b: 2 in (a, b), [("2", "n2")]),
        (64, 8, lambda a, b: (a // 8 == 9) != (b // 8 == 9), [("72-79", "n9")]),  # a host's network
        (4, 8, lambda a, b: a // 8 == b // 8 == 1, [("8-15", "n1")]),  # a host's NVSwitch
        (4, 8, lambda a, b: 11 in (a, b), [("11", "n1")]),  # a GPU
        (4, 1, lambda a, b: (a, b) == (1, 3), [("1,3", "n[1,3]")]),  # a route
        (2, 8, lambda a, b: (a, b) == (3, 11), [("3,11", "n[0-1]")]),  # a rail: either end may be at fault
        (8, 1, lambda a, b: bool({2, 5} & {a, b}), [("2", "n2"), ("5", "n5")]),
    ],
)
def test_bad_pairs_point_at_what_they_share(hosts, each, is_bad, expected, bad):
    assert blamed(hosts, each, is_bad, bad) == expected


def test_nobody_is_blamed_for_a_mixed_topology_or_when_all_fail():
    assert blamed(1, 8, lambda a, b: a // 4 != b // 4 and b - a != 4, pairs.PairResult(20)) == []
    assert blamed(4, 1, lambda a, b: True, pairs.PairResult(None, "error", "no route")) == [("", "")]


P2P, PLUGIN, IB = standalone.FEATURES_OFF


@pytest.mark.parametrize(
    ("passes", "cure", "runs"),
    [
        (lambda settings, run: IB in settings, [IB], 6),
        (lambda settings, run: {PLUGIN, IB} <= set(settings), [PLUGIN, IB], 9),
        (lambda settings, run: len(settings) == 3, [P2P, PLUGIN, IB], 9),
        (lambda settings, run: False, [], 2),
        (lambda settings, run: run > 1, [], 3),  # a fault that went away has no cure
    ],
)
def test_the_smallest_cure(monkeypatch, passes, cure, runs):
    tried = []

    def run(ranks, status, options, settings):
        tried.append(settings)
        return Result(check="", scope="", problems=[] if passes(settings, len(tried)) else [CheckProblem("error", "")])

    monkeypatch.setattr(standalone, "_run", run)
    result = standalone.check(2, plan.Options(), print, print)
    assert (result.passed, list(result.details.get("cure", [])), len(tried)) == (False, cure, runs)


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({"SLURM_PROCID": "0", "SLURM_NTASKS": "8"}, None),  # a batch script
        ({"SLURM_PROCID": "0", "SLURM_STEP_NUM_TASKS": "1"}, None),
        ({"SLURM_PROCID": "5", "SLURM_STEP_NUM_TASKS": "8", "SLURM_LOCALID": "1"}, (5, 8, 1)),
        (
            {"SLURM_PROCID": "1", "SLURM_STEP_NUM_TASKS": "2", "RANK": "9", "WORLD_SIZE": "16", "LOCAL_RANK": "1"},
            (9, 16, 1),
        ),
    ],
)
def test_the_place_from_a_launcher(monkeypatch, variables, expected):
    monkeypatch.setattr("os.environ", variables)
    assert launcher_env.place() == expected
