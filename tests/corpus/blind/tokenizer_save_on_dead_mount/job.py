"""Every rank writes the tokenizer at a checkpoint, and the file share stops answering on the node of ranks 2 and 3.
Ranks 0 and 1 finish and wait in the barrier."""

import json
from datetime import timedelta

import torch
import torch.distributed as dist
from harness import never_answered, ready
from torch import nn
from torch.nn.parallel import DistributedDataParallel

RANKS_PER_NODE = 2


class Tokenizer:
    def __init__(self):
        self.vocabulary = {letter: index for index, letter in enumerate(" abcdefghijklmnopqrstuvwxyz")}

    def encode(self, text):
        return torch.tensor([self.vocabulary[letter] for letter in text])

    def save_pretrained(self, path):
        with open(path, "w") as file:
            json.dump(self.vocabulary, file)


def shared_path(name, node):
    return name if node == 0 else never_answered(name)


def save_checkpoint(model, tokenizer, rank):
    torch.save(model.module.state_dict(), f"model-{rank}.pt")
    tokenizer.save_pretrained(shared_path("tokenizer_config.json", rank // RANKS_PER_NODE))
    dist.barrier()


def main():
    dist.init_process_group("gloo", timeout=timedelta(hours=1))
    rank = dist.get_rank()
    tokenizer = Tokenizer()
    model = DistributedDataParallel(nn.Sequential(nn.Embedding(27, 16), nn.Linear(16, 27)))
    optimizer = torch.optim.AdamW(model.parameters())
    for step in range(1, 1001):
        tokens = tokenizer.encode("the quick brown fox jumps over the lazy dog")
        loss = nn.functional.cross_entropy(model(tokens[:-1]), tokens[1:])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if step % 20 == 0:
            ready(rank)
            save_checkpoint(model, tokenizer, rank)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
