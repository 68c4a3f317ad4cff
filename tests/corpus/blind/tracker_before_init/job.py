"""Rank 0 registers the run with a tracking server that never replies, before it joins the process group. The others
wait for it in init_process_group."""

import json
import os
import socket
from datetime import timedelta
from http.client import HTTPConnection

import torch
import torch.distributed as dist
from harness import ready
from torch import nn
from torch.nn.parallel import DistributedDataParallel


class Logger:
    def __init__(self, address, config, enabled):
        self.connection = HTTPConnection(*address)
        self.enabled = enabled
        self.post("/runs", config)

    def post(self, path, payload):
        if self.enabled:
            self.connection.request("POST", path, json.dumps(payload))
            self.connection.getresponse().read()


class Runner:
    def __init__(self, config, tracker_address):
        self.rank = int(os.environ["RANK"])
        ready(self.rank)
        self.logger = Logger(tracker_address, config, enabled=self.rank == 0)
        dist.init_process_group("gloo", timeout=timedelta(hours=1))
        self.policy = DistributedDataParallel(nn.Linear(12, 4))
        self.optimizer = torch.optim.Adam(self.policy.parameters(), lr=config["lr"])

    def learn(self, iterations):
        for iteration in range(iterations):
            loss = self.policy(torch.randn(32, 12)).square().mean()
            self.optimizer.zero_grad()
            loss.backward()
            self.optimizer.step()
            self.logger.post("/metrics", {"iteration": iteration, "loss": loss.item()})


def main():
    with socket.create_server(("127.0.0.1", 0)) as tracker:
        Runner({"task": "walk", "lr": 3e-4}, tracker.getsockname()).learn(1000)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
