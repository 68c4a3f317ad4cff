"""One of rank 2's completions repeats a tool call until it is cut off, and the parser's regular expression backtracks
on it for an exponential time. The others wait to gather the rewards."""

import re
from datetime import timedelta

import torch
import torch.distributed as dist
from harness import ready
from torch import nn
from torch.nn.parallel import DistributedDataParallel

MAX_COMPLETION_LENGTH = 2500
CALL = '<call>{"name": "add", "arguments": [2, 3]}</call>\n'
RESPONSE = re.compile(r"^(?P<thought>[^<]*)(?P<calls>(?:<call>.+?</call>\s*)*)$", re.DOTALL)


def sample_completion(prompt_id):
    repeats = 80 if prompt_id == 38 else 1 + prompt_id % 3
    return ("Let me add these.\n" + CALL * repeats)[:MAX_COMPLETION_LENGTH]


def parse_response(text):
    match = RESPONSE.search(text)
    return match.groupdict() if match else None


def gather_rewards(completion):
    reward = torch.tensor([1.0 if parse_response(completion) else 0.0])
    rewards = [torch.zeros(1) for _ in range(dist.get_world_size())]
    dist.all_gather(rewards, reward)
    return torch.cat(rewards)


def main():
    dist.init_process_group("gloo", timeout=timedelta(hours=1))
    rank = dist.get_rank()
    policy = DistributedDataParallel(nn.Linear(16, 8))
    optimizer = torch.optim.AdamW(policy.parameters())
    for step in range(500):
        if step == 12:
            ready(rank)
        completion = sample_completion(step * dist.get_world_size() + rank)
        rewards = gather_rewards(completion)
        advantage = rewards[rank] - rewards.mean()
        loss = -advantage * policy(torch.randn(16)).log_softmax(0)[0]
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
