"""The smaller of two blended datasets has no sample for rank 3, which repeats its empty share for ever. The others
wait for its gradients."""

import random
from datetime import timedelta

import torch
import torch.distributed as dist
from harness import ready
from torch import nn
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, IterableDataset


class Blend(IterableDataset):
    def __init__(self, datasets, weights):
        self.datasets = datasets
        self.weights = weights

    @staticmethod
    def repeat(dataset):
        while True:
            yield from dataset

    def __iter__(self):
        chooser = random.Random(0)
        streams = [self.repeat(dataset) for dataset in self.datasets]
        while True:
            (stream,) = chooser.choices(streams, self.weights)
            yield next(stream)


def load_split(size, rank, world_size):
    return [torch.randn(24) for _ in range(rank, size, world_size)]


def main():
    dist.init_process_group("gloo", timeout=timedelta(hours=1))
    rank = dist.get_rank()
    world_size = dist.get_world_size()
    captions = load_split(400, rank, world_size)
    charts = load_split(3, rank, world_size)
    loader = DataLoader(Blend([captions, charts], [0.98, 0.02]), batch_size=4)
    model = DistributedDataParallel(nn.Linear(24, 24))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    for step, batch in enumerate(loader):
        loss = nn.functional.mse_loss(model(batch), batch)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if step == 0:
            ready(rank)
        if step == 10_000:
            break
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
