"""A sharded model trains while a background thread saves checkpoints over a group of its own. At most one save is in
flight, and the steps keep coming."""

import time
from datetime import timedelta

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from harness import ready
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard


class Checkpointer:
    def __init__(self):
        # A second group keeps the save's collectives apart from those of training.
        self.group = dist.new_group(backend="gloo", timeout=timedelta(hours=1))
        self.pending = None

    def wait(self):
        if self.pending is not None:
            self.pending.result()

    def save(self, model, folder):
        self.wait()
        self.pending = dcp.async_save(model.state_dict(), checkpoint_id=folder, process_group=self.group)


def train_step(model, optimizer):
    inputs = torch.randn(8, 48)
    loss = nn.functional.mse_loss(model(inputs), inputs)
    time.sleep(0.4)  # Stands for the time of a large model.
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()


def main():
    dist.init_process_group("gloo", timeout=timedelta(hours=1))
    mesh = init_device_mesh("cpu", (dist.get_world_size(),))
    model = nn.Sequential(*(nn.Sequential(nn.Linear(48, 48), nn.GELU()) for _ in range(3)))
    for block in model:
        fully_shard(block, mesh=mesh)
    fully_shard(model, mesh=mesh)
    optimizer = torch.optim.AdamW(model.parameters())
    checkpointer = Checkpointer()
    for step in range(1, 5001):
        train_step(model, optimizer)
        if step % 10 == 0:
            checkpointer.save(model, f"checkpoints/step{step}")
        if step == 10:
            ready(dist.get_rank())
    checkpointer.wait()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
