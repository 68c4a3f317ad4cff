"""The checks inside a training script. One real job of three ranks serves all that need several."""

import gc
import json
import math
import os
import shutil
import sys
from pathlib import Path

import pytest
import torch

from stacktree import UsageError
from stacktree.checks import NaNGuard, collectives_alive
from stacktree.checks.checkpoint.survey import survey


@pytest.mark.live
def test_a_job_that_uses_them_all(tmp_path, start_ranks):
    jobs = start_ranks([sys.executable, Path(__file__).with_name("jobs") / "training.py"], 3)
    assert [job.wait() for job in jobs] == [0, 0, 0], [job.output() for job in jobs]
    seen = [json.loads((tmp_path / f"rank{rank}.json").read_text()) for rank in range(3)]
    logs = [(tmp_path / f"rank{rank}.log").read_text() for rank in range(3)]
    assert_preflight(seen, [job.output() for job in jobs])
    assert_alive(seen, logs)
    assert_guard(seen, logs)
    assert_checkpoint(tmp_path / "checkpoint")


def assert_preflight(seen, outputs):
    assert [output.count("PASSED  collectives, 3 ranks") for output in outputs] == [1, 0, 0]
    for each in seen:
        assert each["before"] is True
        [problem] = each["spoilt"]
        assert (problem["kind"], problem["ranks"]) == ("wrong-result", "2")
        assert "in 1 of 9 cases. The first was the all_reduce of 1 KB in bfloat16: value 7 is inf" in problem["message"]


def assert_alive(seen, logs):
    assert [each["alive"] for each in seen] == [[True, False, True]] * 3
    assert "did not come in time" in logs[0] or "no answer within 1.5 s" in logs[0]
    assert "came after the others had given up" in logs[1] or "no answer within 1.5 s" in logs[1]
    assert [each["out of step"] for each in seen] == [False, False, False]


def assert_guard(seen, logs):
    training = seen[0]["training"]
    assert [each["training"] for each in seen] == [training] * 3
    assert all(map(math.isfinite, training["weights"]))
    assert training["steps"] == [
        [True, 0, False],
        [False, 0, False],
        [False, 0, True],
        [True, 3, False],
        [True, 4, False],
    ]
    assert training["history"] == [[1, "1", True, "module.1.bias"], [2, "2", False, "module.0.bias"]]
    assert "Step 2: non-finite gradient of module.0.bias on rank 2. All ranks skip it." in logs[0]
    assert "in a row: 2. Roll back to a checkpoint from step 0" in logs[0]
    assert "Step" not in logs[1]
    assert {each["raised"] for each in seen} == {"Step 40: non-finite loss on rank 0."}


def assert_checkpoint(folder):
    def problems():
        return [(each.kind, each.ranks) for each in survey(lambda doing: None, str(folder)).problems]

    assert problems() == [("non-finite", "2")]
    shutil.copy(folder / "__0_0.distcp", folder / "__2_0.distcp")
    os.truncate(folder / "__1_0.distcp", (folder / "__1_0.distcp").stat().st_size * 3 // 4)
    assert problems()[0] == ("truncated", "1")
    (folder / "__0_0.distcp").unlink()
    assert problems()[:2] == [("missing", "0"), ("truncated", "1")]
    (folder / ".metadata").unlink()
    assert problems() == [("truncated", "1"), ("missing", "0"), ("missing", "")]


def test_warn_takes_the_step_and_history_is_bounded(caplog):
    guard = NaNGuard(action="warn", history=2)
    assert [guard.check(torch.tensor(math.nan)) for _ in range(5)] == [True] * 5
    assert [incident.step for incident in guard.history] == [3, 4]
    assert (guard.last_good_step, guard.should_roll_back) == (None, True)
    assert "Roll back to a checkpoint from the start" in caplog.messages[-1]


def test_large_gradients_are_finite_and_sparse_ones_are_seen():
    model = torch.nn.Embedding(4, 8, sparse=True)
    guard = NaNGuard(model)
    (model(torch.tensor([1])) * 3e38).sum().backward()
    assert guard.check()
    (model(torch.tensor([2])) * math.inf).sum().backward()
    assert not guard.check()
    assert (guard.history[0].parameter, model.weight.grad) == ("weight", None)


def test_a_guard_takes_its_hooks_along():
    model = torch.nn.Linear(1, 1)
    guard = NaNGuard(model)
    assert model.weight._backward_hooks
    del guard
    gc.collect()
    assert not model.weight._backward_hooks


@pytest.mark.parametrize(
    "misuse",
    [
        lambda: NaNGuard(action="ignore"),
        lambda: NaNGuard(rollback_after=0),
        lambda: collectives_alive(0),
        collectives_alive,
    ],
)
def test_misuse_is_explained(misuse):
    with pytest.raises(UsageError):
        misuse()
