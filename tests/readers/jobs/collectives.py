"""Rank 2 goes wrong at step 3, in the way that the argument names."""

import os
import signal
import sys
import time
from datetime import timedelta

import torch
import torch.distributed as dist

FAULT, RANK = sys.argv[1], int(os.environ["RANK"])


def sync_gradients(fault, groups):
    grad = torch.ones(0 if fault == "size" else 8, dtype=torch.int32 if fault == "dtype" else torch.float32)
    if fault in ("late", "timeout"):
        time.sleep(3600)
    if fault == "exception":
        raise ValueError("the batch is empty")
    if fault == "memory":
        torch.empty(1 << 50)
    if fault == "killed":
        os.kill(os.getpid(), signal.SIGKILL)
    if fault == "operation":
        dist.broadcast(grad, 0, group=groups["data"])
    dist.all_reduce(grad, group=groups["expert" if fault == "group" else "data"])


def main():
    dist.init_process_group("gloo")
    timeout = timedelta(seconds=5 if FAULT == "timeout" else 1800)
    groups = {name: dist.new_group(group_desc=name, timeout=timeout) for name in ("data", "expert")}
    pair = [dist.new_group(ranks, group_desc="pair") for ranks in ([0, 1], [2, 3])][RANK // 2]
    for step in range(100):
        if step == 3:
            print("ready", RANK, os.getpid(), flush=True)
        if step == 3 and (FAULT, RANK) == ("chain", 2):
            time.sleep(3600)
        dist.all_reduce(torch.ones(2), group=pair)
        if step == 3 and (FAULT, RANK) == ("dtype", 0):
            time.sleep(3600)  # gloo would let two types of one width pass
        sync_gradients(FAULT if (RANK, step) == (2, 3) else "", groups)


main()
