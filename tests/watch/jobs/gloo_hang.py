"""Rank 1 never comes to the fourth all_reduce."""

import threading

import torch
import torch.distributed as dist


def main():
    dist.init_process_group("gloo")
    for step in range(4):
        if step == 3:
            print(f"anomaly detection: {torch.is_anomaly_enabled()}\n", end="", flush=True)
        if step == 3 and dist.get_rank() == 1:
            threading.Event().wait()
        dist.all_reduce(torch.ones(2))


main()
