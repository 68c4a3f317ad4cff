"""Rank 5 never gets its batch; the others wait for it in all_reduce."""

import time

import torch
import torch.distributed as dist


def load_batch(rank):
    if rank == 5:
        time.sleep(3600)
    return torch.ones(8)


def main():
    dist.init_process_group("gloo")
    dist.barrier()
    print("ready")
    dist.all_reduce(load_batch(dist.get_rank()))


main()
