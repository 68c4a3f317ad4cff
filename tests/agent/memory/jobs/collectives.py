"""`collectives.py SEED` forks three gloo ranks that make random calls, and then hang: rank 1 stays away.

Rank 0 blocks in an all_reduce. Rank 2 issues it without waiting, and blocks in a barrier of another group.
With `moving`, they never stop. Once the file `dump` exists, each rank writes torch's own dump of its recorder.
"""

import os
import random
import sys
import threading
import time
from itertools import count
from pathlib import Path

import torch
import torch.distributed as dist

DTYPES = (torch.float32, torch.float64, torch.int64, torch.int32, torch.uint8, torch.float16)


def dump_when_asked(rank):
    while not Path("dump").exists():
        time.sleep(0.05)
    Path(f"trace_rank_{rank}").write_bytes(torch._C._distributed_c10d._dump_fr_trace())
    os.write(1, b"dumped\n")


def random_call(chance, rank, groups):
    members, group = chance.choice(groups)
    tensor = torch.ones([chance.randint(1, 3) for _ in range(chance.randint(0, 7))], dtype=chance.choice(DTYPES))
    calls = [
        lambda: dist.all_reduce(tensor, group=group),
        lambda: dist.broadcast(tensor, members[0], group=group),
        lambda: dist.all_gather([tensor.clone() for _ in members], tensor, group=group),
        lambda: dist.barrier(group=group),
    ]
    call = chance.choice(calls)
    if rank in members:
        call()
    return members


def run(rank):
    torch.set_num_threads(1)
    dist.init_process_group("gloo", f"file://{os.getcwd()}/store", rank=rank, world_size=3)
    threading.Thread(target=dump_when_asked, args=(rank,), daemon=True).start()
    trio = dist.new_group([0, 1, 2], group_desc="a trio with a long description")
    ends = dist.new_group([0, 2])
    groups = [([0, 1, 2], trio), ([0, 2], ends)]
    dist.barrier()
    if rank < 2:  # gloo's status counts these too, but not on rank 2
        (dist.recv if rank else dist.send)(torch.ones(1), 1 - rank, group=trio)
    chance = random.Random(sys.argv[1])
    if "moving" in sys.argv:
        os.write(1, b"ready\n")
    made = [random_call(chance, rank, groups) for _ in (count() if "moving" in sys.argv else range(40))]
    os.write(1, f"ready after {made.count([0, 1, 2])} and {made.count([0, 2])} calls\n".encode())
    gradient = torch.ones(3, 5, dtype=torch.bfloat16)
    if rank == 0:
        dist.all_reduce(gradient, group=trio)  # blocks
    elif rank == 2:
        dist.all_reduce(gradient, group=trio, async_op=True)
        dist.barrier(group=ends)
    time.sleep(3600)


for number in range(3):
    if os.fork() == 0:
        run(number)
time.sleep(3600)
