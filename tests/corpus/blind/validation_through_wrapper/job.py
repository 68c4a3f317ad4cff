"""Rank 0 validates alone through the DDP wrapper, whose forward pass broadcasts the batch norm buffers. Rank 1 waits
in a barrier instead."""

import os
from datetime import timedelta

import torch
import torch.distributed as dist
import torch.multiprocessing as mp
from harness import ready
from torch import nn
from torch.nn.parallel import DistributedDataParallel


def build_classifier():
    return nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.Flatten(), nn.Linear(144, 10))


def image_batches(count):
    return [(torch.randn(8, 3, 8, 8), torch.randint(10, (8,))) for _ in range(count)]


def validate(model, loader):
    model.eval()
    correct = 0
    with torch.no_grad():
        for images, labels in loader:
            correct += (model(images).argmax(1) == labels).sum().item()
    return correct


def worker(gpu, world_size):
    dist.init_process_group("gloo", rank=gpu, world_size=world_size, timeout=timedelta(hours=1))
    model = DistributedDataParallel(build_classifier())
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    train_loader = image_batches(20)
    valid_loader = image_batches(5)
    for epoch in range(30):
        model.train()
        for images, labels in train_loader:
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(images), labels).backward()
            optimizer.step()
        ready(gpu)
        if gpu == 0:
            print(f"epoch {epoch}: {validate(model, valid_loader)} correct")
        dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    os.environ["MASTER_ADDR"] = "127.0.0.1"
    os.environ["MASTER_PORT"] = "29611"
    mp.spawn(worker, args=(2,), nprocs=2)
