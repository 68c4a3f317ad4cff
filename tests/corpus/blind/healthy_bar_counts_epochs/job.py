"""The progress bar counts epochs, and one epoch on the CPU takes well over five minutes. The bar stays at zero while
the batches advance."""

import os
from datetime import timedelta

import torch
import torch.distributed as dist
import torch.multiprocessing as mp
from harness import ready
from torch import nn
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, Dataset
from tqdm import tqdm

VOCABULARY = 500


class Prompts(Dataset):
    def __len__(self):
        return 4_000_000

    def __getitem__(self, index):
        tokens = torch.randint(VOCABULARY, (64,))
        return tokens, tokens.float().mean() / VOCABULARY


class LengthPredictor(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(VOCABULARY, 64)
        self.encoder = nn.TransformerEncoderLayer(64, 4, 128, batch_first=True)
        self.head = nn.Linear(64, 1)

    def forward(self, tokens):
        return self.head(self.encoder(self.embedding(tokens))[:, 0]).squeeze(1)


def train(rank, world_size):
    dist.init_process_group("gloo", rank=rank, world_size=world_size, timeout=timedelta(hours=1))
    dataset = Prompts()
    loader = DataLoader(dataset, batch_size=16, sampler=range(rank, len(dataset), world_size))
    model = DistributedDataParallel(LengthPredictor())
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4)
    ready(rank)
    for epoch in tqdm(range(6), disable=rank != 0):
        for tokens, lengths in loader:
            loss = nn.functional.mse_loss(model(tokens), lengths)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
    dist.destroy_process_group()


if __name__ == "__main__":
    os.environ["MASTER_ADDR"] = "127.0.0.1"
    os.environ["MASTER_PORT"] = "29612"
    mp.spawn(train, args=(2,), nprocs=2)
