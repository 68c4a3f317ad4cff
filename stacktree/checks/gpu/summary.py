"""What torch and nvidia-smi found, as a result."""

from __future__ import annotations

import os
from collections.abc import Iterator

import msgspec

from stacktree.checks import units
from stacktree.checks.collectives.launch import this_host
from stacktree.checks.gpu.driver import Listing, User
from stacktree.checks.gpu.plan import Device, Inventory
from stacktree.checks.result import Problem, Result
from stacktree.util.words import count, listing, sentence

NEARLY_FULL = 0.9
_VISIBLE = "CUDA_VISIBLE_DEVICES"


def summarise(inventory: Inventory, devices: list[Device], smi: Listing | None) -> Result:
    if smi:
        _add_listing(devices, smi)
    found = [
        *_driver_problems(smi),
        *_absences(inventory, smi),
        *((each.problem, f"GPU {each.index} {each.message}") for each in devices if each.problem),
    ]
    full = [each for each in devices if _is_nearly_full(each)]
    scope = f"{count(len(devices), 'GPU') if devices else 'no GPU'} on {this_host()}"
    notes = [_fullness(device) for device in full]
    if devices and not smi:
        notes.append("Without nvidia-smi, no processes are listed.")
    return Result(
        check="gpu",
        scope=scope + ("" if found else "; each allocates and computes rightly"),
        problems=[Problem(kind, sentence(words), hosts=this_host()) for kind, words in found],
        notes=notes,
        next_steps=list(_advice(inventory, {kind for kind, _ in found}, bool(full), smi)),
        table=_table(devices),
        facts=[f"torch {inventory.torch}, CUDA {inventory.cuda}"] if devices else [],
        details={
            "host": this_host(),
            "versions": {"torch": inventory.torch or None, "CUDA": inventory.cuda or None},
            "devices": [{k: v for k, v in msgspec.to_builtins(each).items() if k != "message"} for each in devices],
        },
    )


def _add_listing(devices: list[Device], smi: Listing) -> None:
    """By UUID, since torch and nvidia-smi number the GPUs differently."""
    rows = {row.uuid: row for row in smi.gpus if row.uuid}
    for device in devices:
        if (row := rows.get(device.uuid)) and row.used is not None and row.total:
            device.used_bytes, device.total_bytes = row.used * units.MB, row.total * units.MB
        device.processes = smi.users.get(device.uuid, [])


def _driver_problems(smi: Listing | None) -> Iterator[tuple[str, str]]:
    if not smi:
        return
    if smi.hung:
        yield "timeout", f"the driver does not answer: nvidia-smi {smi.complaint}"
    for row in smi.gpus:
        if row.fault:
            yield "lost-gpu", f"the driver has lost {f'the GPU at {row.bus}' if row.bus else 'a GPU'}: {row.fault}"


def _absences(inventory: Inventory, smi: Listing | None) -> Iterator[tuple[str, str]]:
    listed = [row for row in smi.gpus if not row.fault] if smi else []
    if not inventory.count:
        yield "no-gpu", f"nothing was checked, since {_why_none(inventory)}{_second_opinion(smi, len(listed))}"
    # Under MIG, which shows as an unknown utilisation, a process sees one instance only.
    elif inventory.count < sum(row.utilization is not None for row in listed) and _VISIBLE not in os.environ:
        yield "lost-gpu", f"torch sees only {inventory.count} of the {len(listed)} GPUs that nvidia-smi lists"


def _why_none(inventory: Inventory) -> str:
    if inventory.cuda is None:
        return f"torch {inventory.torch} is built without CUDA"
    hidden = f" with {_VISIBLE}={os.environ[_VISIBLE]!r}" if _VISIBLE in os.environ else ""
    complaint = f" ({inventory.complaint.rstrip('.')})" if inventory.complaint else ""
    return f"torch finds no GPU{hidden}{complaint}"


def _second_opinion(smi: Listing | None, listed: int) -> str:
    if smi is None:
        return ", and there is no nvidia-smi"
    return f"; nvidia-smi lists {count(listed, 'GPU')}" if smi.gpus else f"; nvidia-smi: {smi.complaint or 'no GPU'}"


def _is_nearly_full(device: Device) -> bool:
    return bool(device.total_bytes and (device.used_bytes or 0) >= NEARLY_FULL * device.total_bytes)


def _fullness(device: Device) -> str:
    share = (device.used_bytes or 0) / (device.total_bytes or 1)
    holder = f"; {_user(device.processes[0])} holds the most" if device.processes else ""
    return f"GPU {device.index} is {share:.0%} full{holder}."


def _advice(inventory: Inventory, kinds: set[str], full: bool, smi: Listing | None) -> Iterator[str]:
    if "no-gpu" in kinds and smi and smi.gpus:
        yield "Install a CUDA build of torch." if inventory.cuda is None else f"Check {_VISIBLE} and the driver."
    elif "no-gpu" in kinds:
        yield "Run this where the GPUs are: `srun --gpus 1 stacktree check gpu`."
    if kinds & {"lost-gpu", "wrong-result", "timeout", "error"}:
        yield "Look for the driver's Xid errors with `dmesg -T | grep -i xid`, and keep jobs off this host."
    if full or "out-of-memory" in kinds:
        yield (
            "If that memory is held by ranks left from an earlier job, end them. If it is your running job's, try a "
            "smaller batch, activation checkpointing or PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True."
        )


def _user(user: User) -> str:
    facts = ", ".join(filter(None, (user.name, units.size(user.bytes) if user.bytes else "")))
    return f"pid {user.pid}" + (f" ({facts})" if facts else "")


def _table(devices: list[Device]) -> list[tuple[str, ...]]:
    rows = [("GPU", "name", "state", "memory", "processes")]
    for device in devices:
        memory = " of ".join(units.size(n) for n in (device.used_bytes, device.total_bytes) if n is not None)
        users = listing([_user(each) for each in device.processes], 1)
        rows.append((str(device.index), device.name, device.problem or "ok", memory, users))
    return list(rows) if devices else []
