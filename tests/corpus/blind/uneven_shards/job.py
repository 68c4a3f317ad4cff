"""Rank 3 has one batch fewer than the others. It reaches the barrier at the end of the epoch while they wait for
its gradients."""

from datetime import timedelta

import torch
import torch.distributed as dist
from harness import ready
from torch import nn
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, TensorDataset


def build_loader(rank, world_size):
    generator = torch.Generator().manual_seed(0)
    features = torch.randn(387, 16, generator=generator)
    labels = torch.randint(4, (387,), generator=generator)
    shard = TensorDataset(features[rank::world_size], labels[rank::world_size])
    return DataLoader(shard, batch_size=8)


def train_one_epoch(model, loader, optimizer):
    for step, (features, labels) in enumerate(loader):
        if step == 11:
            ready(dist.get_rank())
        loss = nn.functional.cross_entropy(model(features), labels)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()


def main():
    dist.init_process_group("gloo", timeout=timedelta(hours=1))
    rank = dist.get_rank()
    loader = build_loader(rank, dist.get_world_size())
    model = DistributedDataParallel(nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, 4)))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05)
    for epoch in range(10):
        train_one_epoch(model, loader, optimizer)
        dist.barrier()
        if rank == 0:
            torch.save(model.module.state_dict(), f"epoch{epoch}.pt")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
