"""Rank 0 tokenizes a large corpus while the others wait in a barrier to use its cache. It makes steady progress and
takes well over five minutes."""

import random
import zlib
from collections import Counter
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path

import torch
import torch.distributed as dist
from harness import ready
from torch import nn
from torch.nn.parallel import DistributedDataParallel
from tqdm import tqdm

CACHE = Path("tokens.pt")
DOCUMENTS = 2_000_000
VOCABULARY = 512
WORDS = [f"word{index}" for index in range(5000)]


@contextmanager
def main_process_first(rank):
    if rank > 0:
        dist.barrier()
    yield
    if rank == 0:
        dist.barrier()


def read_document(index):
    return " ".join(random.Random(index).choices(WORDS, k=4000))


def tokenize(text):
    return [zlib.crc32(word.encode()) % VOCABULARY for word in text.split()]


def prepare_dataset():
    if not CACHE.exists():
        counts = Counter()
        for index in tqdm(range(DOCUMENTS), desc="Tokenizing", mininterval=10):
            counts.update(tokenize(read_document(index)))
        torch.save(torch.tensor([float(counts[token]) for token in range(VOCABULARY)]), CACHE)
    return torch.load(CACHE)


def main():
    dist.init_process_group("gloo", timeout=timedelta(hours=6))
    rank = dist.get_rank()
    ready(rank)
    with main_process_first(rank):
        frequencies = prepare_dataset()
    model = DistributedDataParallel(nn.Sequential(nn.Embedding(VOCABULARY, 8), nn.Linear(8, VOCABULARY)))
    optimizer = torch.optim.AdamW(model.parameters())
    for step in range(100):
        tokens = torch.multinomial(frequencies, 32)
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(tokens[:-1]), tokens[1:]).backward()
        optimizer.step()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
