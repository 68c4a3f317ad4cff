"""Is each GPU visible, does it allocate and compute, and who holds its memory?"""

from __future__ import annotations

from contextlib import ExitStack

from stacktree.checks.child import Child, finishing
from stacktree.checks.gpu import driver
from stacktree.checks.gpu.plan import Device, Inventory
from stacktree.checks.gpu.summary import summarise
from stacktree.checks.result import Result
from stacktree.checks.stacks import add_verdict
from stacktree.fanout import Target


def check(timeout: float) -> Result:
    """A process for each device, so that a dead one does not hide the others."""
    listing = driver.ask(timeout)  # first, so that our own memory does not count
    with ExitStack() as stack:
        counter = stack.enter_context(Child(f"{__name__}.probe.take_inventory"))
        list(finishing([counter], timeout))
        inventory = counter.value or Inventory("", "", 0, f"torch {_ending(counter, timeout)}")
        probes = [stack.enter_context(Child(f"{__name__}.probe.try_device", n)) for n in range(inventory.count)]
        list(finishing(probes, timeout))
        result = summarise(inventory, [_device(n, probe, timeout) for n, probe in enumerate(probes)], listing)
        if stuck := tuple(child.pid for child in (counter, *probes) if not (child.value or child.death)):
            add_verdict(result, Target(pids=stuck))
        return result


def _device(index: int, probe: Child, timeout: float) -> Device:
    found: Device | None = probe.value
    message = f"fails: the process that tried it {_ending(probe, timeout)}"
    return found or Device(index, problem="error" if probe.death else "timeout", message=message)


def _ending(child: Child, timeout: float) -> str:
    return f"{child.death or f'hung for {timeout:g} s'} while {child.doing}"
