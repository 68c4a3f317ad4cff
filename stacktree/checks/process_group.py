"""What the checks need to know of a training script's own process group."""

from __future__ import annotations

import os

import torch
import torch.distributed as dist


def is_ready() -> bool:
    return bool(dist.is_available() and dist.is_initialized())


def device_of(group: dist.ProcessGroup | None) -> torch.device:
    """Return the device for the group's tensors. Ask on the script's thread: each has its own current device."""
    if "nccl" not in dist.get_backend_config(group) or not torch.cuda.is_available():
        return torch.device("cpu")
    bound = getattr(group or dist.group.WORLD, "bound_device_id", None)
    return bound or torch.device("cuda", torch.cuda.current_device())


def select(device: torch.device) -> None:
    """Make it the current device of this thread. A new thread starts on GPU 0."""
    if device.type == "cuda":
        torch.cuda.set_device(device)


def store_of(group: dist.ProcessGroup | None) -> dist.Store:
    return dist.distributed_c10d._get_process_group_store(group or dist.distributed_c10d._get_default_group())


def with_our_prefix(store: dist.Store, name: str) -> dist.Store:
    """Return a part of the store that is ours. It differs after a restart, as torchrun's store keeps the old keys."""
    restarts = os.environ.get("TORCHELASTIC_RESTART_COUNT", "0")
    return dist.PrefixStore(f"stacktree/{restarts}/{name}", store)
