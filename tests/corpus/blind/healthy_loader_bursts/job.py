"""Loading is far slower than training, so each rank runs one step for each loader worker and then pauses for about
six seconds. The steps keep coming."""

import time
from datetime import timedelta

import torch
import torch.distributed as dist
from harness import ready
from torch import nn
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, Dataset, DistributedSampler


class Photos(Dataset):
    def __len__(self):
        return 20_000

    def __getitem__(self, index):
        time.sleep(0.375)  # Stands for the read from network storage.
        return torch.randn(3, 8, 8), index % 10


def main():
    dist.init_process_group("gloo", timeout=timedelta(hours=1))
    dataset = Photos()
    sampler = DistributedSampler(dataset)
    loader = DataLoader(dataset, batch_size=16, sampler=sampler, num_workers=2)
    model = DistributedDataParallel(nn.Sequential(nn.Conv2d(3, 4, 3), nn.ReLU(), nn.Flatten(), nn.Linear(144, 10)))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)
    for epoch in range(5):
        sampler.set_epoch(epoch)
        for step, (images, labels) in enumerate(loader):
            loss = nn.functional.cross_entropy(model(images), labels)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            if epoch == 0 and step == 1:
                ready(dist.get_rank())
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
