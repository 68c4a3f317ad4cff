"""A DDP job that uses each check of the training loop, and writes what it saw to `rank<N>.json`."""

import json
import logging
import math
import os
import time
from pathlib import Path

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch.distributed.tensor import DTensor, Shard, init_device_mesh

import stacktree
from stacktree.checks import CheckFailed, NaNGuard, collectives_alive

rank, seen = int(os.environ["RANK"]), {}
logging.getLogger("stacktree").addHandler(logging.FileHandler(f"rank{rank}.log"))


def wait_for_files(*names):
    while not all(map(os.path.exists, names)):
        time.sleep(0.02)


def preflight_with_a_bad_receiver():
    real = dist.all_reduce

    def spoiling(tensor, *rest):
        real(tensor, *rest)
        if rank == 2 and tensor.dtype == torch.bfloat16:
            tensor[7] = math.inf

    dist.all_reduce = spoiling
    try:
        stacktree.checks.preflight(max_size=1024)
    except CheckFailed as error:
        return error.result["problems"]
    finally:
        dist.all_reduce = real


def alive_with_a_late_rank():
    answers = [collectives_alive(60)]
    if rank == 1:
        wait_for_files("gave-up-0", "gave-up-2")
    answers.append(collectives_alive(1.5))
    Path(f"gave-up-{rank}").touch()
    wait_for_files("gave-up-1")
    return [*answers, collectives_alive(60)]


def train():
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.Linear(4, 1)))
    guard, optimizer, steps = NaNGuard(model, rollback_after=2), torch.optim.SGD(model.parameters(), lr=0.1), []
    for step in range(5):
        loss = model(torch.ones(2, 4)).sum()
        if (step, rank) == (1, 1):
            loss = loss * math.nan
        if (step, rank) == (2, 2):
            loss = loss + (model.module[0].bias * 0).sqrt().sum()  # a finite loss whose gradient is not
        loss.backward()
        if taken := guard.check(loss):
            optimizer.step()
            optimizer.zero_grad()
        steps.append([taken, guard.last_good_step, guard.should_roll_back])
    return {"steps": steps, "history": list(guard.history), "weights": model.module[0].bias.tolist()}


def raise_together():
    try:
        NaNGuard(action="raise").check(math.inf if rank == 0 else 1.0, step=40)
    except FloatingPointError as error:
        return str(error)


def save_sharded():
    local = torch.full((64, 16), math.nan if rank == 2 else 1.0)
    mesh = init_device_mesh("cpu", [3])
    state = {
        name: DTensor.from_local(data, mesh, [Shard(0)]) for name, data in (("a", local.isnan() * 1.0), ("b", local))
    }
    dcp.save({**state, "step": 4}, checkpoint_id="checkpoint")


def alive_with_a_rank_out_of_step():
    """Rank 1 is in the roll call, but its all-reduce never starts."""
    if rank == 1:
        dist.all_reduce = lambda *_, **__: time.sleep(600)
    return collectives_alive(2)


seen["before"] = stacktree.checks.preflight(max_size=1024)["passed"]
dist.init_process_group("gloo")
seen["spoilt"] = preflight_with_a_bad_receiver()
seen["alive"] = alive_with_a_late_rank()
seen["training"] = train()
seen["raised"] = raise_together()
save_sharded()
seen["out of step"] = alive_with_a_rank_out_of_step()
Path(f"rank{rank}.json").write_text(json.dumps(seen))
wait_for_files(*(f"rank{each}.json" for each in range(3)))
os._exit(0)
