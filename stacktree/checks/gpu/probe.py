"""Trying the GPUs through torch. Each function runs in a child process of its own."""

from __future__ import annotations

from collections.abc import Callable

import torch

from stacktree.checks.deadline import first_line
from stacktree.checks.gpu.plan import Device, Inventory
from stacktree.checks.units import MB

_ALLOCATION = 64 * MB
_SIDE = 256  # a sum of this many products of numbers up to 2 is exact in float16 and in TF32


def take_inventory(progress: Callable[[str], None]) -> Inventory:
    progress("counting the GPUs")
    version, runtime = str(torch.__version__), torch.version.cuda or torch.version.hip
    try:
        torch.cuda.init()  # unlike is_available(), it says why not
    except (RuntimeError, AssertionError) as error:
        return Inventory(version, runtime, 0, first_line(error))
    return Inventory(version, runtime, torch.cuda.device_count())


def try_device(progress: Callable[[str], None], index: int) -> Device:
    found, device = Device(index), torch.device("cuda", index)
    try:
        progress("opening it")
        properties = torch.cuda.get_device_properties(device)
        found.name, found.uuid = properties.name, f"GPU-{properties.uuid}"
        torch.cuda.set_device(device)
        free, found.total_bytes = torch.cuda.mem_get_info(device)
        found.used_bytes = found.total_bytes - free
        progress("allocating")
        found.message = _try_memory(device)
        progress("computing")
        found.message = found.message or _try_product(device, torch.float32) or _try_product(device, torch.float16)
        found.problem = "wrong-result" if found.message else None
    except RuntimeError as error:
        full = "out of memory" in str(error) or "ALLOC_FAILED" in str(error)
        found.problem = "out-of-memory" if full else "error"
        found.message = "has no memory left to allocate" if full else f"fails: {first_line(error)}"
    return found


def _try_memory(device: torch.device) -> str:
    """Each bit is tried as 0 and as 1."""
    block = torch.randint(256, [MB + 1], dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
    for written in (each.repeat(_ALLOCATION // MB) for each in (block, ~block)):
        if not torch.equal(read := written.to(device).cpu(), written):
            return f"changed {int((read != written).count_nonzero()):,} of the bytes that were written to it"
    return ""


def _try_product(device: torch.device, dtype: torch.dtype) -> str:
    left, right = torch.randint(-2, 3, [2, _SIDE, _SIDE], generator=torch.Generator().manual_seed(0))
    product = left.to(dtype).to(device) @ right.to(dtype).to(device)
    wrong = int((product.cpu().double() != (left @ right).double()).count_nonzero())
    return f"got {wrong:,} of {_SIDE**2:,} values of a matrix product wrong in {dtype}" if wrong else ""
