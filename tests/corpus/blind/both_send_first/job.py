"""Two ranks swap their weights, and each sends before it receives. Both sends wait for a receive that is never
posted."""

from datetime import timedelta

import torch
import torch.distributed as dist
from harness import ready
from torch import nn
from torch.nn.utils import parameters_to_vector, vector_to_parameters

LOCAL_STEPS = 25


@torch.no_grad()
def average_with(peer, model):
    mine = parameters_to_vector(model.parameters())
    theirs = torch.empty_like(mine)
    dist.send(mine, dst=peer)
    dist.recv(theirs, src=peer)
    vector_to_parameters((mine + theirs) / 2, model.parameters())


def main():
    dist.init_process_group("gloo", timeout=timedelta(hours=1))
    rank = dist.get_rank()
    model = nn.Sequential(nn.Linear(64, 128), nn.ReLU(), nn.Linear(128, 1))
    for parameter in model.parameters():
        dist.broadcast(parameter.data, src=0)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    for step in range(1, 1001):
        inputs = torch.randn(16, 64)
        loss = nn.functional.mse_loss(model(inputs), inputs.mean(1, keepdim=True))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if step % LOCAL_STEPS == 0:
            ready(rank)
            average_with(1 - rank, model)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
