"""`memory_rank.py hung|moving|large`: gloo ranks that train a small model in five groups, until the recorder is full.

With `large`, a node's eight ranks then pass for a part of a far larger world: its size and members are overwritten.
"""

import ctypes
import os
import struct
import sys
import time
from itertools import count
from types import SimpleNamespace

import torch
import torch.distributed as dist

MODE = sys.argv[1]
RANKS, WORLD = 8 if MODE == "large" else 2, 131_072
STEPS = 10 if MODE == "large" else 420


def pretend_to_be_large(rank: int, groups: list[dist.ProcessGroup]) -> None:
    tables = dist.distributed_c10d._pg_group_ranks
    for group, step in zip(groups, (1, 8, 64, 1024), strict=False):
        tables[group] = {member: index for index, member in enumerate(range(rank % step, WORLD, step))}
    native = ctypes.c_void_p.from_address(id(dist.group.WORLD) + 16).value
    offset = ctypes.string_at(native, 64).index(struct.pack("ii", rank, RANKS))
    ctypes.c_int.from_address(native + offset + 4).value = WORLD


class Trainer:
    def __init__(self, rank: int) -> None:
        self.rank = rank
        self.state = SimpleNamespace(global_step=0)
        self.args = SimpleNamespace(**{f"option_{number}": number for number in range(120)})
        self.model = torch.nn.Sequential(*(torch.nn.Linear(4, 4) for _ in range(8)))
        self.groups = [dist.group.WORLD, *(dist.new_group() for _ in range(4))]

    def train(self) -> None:
        for step in count(1):
            self.state.global_step = step
            if step == STEPS:
                if MODE == "large":
                    pretend_to_be_large(self.rank, self.groups)
                os.write(1, f"{self.rank} {os.getpid()}\n".encode())
                if MODE != "moving" and self.rank == 1:
                    time.sleep(3600)
            self.descend(30)

    def descend(self, depth: int) -> None:
        if depth:
            return self.descend(depth - 1)
        for group in self.groups:
            dist.all_reduce(torch.ones(4, 4), group=group)


for number in range(RANKS):
    if os.fork() == 0:
        dist.init_process_group("gloo", f"file://{os.getcwd()}/store", rank=number, world_size=RANKS)
        Trainer(number).train()
time.sleep(3600)
