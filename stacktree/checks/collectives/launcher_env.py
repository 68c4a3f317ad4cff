"""What a launcher tells its ranks: torchrun, srun or mpiexec."""

from __future__ import annotations

import os
import re
import socket
import zlib
from typing import NamedTuple

from ClusterShell.NodeSet import RESOLVER_NOGROUP, NodeSet

from stacktree.agent.discover import launchers
from stacktree.model.errors import UsageError

_PORTS = range(20000, 29000)  # below torch's default, and below those that the kernel gives out
_HOST_RANGE = re.compile(r"(?:[^,\[]|\[[^]]*])+")  # up to a comma that is outside brackets


class LaunchInfo(NamedTuple):
    rank: int
    world_size: int
    local_rank: int


def place() -> LaunchInfo | None:
    """Return this process's place in a job, or None unless it is one of several ranks."""
    for rank_name, size_name, local_name, _ in launchers.ALL:
        if rank_name in os.environ and size_name in os.environ:
            found = _read_place(rank_name, size_name, local_name)
            return found if found.world_size > 1 else None
    return None


def _read_place(rank_name: str, size_name: str, local_name: str) -> LaunchInfo:
    rank = _number(rank_name)
    world_size = _number(size_name)
    if local_name in os.environ:
        local_rank = _number(local_name)
    elif launchers.SLURM.local_rank in os.environ:
        local_rank = _number(launchers.SLURM.local_rank)
    else:
        local_rank = rank
    if rank >= world_size:
        raise UsageError(
            f"{rank_name} is {rank}, but {size_name} is {world_size}.",
            f"Set {rank_name} below {size_name}: ranks count from 0.",
        )
    return LaunchInfo(rank, world_size, local_rank)


def _number(name: str) -> int:
    if not re.fullmatch(r"[0-9]{1,7}", os.environ[name].strip()):
        raise UsageError(f"{name} is {os.environ[name]!r}, not a number.", "Correct it or unset it.")
    return int(os.environ[name])


def store_address() -> tuple[str, int]:
    """Return where the ranks meet. Under srun the defaults are the step's first node and a port from its id."""
    host = os.environ.get("MASTER_ADDR") or next(iter(step_hosts()), "")
    if host and "MASTER_PORT" in os.environ:
        return host, _number("MASTER_PORT")
    if host and step():
        return host, _PORTS[zlib.crc32(step().encode()) % len(_PORTS)]
    raise UsageError(
        "The ranks do not know where to meet.", "Set MASTER_ADDR to rank 0's host and MASTER_PORT to a free port."
    )


def step() -> str:
    """Return an id such as `4242.0` inside a step of srun, otherwise an empty string."""
    job = os.environ.get("SLURM_JOB_ID")
    number = os.environ.get("SLURM_STEP_ID", "")
    if job and re.fullmatch(r"[0-9]{1,9}", number):
        return f"{job}.{number}"
    return ""


def step_hosts() -> list[str]:
    """Return the hosts of the Slurm step, in Slurm's order. One NodeSet for the whole list would sort them."""
    hosts: list[str] = []
    for part in _HOST_RANGE.findall(os.environ.get("SLURM_STEP_NODELIST", "")):
        hosts += NodeSet(part, resolver=RESOLVER_NOGROUP)
    return hosts


def this_host() -> str:
    return socket.gethostname().partition(".")[0]
