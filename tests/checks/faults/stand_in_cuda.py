"""Enough of CUDA's interface to walk the checks' GPU branches. It shows nothing of how real GPUs behave."""

import os
import threading
from types import SimpleNamespace

import torch
import torch.distributed as dist

GB = 1 << 30
current = threading.local()


def install(states):
    real_to, real_register = torch.Tensor.to, dist.ProcessGroup._register_backend

    def to(tensor, target, *arguments, **options):
        if not is_cuda(target):
            return real_to(tensor, target, *arguments, **options)
        state = states[selected(target)]
        if state == "full":
            raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 64.00 MiB.")
        if state == "hung":
            threading.Event().wait()
        return tensor + 1 if state == "wrong" and tensor.is_floating_point() else tensor.clone()

    def nccl(store, rank, size, options):
        assert os.environ.get("TORCH_NCCL_ASYNC_ERROR_HANDLING") == "0", "a network error would end the process"
        with open(os.environ["NCCL_DEBUG_FILE"], "a") as log:
            print(os.environ["NCCL_DEBUG"], file=log)
        return dist.ProcessGroupGloo(store, rank, size, options._timeout)

    nccl.Options = SimpleNamespace
    dist.ProcessGroupNCCL = nccl
    dist.ProcessGroup._register_backend = lambda group, _, *rest: real_register(group, torch.device("cpu"), *rest)
    torch.Tensor.to = to
    torch.zeros, torch.tensor = on_cpu(torch.zeros), on_cpu(torch.tensor)
    torch.version.cuda = "13.0"
    vars(torch.cuda).update(
        init=lambda: None,
        is_available=lambda: True,
        is_bf16_supported=lambda: "old" not in states,
        device_count=lambda: len(states),
        set_device=lambda device: setattr(current, "index", device.index),
        get_device_properties=lambda device: SimpleNamespace(name="Stand-in", uuid=f"{device.index}a"),
        mem_get_info=lambda device: (20 << 10 if states[device.index] == "old" else 79 * GB, 80 * GB),
        current_stream=lambda device: SimpleNamespace(synchronize=lambda: selected(device)),
        nccl=SimpleNamespace(version=lambda: (2, 29, 1)),
    )


def is_cuda(target):
    return isinstance(target, torch.device) and target.type == "cuda"


def selected(device):
    assert getattr(current, "index", None) == device.index, "this thread has not selected the device that it uses"
    return device.index


def on_cpu(make):
    def made(*arguments, device=None, **options):
        return make(*arguments, **options).to(device) if is_cuda(device) else make(*arguments, device=device, **options)

    return made
