"""On one of rank 0's videos the decoder warns about every frame, and nobody reads its stderr pipe. The decoder blocks,
rank 0 waits for a frame and rank 1 waits for its gradients."""

import subprocess
import sys
from datetime import timedelta

import torch
import torch.distributed as dist
from harness import ready
from torch import nn
from torch.nn.parallel import DistributedDataParallel

FRAME_BYTES = 192
DECODER = """
import os, sys
for frame in range(2000):
    if sys.argv[1].endswith(".avi"):
        os.write(2, f"[demuxer] timestamp of frame {frame} is not after that of the frame before it\\n".encode())
    os.write(1, os.urandom(192))
"""
VIDEOS = ["beach.mp4", "city.mp4", "farm.mp4", "lake.mp4", "market.avi", "park.mp4", "road.mp4", "zoo.mp4"]


def read_frames(path):
    command = [sys.executable, "-c", DECODER, path]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        while frame := process.stdout.read(FRAME_BYTES):
            yield list(frame)


def load_clip(path):
    return torch.tensor(list(read_frames(path)))[::100] / 255


def main():
    dist.init_process_group("gloo", timeout=timedelta(hours=1))
    rank = dist.get_rank()
    model = DistributedDataParallel(nn.Linear(FRAME_BYTES, FRAME_BYTES))
    optimizer = torch.optim.Adam(model.parameters())
    for step, path in enumerate(VIDEOS[rank :: dist.get_world_size()]):
        if step == 2:
            ready(rank)
        clip = load_clip(path)
        loss = nn.functional.mse_loss(model(clip[:-1]), clip[1:])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
