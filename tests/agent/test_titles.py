"""Ranks from the titles of vLLM's and SGLang's workers."""

import os

import pytest

from stacktree.agent import proc
from stacktree.agent.discover import claims
from stacktree.agent.discover.programs import Program


def ranks(titles, env=None):
    stat = proc.stat(os.getpid())
    programs = [Program(stat._replace(pid=pid), (title,), True, env or {}) for pid, title in enumerate(titles)]
    found = claims.from_outside(programs)
    return [found[pid].rank if pid in found else None for pid in range(len(titles))]


@pytest.mark.parametrize(
    "title",
    [
        "VLLM::Worker_PCP{half}_TP{odd}",
        "VLLM::Worker_DP{half}_TP{odd}_DCP{odd}_EP{rank}",
        "VLLM::Worker_DP{half}_PP{odd}",
        "VLLM::EngineCore_DP{rank}",
        "ours::Worker_TP{rank}",
        "sglang::scheduler_ATTN_CP{rank}_TP{rank}",
        "sglang::scheduler_PP0_ATTN_CP{rank}_TP{rank}",
        "sglang::scheduler_DP{half}_MOE_DP{half}_TP{rank}",
    ],
)
def test_four_workers(title):
    assert ranks([title.format(rank=rank, half=rank // 2, odd=rank % 2) for rank in range(4)]) == [0, 1, 2, 3]


def test_a_node_that_has_only_a_later_replica():
    assert ranks([f"VLLM::Worker_DP1_TP{shard}_EP{8 + shard}" for shard in range(8)]) == list(range(8, 16))


def test_an_engine_with_workers_is_no_rank():
    assert ranks(["VLLM::EngineCore_DP0", "VLLM::Worker_DP0_TP0", "VLLM::Worker_DP0_TP1"]) == [None, 0, 1]


def test_a_rank_variable_that_copies_slurms_does_not_hide_the_titles():
    env = {"RANK": "1", "WORLD_SIZE": "2", "SLURM_PROCID": "1", "SLURM_NTASKS": "2", "SLURM_STEP_ID": "0"}
    assert ranks([f"VLLM::Worker_TP{shard}" for shard in range(4, 8)], env) == [4, 5, 6, 7]
