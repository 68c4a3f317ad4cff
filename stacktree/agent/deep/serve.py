"""Carrying out the orders for a second look. `fanout/deep.py` gives them."""

from __future__ import annotations

import os
import shutil
import threading
import time
from contextlib import suppress
from typing import NamedTuple

from stacktree.agent import parallel, wire
from stacktree.agent.deep import cuda_gdb, ras
from stacktree.agent.deep.host import HostStacks, ThreadFields, Tools
from stacktree.agent.discover.programs import Program
from stacktree.agent.discover.roster import RosterEntry
from stacktree.agent.sample.pyspy import PySpy

_WIDTH = 4  # a debugger can take 600 MB
_DETACH_SECONDS = cuda_gdb.DETACH_SECONDS + 10


class DeepOrders(NamedTuple):
    chosen: list[list[int | None]]  # pid and rank: pids repeat from node to node
    ras_interval: float | None = None  # ask RAS, and do nothing else
    gdb: str | None = None  # None: not wanted. Else where the front end has it, if it does
    cuda_gdb: str | None = None
    times: list[float] = []  # noqa: RUF012


def serve(orders: DeepOrders, members: list[RosterEntry], spy: PySpy, deadline: float) -> str:
    """Send what the orders ask for, and return what went wrong, if anything."""
    chosen = {(pid, rank) for pid, rank in orders.chosen}
    programs = []
    for (program, claim), _, _ in members:
        rank = claim.rank if claim else None
        if (program.pid, None) in chosen or (program.pid, rank) in chosen:
            programs.append(program)
    if orders.ras_interval is None:
        _die_first_when_memory_is_short()
        _look(orders, programs, spy, deadline)
        return ""
    try:
        for answer in ras.readings(programs, orders.ras_interval):
            wire.send("ras", text=answer)
    except ras.RasError as error:
        return str(error)
    return ""


def _die_first_when_memory_is_short() -> None:
    """We share the job's memory limit."""
    with suppress(OSError), open("/proc/self/oom_score_adj", "w") as file:
        file.write("1000")


def _look(orders: DeepOrders, programs: list[Program], spy: PySpy, deadline: float) -> None:
    gdb = _find("gdb", orders.gdb)
    cuda = _find("cuda-gdb", orders.cuda_gdb)
    missing = []
    for name, given, path in (("gdb", orders.gdb, gdb), ("cuda-gdb", orders.cuda_gdb, cuda)):
        if given is not None and not path:
            missing.append(f"There is no {name} on the node's PATH.")
    reserve = cuda_gdb.MIN_SECONDS + _DETACH_SECONDS if cuda else 2
    hosts = _host_stacks(Tools(spy, gdb, orders.times), programs, deadline - reserve - time.monotonic())
    # All the time that is left: to cut an attach short is what can kill a rank.
    devices = cuda_gdb.look(cuda, programs, deadline - _DETACH_SECONDS - time.monotonic()) if cuda else {}
    for program in programs:
        samples, problems = hosts.get(program.pid, ([], ["No time was left for native frames; raise --timeout."]))
        device = devices.get(program.pid, {})
        problems = missing + problems
        if "problem" in device:
            problems.append(device.pop("problem"))
        wire.send("deep", pid=program.pid, samples=samples, problems=list(dict.fromkeys(problems)), **device)


def _host_stacks(
    tools: Tools, programs: list[Program], seconds: float
) -> dict[int, tuple[list[list[ThreadFields]], list[str]]]:
    by_pid = {program.pid: program for program in programs}

    def take(pid: int) -> tuple[list[list[ThreadFields]], list[str]]:
        with room:  # `gather` adds workers when it takes the busy ones for stuck
            stacks = HostStacks(tools, by_pid[pid])
            return stacks.take(), stacks.problems

    room = threading.Semaphore(min(len(os.sched_getaffinity(0)), _WIDTH))
    return parallel.gather(take, by_pid, seconds, _WIDTH)


def _find(name: str, preferred: str | None) -> str:
    """Return the path of a debugger, or "" if it is not wanted or not there."""
    if preferred is None:
        return ""
    toolkits = [os.path.join(folder, "bin") for folder in (os.environ.get("CUDA_HOME"), "/usr/local/cuda") if folder]
    path = os.pathsep.join(filter(None, [os.path.dirname(preferred), *os.get_exec_path(), *toolkits]))
    return shutil.which(name, path=path) or ""
