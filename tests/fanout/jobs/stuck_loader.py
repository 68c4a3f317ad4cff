"""Rank 2 never gets its batch at step 3; the others wait for it in all_reduce."""

import threading

import torch
import torch.distributed as dist


def load_batch(step):
    if step == 3 and dist.get_rank() == 2:
        threading.Event().wait()
    return torch.ones(4)


def train():
    for step in range(10):
        print("step", step, flush=True)
        dist.all_reduce(load_batch(step))


dist.init_process_group("gloo")
train()
