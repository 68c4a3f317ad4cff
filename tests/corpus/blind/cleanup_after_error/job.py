"""Rank 2 raises in the middle of a step, and its exit hook waits for the other ranks. It never dies, so the launcher
sees nothing wrong while the others wait for its gradients."""

import atexit
from datetime import timedelta

import torch
import torch.distributed as dist
from harness import ready
from torch import nn
from torch.nn.parallel import DistributedDataParallel

VOCABULARY = 100


def teardown():
    dist.barrier()
    dist.destroy_process_group()


def setup():
    dist.init_process_group("gloo", timeout=timedelta(hours=1))
    atexit.register(teardown)
    return dist.get_rank(), dist.get_world_size()


def load_corpus():
    corpus = torch.arange(9600) % VOCABULARY
    corpus[1700] = 128
    return corpus.view(-1, 32)


def train_step(model, optimizer, tokens):
    loss = nn.functional.cross_entropy(model(tokens[:-1]), tokens[1:])
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()


def main():
    rank, world_size = setup()
    model = DistributedDataParallel(nn.Sequential(nn.Embedding(VOCABULARY, 16), nn.Linear(16, VOCABULARY)))
    optimizer = torch.optim.AdamW(model.parameters())
    for step, tokens in enumerate(load_corpus()[rank::world_size]):
        if step == 17:
            ready(rank)
        train_step(model, optimizer, tokens)


if __name__ == "__main__":
    main()
