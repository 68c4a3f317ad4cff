"""A gloo job whose rank 1 pauses in step 3 until someone writes to the pipe `go`."""

import itertools
import os
import time

import torch
import torch.distributed as dist

port = 29701
dist.init_process_group("gloo")
for step in itertools.count():
    if step == 3:
        print("paused")
    if step == 3 and dist.get_rank() == 1:
        os.read(os.open("go", os.O_RDONLY), 1)
    dist.all_reduce(torch.ones(4))
    time.sleep(0.05)
