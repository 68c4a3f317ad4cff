"""`worlds.py SIZE COUNT [titled]` forks COUNT torch worlds of SIZE ranks, which no variable or argument numbers.

Each rank forks a worker, which inherits its tables.
"""

import os
import sys
import time

import torch.distributed as dist

size, count = int(sys.argv[1]), int(sys.argv[2])
for index in reversed(range(size * count)):
    if os.fork() == 0:
        dist.init_process_group(
            "gloo", f"file://{os.getcwd()}/store{index // size}", rank=index % size, world_size=size
        )
        if "titled" in sys.argv:
            import setproctitle

            setproctitle.setproctitle(f"VLLM::Worker_DP{2 + index // size}_TP{index % size}")
        dist.new_group(list(range(size)))
        if os.fork():
            os.write(1, f"rank {dist.get_rank()} is pid {os.getpid()} on {os.uname().nodename}\n".encode())
        break
time.sleep(3600)
