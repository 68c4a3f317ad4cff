"""Each rank stops decoding at its own end token, though every forward pass gathers sharded weights. Rank 1 ends first
and goes on to average the rewards while the others wait for its shard."""

from datetime import timedelta

import torch
import torch.distributed as dist
from harness import ready
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

VOCABULARY = 32
EOS = 0
PROMPTS = [[5, 14], [9, 6], [2, 19], [7, 11]]


class Student(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(VOCABULARY, 16)
        self.head = nn.Linear(16, VOCABULARY)

    def forward(self, tokens):
        # The prior makes the untrained model count down, so that it gives whole answers.
        prior = nn.functional.one_hot((tokens[-1] - 1) % VOCABULARY, VOCABULARY)
        return self.head(self.embedding(tokens).mean(0)) + 50 * prior


@torch.no_grad()
def generate(model, prompt, max_new_tokens=24):
    tokens = list(prompt)
    for _ in range(max_new_tokens):
        next_token = model(torch.tensor(tokens)).argmax().item()
        tokens.append(next_token)
        if next_token == EOS:
            break
    return tokens


def advantage_of(tokens):
    reward = 1 / len(tokens)
    total = torch.tensor(reward)
    dist.all_reduce(total)
    return reward - total.item() / dist.get_world_size()


def main():
    dist.init_process_group("gloo", timeout=timedelta(hours=1))
    rank = dist.get_rank()
    mesh = init_device_mesh("cpu", (dist.get_world_size(),))
    student = Student()
    fully_shard(student.embedding, mesh=mesh)
    fully_shard(student.head, mesh=mesh)
    fully_shard(student, mesh=mesh)
    optimizer = torch.optim.SGD(student.parameters(), lr=0.01)
    dist.barrier()
    ready(rank)
    for step in range(100):
        tokens = generate(student, PROMPTS[rank])
        advantage = advantage_of(tokens)
        log_probs = student(torch.tensor(tokens[:-1])).log_softmax(0)
        (-advantage * log_probs[tokens[-1]]).backward()
        optimizer.step()
        optimizer.zero_grad()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
