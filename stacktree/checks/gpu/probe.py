"""Trying the GPUs through torch. Each function runs in a worker process of its own."""

from __future__ import annotations

from collections.abc import Callable

import torch

from stacktree.checks.deadline import first_line
from stacktree.checks.gpu.answers import Device, Inventory
from stacktree.checks.units import MB

_ALLOCATION = 64 * MB
_SIDE = 256  # a sum of this many products of numbers up to 2 is exact in float16 and in TF32


def take_inventory(progress: Callable[[str], None]) -> Inventory:
    progress("counting the GPUs")
    version = str(torch.__version__)
    runtime = torch.version.cuda or torch.version.hip
    try:
        torch.cuda.init()  # unlike is_available(), it says why not
    except (RuntimeError, AssertionError) as error:
        return Inventory(version, runtime, 0, first_line(error))
    return Inventory(version, runtime, torch.cuda.device_count())


def try_device(progress: Callable[[str], None], index: int) -> Device:
    found = Device(index)
    device = torch.device("cuda", index)
    try:
        progress("opening the GPU")
        properties = torch.cuda.get_device_properties(device)
        found.name = properties.name
        found.uuid = f"GPU-{properties.uuid}"
        torch.cuda.set_device(device)
        free, found.total_bytes = torch.cuda.mem_get_info(device)
        found.used_bytes = found.total_bytes - free
        found.message = _first_wrong_result(progress, device)
        if found.message:
            found.problem = "wrong-result"
    except RuntimeError as error:
        if "out of memory" in str(error) or "ALLOC_FAILED" in str(error):
            found.problem = "out-of-memory"
            found.message = "has no memory left to allocate"
        else:
            found.problem = "error"
            found.message = f"fails: {first_line(error)}"
    return found


def _first_wrong_result(progress: Callable[[str], None], device: torch.device) -> str:
    """Return what the device got wrong, or an empty string."""
    progress("allocating memory")
    if wrong := _try_memory(device):
        return wrong
    progress("computing")
    return _try_product(device, torch.float32) or _try_product(device, torch.float16)


def _try_memory(device: torch.device) -> str:
    block = torch.randint(256, [MB + 1], dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
    for pattern in (block, ~block):  # each bit is tried as 0 and as 1
        written = pattern.repeat(_ALLOCATION // MB)
        read = written.to(device).cpu()
        if not torch.equal(read, written):
            changed = int((read != written).count_nonzero())
            return f"has a memory fault: {changed:,} of the written bytes were read back wrong"
    return ""


def _try_product(device: torch.device, dtype: torch.dtype) -> str:
    left, right = torch.randint(-2, 3, [2, _SIDE, _SIDE], generator=torch.Generator().manual_seed(0))
    product = left.to(dtype).to(device) @ right.to(dtype).to(device)
    wrong = int((product.cpu().double() != (left @ right).double()).count_nonzero())
    return f"got {wrong:,} of {_SIDE**2:,} values of a matrix product wrong in {dtype}" if wrong else ""
