"""Rank 1 forks its validation worker while another thread holds the decoder's lock, so the worker can never take it.
Rank 1 waits for a batch and rank 0 waits to sum the validation loss."""

import threading
import time
from datetime import timedelta

import torch
import torch.distributed as dist
from harness import ready
from torch import nn
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, Dataset

CODECS = [["jpeg"], ["jpeg", "png", "webp", "tiff"]]


class Decoder:
    def __init__(self):
        self.guard = threading.Lock()
        self.tables = {"jpeg": 1.0}

    def register(self, codecs):
        with self.guard:
            for codec in codecs:
                if codec not in self.tables:
                    time.sleep(2)  # Stands for loading the codec's library.
                    self.tables[codec] = 1.0

    def decode(self, index):
        with self.guard:
            scale = self.tables["jpeg"]
        return torch.full((48,), scale * index / 64)


class Images(Dataset):
    def __init__(self, decoder):
        self.decoder = decoder

    def __len__(self):
        return 64

    def __getitem__(self, index):
        return self.decoder.decode(index)


@torch.no_grad()
def validate(model, loader):
    total = torch.zeros(())
    for images in loader:
        total += nn.functional.mse_loss(model(images), images)
    dist.all_reduce(total)
    return total.item()


def main():
    dist.init_process_group("gloo", timeout=timedelta(hours=1))
    rank = dist.get_rank()
    model = DistributedDataParallel(nn.Linear(48, 48))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    decoder = Decoder()
    train_loader = DataLoader(Images(decoder), batch_size=8)
    val_loader = DataLoader(Images(decoder), batch_size=8, num_workers=1, multiprocessing_context="fork")
    for epoch in range(10):
        for images in train_loader:
            optimizer.zero_grad()
            nn.functional.mse_loss(model(images), images).backward()
            optimizer.step()
        warmup = threading.Thread(target=decoder.register, args=(CODECS[rank],))
        warmup.start()
        warmup.join(timeout=1)
        ready(rank)
        print(epoch, validate(model.module, val_loader))
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
