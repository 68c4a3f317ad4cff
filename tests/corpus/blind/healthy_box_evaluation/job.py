"""Rank 0 scores the gathered detections for every image and category, which takes well over five minutes. The others
wait for it to broadcast the result."""

from datetime import timedelta

import numpy as np
import torch
import torch.distributed as dist
from harness import ready
from torch import nn
from torch.nn.parallel import DistributedDataParallel

IMAGES = 20_000
CATEGORIES = 1200


def overlaps(boxes, truths):
    low = np.maximum(boxes[:, None, :2], truths[None, :, :2])
    high = np.minimum(boxes[:, None, :2] + boxes[:, None, 2:], truths[None, :, :2] + truths[None, :, 2:])
    shared = (high - low).clip(0).prod(-1)
    return shared / (boxes[:, None, 2:].prod(-1) + truths[None, :, 2:].prod(-1) - shared)


def evaluate_image(boxes, image_id, category):
    truths = np.random.default_rng([image_id, category]).random((20, 4))
    best = overlaps(boxes, truths).max(0)
    return np.mean([(best > threshold).mean() for threshold in np.linspace(0.5, 0.95, 10)])


def compute_metrics(boxes):
    recall = np.zeros(CATEGORIES)
    for category in range(CATEGORIES):
        for image_id in range(IMAGES):
            recall[category] += evaluate_image(boxes, image_id, category) / IMAGES
    return {"bbox_recall": recall.mean()}


def evaluate(model, rank):
    with torch.no_grad():
        boxes = model(torch.randn(25, 16)).numpy()
    parts = [None] * dist.get_world_size()
    dist.all_gather_object(parts, boxes)
    ready(rank)
    metrics = [compute_metrics(np.concatenate(parts)) if rank == 0 else None]
    dist.broadcast_object_list(metrics)
    return metrics[0]


def main():
    dist.init_process_group("gloo", timeout=timedelta(hours=6))
    model = DistributedDataParallel(nn.Sequential(nn.Linear(16, 4), nn.Sigmoid()))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    for epoch in range(2):
        for step in range(20):
            loss = nn.functional.l1_loss(model(torch.randn(8, 16)), torch.rand(8, 4))
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        print(epoch, evaluate(model.module, dist.get_rank()))
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
