"""A cut-off record kills rank 1's prefetch thread, which never tells its consumer. Rank 1 waits on the empty queue
and the others wait for its gradients."""

from datetime import timedelta
from queue import Queue
from threading import Thread

import numpy as np
import torch
import torch.distributed as dist
from harness import ready
from torch import nn
from torch.nn.parallel import DistributedDataParallel


class Prefetch:
    def __init__(self, source, size=4):
        self.source = source
        self.queue = Queue(size)
        Thread(target=self.fill, daemon=True).start()

    def fill(self):
        for item in self.source:
            self.queue.put(item)
        self.queue.put(None)

    def __iter__(self):
        while (item := self.queue.get()) is not None:
            yield item


def load_recording():
    generator = np.random.default_rng(0)
    records = [generator.random(256, dtype=np.float32).tobytes() for _ in range(300)]
    records[61] = records[61][:400]
    return records


def decode(records):
    for record in records:
        yield torch.tensor(np.frombuffer(record, np.float32).reshape(8, 32))


def main():
    dist.init_process_group("gloo", timeout=timedelta(hours=1))
    rank = dist.get_rank()
    model = DistributedDataParallel(nn.Sequential(nn.Linear(32, 8), nn.ReLU(), nn.Linear(8, 32)))
    optimizer = torch.optim.Adam(model.parameters())
    records = load_recording()[rank :: dist.get_world_size()]
    for step, frames in enumerate(Prefetch(decode(records))):
        loss = nn.functional.mse_loss(model(frames), frames)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if step == 19:
            ready(rank)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
