"""A killed run left its lock file in an extension's build folder. Every rank polls for the file to go, and no live
process owns it."""

from datetime import timedelta
from pathlib import Path

import torch
import torch.distributed as dist
from harness import ready
from torch import nn
from torch.nn.parallel import DistributedDataParallel
from torch.utils.cpp_extension import load

BUILD = Path("extensions", "fused_ops")
SOURCE = """
#include <torch/extension.h>
torch::Tensor swish(torch::Tensor x) { return x * x.sigmoid(); }
PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) { m.def("swish", &swish); }
"""


def restore_workspace():
    BUILD.mkdir(parents=True, exist_ok=True)
    for name in ("build.ninja", "lock", "fused_ops.o"):
        (BUILD / name).touch()
    Path("fused_ops.cpp").write_text(SOURCE)


def load_kernels():
    return load("fused_ops", ["fused_ops.cpp"], build_directory=str(BUILD))


def main():
    dist.init_process_group("gloo", timeout=timedelta(hours=1))
    rank = dist.get_rank()
    if rank == 0:
        restore_workspace()
    dist.barrier()
    ready(rank)
    kernels = load_kernels()
    model = DistributedDataParallel(nn.Linear(16, 16))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    for step in range(1000):
        loss = kernels.swish(model(torch.randn(8, 16))).square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
