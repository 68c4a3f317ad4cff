"""What torch and nvidia-smi found, as a result."""

from __future__ import annotations

import os
from collections.abc import Iterator
from typing import Any

import msgspec

from stacktree.checks import units
from stacktree.checks.collectives.launcher_env import this_host
from stacktree.checks.gpu.answers import Device, Inventory
from stacktree.checks.gpu.driver import GpuProcess, SmiListing
from stacktree.checks.result import CheckProblem, Result
from stacktree.util.words import count, listing, sentence

NEARLY_FULL = 0.9
_VISIBLE = "CUDA_VISIBLE_DEVICES"


def summarise(inventory: Inventory, devices: list[Device], smi: SmiListing | None) -> Result:
    if smi:
        _add_listing(devices, smi)
    problems = [*_driver_problems(smi), *_missing_gpus(inventory, smi), *_device_problems(devices)]
    full = [device for device in devices if _used_share(device) >= NEARLY_FULL]
    notes = [_fullness(device) for device in full]
    if devices and not smi:
        notes.append("Processes are not listed, because nvidia-smi is not installed.")
    return Result(
        check="gpu",
        scope=_scope(devices, passed=not problems),
        problems=problems,
        notes=notes,
        next_steps=list(_advice(problems, inventory, smi, nearly_full=bool(full))),
        table=_table(devices),
        facts=[f"torch {inventory.torch}, CUDA {inventory.cuda}"] if devices else [],
        details=_details(inventory, devices),
    )


def _scope(devices: list[Device], passed: bool) -> str:
    gpus = count(len(devices), "GPU") if devices else "no GPU"
    scope = f"{gpus} on {this_host()}"
    if passed:
        scope += "; memory and compute tests passed"
    return scope


def _details(inventory: Inventory, devices: list[Device]) -> dict[str, Any]:
    documents = msgspec.to_builtins(devices)
    for document in documents:
        del document["message"]  # the problems have it
    return {
        "host": this_host(),
        "versions": {"torch": inventory.torch or None, "CUDA": inventory.cuda or None},
        "devices": documents,
    }


def _add_listing(devices: list[Device], smi: SmiListing) -> None:
    """Add nvidia-smi's figures to the devices. They are matched by UUID, since torch numbers the GPUs differently."""
    rows = {row.uuid: row for row in smi.gpus if row.uuid}
    for device in devices:
        device.processes = smi.processes.get(device.uuid, [])
        row = rows.get(device.uuid)
        if row is None:
            continue
        if row.used is not None and row.total:
            device.used_bytes = row.used * units.MB
            device.total_bytes = row.total * units.MB


def _problem(kind: str, words: str) -> CheckProblem:
    return CheckProblem(kind, sentence(words), hosts=this_host())


def _device_problems(devices: list[Device]) -> Iterator[CheckProblem]:
    for device in devices:
        if device.problem:
            yield _problem(device.problem, f"GPU {device.index} {device.message}")


def _driver_problems(smi: SmiListing | None) -> Iterator[CheckProblem]:
    if not smi:
        return
    if smi.hung:
        yield _problem("timeout", f"the driver does not answer: nvidia-smi {smi.error}")
    for row in smi.gpus:
        if row.fault:
            gpu = f"the GPU at {row.bus}" if row.bus else "a GPU"
            yield _problem("lost-gpu", f"the driver has lost {gpu}: {row.fault}")


def _missing_gpus(inventory: Inventory, smi: SmiListing | None) -> Iterator[CheckProblem]:
    if not inventory.count:
        yield _problem("no-gpu", f"nothing was checked, since {_why_none(inventory)}{_what_smi_says(smi)}")
        return
    if smi is None or _VISIBLE in os.environ:
        return
    # Under MIG, which shows as an unknown utilisation, a process sees one instance only.
    without_mig = [row for row in smi.working_gpus if row.utilization is not None]
    if inventory.count < len(without_mig):
        listed = len(smi.working_gpus)
        yield _problem("lost-gpu", f"torch sees only {inventory.count} of the {listed} GPUs that nvidia-smi lists")


def _why_none(inventory: Inventory) -> str:
    if inventory.cuda is None:
        return f"torch {inventory.torch} is built without CUDA"
    reason = "torch finds no GPU"
    if _VISIBLE in os.environ:
        reason += f" with {_VISIBLE}={os.environ[_VISIBLE]!r}"
    if inventory.error:
        reason += f" ({inventory.error.rstrip('.')})"
    return reason


def _what_smi_says(smi: SmiListing | None) -> str:
    if smi is None:
        return ". There is no nvidia-smi"
    if smi.gpus:
        return f". nvidia-smi lists {count(len(smi.working_gpus), 'GPU')}"
    return f". nvidia-smi says: {smi.error or 'no GPU'}"


def _used_share(device: Device) -> float:
    if not device.used_bytes or not device.total_bytes:
        return 0.0
    return device.used_bytes / device.total_bytes


def _fullness(device: Device) -> str:
    words = f"GPU {device.index} is {_used_share(device):.0%} full"
    if device.processes:
        words += f"; {_describe(device.processes[0])} holds the most"
    return f"{words}."


def _advice(
    problems: list[CheckProblem], inventory: Inventory, smi: SmiListing | None, nearly_full: bool
) -> Iterator[str]:
    kinds = {problem.kind for problem in problems}
    if "no-gpu" in kinds:
        yield _advice_without_gpu(inventory, smi)
    if kinds & {"lost-gpu", "wrong-result", "timeout", "error"}:
        yield "Look for the driver's Xid errors with `dmesg -T | grep -i xid`, and keep jobs off this host."
    if nearly_full or "out-of-memory" in kinds:
        yield (
            "If ranks left from an earlier job hold that memory, end them. If your running job holds it, try a "
            "smaller batch, activation checkpointing or PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True."
        )


def _advice_without_gpu(inventory: Inventory, smi: SmiListing | None) -> str:
    if smi is None or not smi.gpus:
        return "Run this where the GPUs are: `srun --gpus 1 stacktree check gpu`."
    if inventory.cuda is None:
        return "Install a CUDA build of torch."
    return f"Check {_VISIBLE} and the driver."


def _describe(process: GpuProcess) -> str:
    """Return words such as `pid 12 (python, 900 MB)`."""
    facts = []
    if process.name:
        facts.append(process.name)
    if process.bytes:
        facts.append(units.size(process.bytes))
    if not facts:
        return f"pid {process.pid}"
    return f"pid {process.pid} ({', '.join(facts)})"


def _table(devices: list[Device]) -> list[tuple[str, ...]]:
    if not devices:
        return []
    return [("GPU", "name", "state", "memory", "processes"), *map(_row, devices)]


def _row(device: Device) -> tuple[str, ...]:
    sizes = [units.size(size) for size in (device.used_bytes, device.total_bytes) if size is not None]
    processes = [_describe(process) for process in device.processes]
    return str(device.index), device.name, device.problem or "ok", " of ".join(sizes), listing(processes, 1)
