"""After a resume every rank silently reads and drops the batches that it has already trained on. No rank waits for
another, and the skipping takes well over five minutes."""

import time
from datetime import timedelta

import torch
import torch.distributed as dist
from harness import ready
from torch import nn
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, Dataset

VOCABULARY = 200


class Lines(Dataset):
    def __len__(self):
        return 8_000_000

    def __getitem__(self, index):
        time.sleep(0.002)  # Stands for the read from disk.
        text = f"line {index} of the training corpus " * 40
        return torch.tensor([ord(letter) % VOCABULARY for letter in text[:1024]])


def train(model, optimizer, loader, steps_trained):
    for step, tokens in enumerate(loader):
        # Keep the order of the data the same as in an unbroken run.
        if step < steps_trained:
            continue
        logits = model(tokens[:, :-1])
        loss = nn.functional.cross_entropy(logits.transpose(1, 2), tokens[:, 1:])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()


def main():
    dist.init_process_group("gloo", timeout=timedelta(hours=6))
    rank = dist.get_rank()
    model = DistributedDataParallel(nn.Sequential(nn.Embedding(VOCABULARY, 8), nn.Linear(8, VOCABULARY)))
    optimizer = torch.optim.AdamW(model.parameters())
    dataset = Lines()
    loader = DataLoader(dataset, batch_size=4, sampler=range(rank, len(dataset), dist.get_world_size()))
    ready(rank)
    train(model, optimizer, loader, steps_trained=660_000)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
