"""The first rank of each node, 0 and 2, copies the staged checkpoint to a slow mount for over ten minutes. The other
ranks wait on a separate group to learn whether the copy worked."""

import time
from datetime import timedelta
from pathlib import Path

import torch
import torch.distributed as dist
from harness import ready
from torch import nn
from torch.nn.parallel import DistributedDataParallel

RANKS_PER_NODE = 2
BLOCK_BYTES = 512
BYTES_PER_SECOND = 2048


def copy_file(source, target):
    with source.open("rb") as reader, target.open("wb", buffering=0) as writer:
        while block := reader.read(BLOCK_BYTES):
            writer.write(block)
            time.sleep(len(block) / BYTES_PER_SECOND)  # Stands for the mount's bandwidth.


def any_rank_failed(failed, group):
    flag = torch.tensor(int(failed))
    dist.all_reduce(flag, op=dist.ReduceOp.MAX, group=group)
    return bool(flag)


def save_checkpoint(model, rank, group):
    node, local_rank = divmod(rank, RANKS_PER_NODE)
    stage = Path(f"stage{node}")
    output = Path("output")
    stage.mkdir(exist_ok=True)
    output.mkdir(exist_ok=True)
    torch.save(model.module.state_dict(), stage / f"shard{rank}.pt")
    dist.barrier(group)
    ready(rank)
    failed = False
    if local_rank == 0:
        try:
            for path in sorted(stage.iterdir()):
                copy_file(path, output / path.name)
        except OSError:
            failed = True
    if any_rank_failed(failed, group):
        raise RuntimeError("could not copy the checkpoint")


def main():
    dist.init_process_group("gloo", timeout=timedelta(hours=1))
    save_group = dist.new_group(backend="gloo", timeout=timedelta(hours=2))
    model = DistributedDataParallel(nn.Linear(512, 512))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    for step in range(1, 31):
        optimizer.zero_grad()
        model(torch.randn(4, 512)).square().mean().backward()
        optimizer.step()
        if step % 10 == 0:
            save_checkpoint(model, dist.get_rank(), save_group)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
