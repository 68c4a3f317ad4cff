"""Only rank 0 tests the model, but a metric's compute() gathers its state from every rank. The others are already
in the backward pass of the next epoch."""

from datetime import timedelta

import torch
import torch.distributed as dist
from harness import ready
from torch import nn
from torch.nn.parallel import DistributedDataParallel
from torchmetrics import MetricCollection
from torchmetrics.classification import MulticlassAccuracy, MulticlassF1Score

CLASSES = 5


def batches(count):
    for _ in range(count):
        yield torch.randn(16, 20), torch.randint(CLASSES, (16,))


def train(model, optimizer):
    for inputs, targets in batches(15):
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(inputs), targets)
        loss.backward()
        optimizer.step()


@torch.no_grad()
def test(model):
    metrics = MetricCollection([MulticlassAccuracy(CLASSES), MulticlassF1Score(CLASSES)])
    for inputs, targets in batches(4):
        metrics.update(model(inputs), targets)
    return metrics.compute()


def main():
    dist.init_process_group("gloo", timeout=timedelta(hours=1))
    rank = dist.get_rank()
    network = nn.Sequential(nn.Linear(20, 32), nn.Tanh(), nn.Linear(32, CLASSES))
    model = DistributedDataParallel(network)
    optimizer = torch.optim.Adam(model.parameters())
    for epoch in range(20):
        train(model, optimizer)
        ready(rank)
        if rank == 0:
            print(epoch, test(network))
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
