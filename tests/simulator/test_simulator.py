"""The simulator, its dumps and its oracle, on jobs small enough to follow by hand."""

import json
import pickle
from dataclasses import replace
from random import Random

import pytest

from tests.simulator import dumps, oracle
from tests.simulator.job import FAULTS, Fault, run
from tests.simulator.layout import Layout, random_layout
from tests.simulator.properties import PROPERTIES, names_the_smallest_groups
from tests.simulator.scenario import Scenario

# Each rank calls: 0 a barrier, then in each step 1 reduce_scatter, 2 all_gather, 3 all_reduce with a sync.
FOUR = Layout(tensor=1, data=4, pipeline=1, expert=1, microbatches=1, batched=False, queue=4)
PAIR = replace(FOUR, data=2)
# Each rank calls: 0 a barrier, 1 all_gather and 2 reduce_scatter with its neighbour, and so on.
GRID = replace(FOUR, tensor=2, data=2)
# Rank 0 calls: 0 a barrier, 1 send, 2 recv.
STAGES = replace(FOUR, data=1, pipeline=3)
LATER = 600
FULL, WRAPPED, UNFINISHED = (dumps.Style(buffer, "pickle") for buffer in dumps.BUFFERS)


def simulate(layout, *faults):
    return run(layout, [Fault(*fault) for fault in faults], Random(0))


def entries(rank, style, *keys):
    return [tuple(entry[key] for key in keys) for entry in dumps.dump(rank, LATER, style)["entries"]]


@pytest.mark.parametrize("seed", range(30))
def test_a_job_with_no_fault_ends(seed):
    random = Random(seed)
    ranks = run(random_layout(random, random.choice([8, 12, 24])), [], random)
    assert all(rank.done == len(rank.program) for rank in ranks)


def test_the_host_runs_ahead_to_its_bound_or_a_sync():
    for queue, unfinished in [(1, 1), (2, 2), (12, 3)]:
        ranks = simulate(replace(FOUR, queue=queue), ("host-stops", 3, 1))
        assert [len(rank.issued) - rank.done for rank in ranks] == [unfinished, unfinished, unfinished, 0]


@pytest.mark.parametrize(
    ("layout", "faults", "style", "expected"),
    [
        (GRID, [("host-stops", 3, 2)], UNFINISHED, [({3}, False)]),
        (GRID, [("device-stops-inside", 3, 2)], UNFINISHED, [({3}, False)]),
        (GRID, [("device-stops-before", 3, 2)], FULL, [({2, 3}, False)]),
        (FOUR, [("device-stops-before", 3, 2)], FULL, [({0, 1, 2, 3}, False)]),
        (STAGES, [("device-stops-inside", 0, 1)], FULL, [({0, 1}, False)]),
        (STAGES, [("device-stops-inside", 0, 1)], UNFINISHED, [({0, 1}, False)]),
        (FOUR, [("skips", 1, 2)], FULL, [({1}, False)]),
        (FOUR, [("other-group", 1, 1)], FULL, [({1}, False)]),
        (FOUR, [("other-operation", 1, 1)], FULL, [({1}, False)]),
        (PAIR, [("other-size", 1, 1)], FULL, [({0, 1}, False)]),
        (PAIR, [("other-size", 1, 4)], FULL, [({0, 1}, True)]),
        (PAIR, [("other-size", 1, 4)], UNFINISHED, [({0, 1}, False)]),
        (GRID, [("other-size", 1, 1)], FULL, [({0, 1}, True)]),
        (FOUR, [("host-stops", 1, 1), ("host-stops", 2, 1)], FULL, [({1}, False), ({2}, False)]),
        (FOUR, [("host-stops", 1, 1), ("host-stops", 2, 2)], FULL, [({1}, False)]),
    ],
)
def test_what_the_dumps_tell_apart(layout, faults, style, expected):
    roots = oracle.roots(simulate(layout, *faults), LATER, style)
    assert sorted(roots, key=lambda root: min(root.group)) == expected


@pytest.mark.parametrize("injection", [*FAULTS, "two"])
def test_every_root_holds_a_faulty_rank(injection):
    for seed in range(15):
        scenario = Scenario(injection, seed)
        assert scenario.roots, scenario.command
        assert all(root.group & scenario.faulty for root in scenario.roots), scenario.command


def test_only_the_true_verdict_keeps_the_properties():
    scenario = Scenario("host-stops", 0)
    [rank] = scenario.faulty
    other = (rank + 1) % scenario.layout.ranks
    true = {"status": "hung", "kind": "straggler", "confidence": "medium", "suspects": str(rank)}
    assert all(holds(scenario, true) for holds in PROPERTIES)
    for suspects in ("", str(other), f"{rank},{other}"):
        assert not names_the_smallest_groups(scenario, true | {"suspects": suspects})
    for change in ({"status": "progressing"}, {"kind": "none"}, {"confidence": "low"}):
        assert not all(holds(scenario, true | change) for holds in PROPERTIES)


def test_an_idle_rank_has_no_entries_but_a_status():
    idle = dumps.dump(simulate(FOUR, ("host-stops", 3, 3))[3], LATER, UNFINISHED)
    assert idle["entries"] == []
    assert idle["pg_status"]["1"] == {
        "last_enqueued_collective": 2,
        "last_started_collective": -1,
        "last_completed_collective": 2,
    }
    assert idle["pg_config"]["1"] == {"name": "1", "desc": "DATA_GROUP", "ranks": "[0, 1, 2, 3]"}


def test_only_the_last_entry_of_a_batch_is_retired():
    first = simulate(replace(STAGES, pipeline=2, microbatches=2, batched=True))[0]
    assert entries(first, FULL, "profiling_name", "p2p_seq_id", "op_id", "retired")[3:6] == [
        ("nccl:send 0->1", 2, 2, False),
        ("nccl:recv 0<-1", 2, 3, False),
        ("nccl:coalesced", 2, 3, True),
    ]


def test_a_wrapped_buffer_keeps_the_last_entries():
    rank = simulate(replace(GRID, microbatches=4))[0]
    assert entries(rank, FULL, "record_id")[-40:] == entries(rank, WRAPPED, "record_id")
    assert entries(rank, WRAPPED, "record_id")[0] > (0,)


def test_local_ids_differ_between_stages():
    groups = [entries(rank, FULL, "process_group", "pg_id") for rank in simulate(replace(STAGES, data=2, expert=2))]
    expert_ids = [{pg_id for (_, kind), pg_id in rank if kind == "EXPERT_GROUP"} for rank in groups]
    assert expert_ids == [{5}, {5}, {4}, {4}, {5}, {5}]


def test_both_formats_hold_the_same_calls(tmp_path):
    rank = simulate(GRID, ("host-stops", 3, 2))[0]
    calls = []
    for name, decode in [("pickle", pickle.loads), ("json", json.loads)]:
        dumps.write(tmp_path, rank, LATER, FULL._replace(format=name))
        content = decode((tmp_path / "nccl_trace_rank_0").read_bytes())
        calls.append([(entry["profiling_name"], entry["state"]) for entry in content["entries"]])
    assert calls[0] == calls[1]
    assert calls[0][0] == ("nccl:all_reduce_barrier", "completed")
