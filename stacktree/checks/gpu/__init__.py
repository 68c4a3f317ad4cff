"""Is each GPU visible, does it allocate and compute, and who holds its memory?"""

from __future__ import annotations

from contextlib import ExitStack

from stacktree.checks.gpu import driver
from stacktree.checks.gpu.answers import Device, Inventory
from stacktree.checks.gpu.summary import summarise
from stacktree.checks.result import Result
from stacktree.checks.stacks import add_verdict
from stacktree.checks.worker import Worker, as_finished
from stacktree.fanout import Target


def check(timeout: float) -> Result:
    """Try each device in a process of its own, so that a dead one does not hide the others."""
    smi = driver.ask(timeout)  # first, so that our own memory does not count
    with ExitStack() as stack:
        counter = stack.enter_context(Worker(f"{__name__}.probe.take_inventory"))
        list(as_finished([counter], timeout))
        inventory = counter.value or Inventory("", "", 0, f"torch {_ending(counter, timeout)}")

        probes = []
        for index in range(inventory.count):
            probes.append(stack.enter_context(Worker(f"{__name__}.probe.try_device", index)))
        list(as_finished(probes, timeout))
        devices = [_device(index, probe, timeout) for index, probe in enumerate(probes)]

        result = summarise(inventory, devices, smi)
        stuck = tuple(worker.pid for worker in (counter, *probes) if _is_stuck(worker))
        if stuck:
            add_verdict(result, Target(pids=stuck))
        return result


def _is_stuck(worker: Worker) -> bool:
    return worker.value is None and not worker.death


def _device(index: int, probe: Worker, timeout: float) -> Device:
    if isinstance(probe.value, Device):
        return probe.value
    kind = "error" if probe.death else "timeout"
    return Device(index, problem=kind, message=f"fails: its test process {_ending(probe, timeout)}")


def _ending(worker: Worker, timeout: float) -> str:
    how = worker.death or f"hung for {timeout:g} s"
    return f"{how} while {worker.doing}"
