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


class Place(NamedTuple):
    rank: int
    world_size: int
    local_rank: int


def place() -> Place | None:
    """None unless this process is one of several ranks."""
    for rank, size, local, _ in launchers.ALL:
        if rank in os.environ and size in os.environ:
            local = next(name for name in (local, launchers.SLURM.local_rank, rank) if name in os.environ)
            found = Place(_number(rank), _number(size), _number(local))
            if found.rank >= found.world_size:
                raise UsageError(f"{rank} is {found.rank}, but {size} is {found.world_size}.", "Ranks count from 0.")
            return found if found.world_size > 1 else None
    return None


def _number(name: str) -> int:
    if not re.fullmatch(r"[0-9]{1,7}", os.environ[name].strip()):
        raise UsageError(f"{name} is {os.environ[name]!r}, not a number.", "Correct it or unset it.")
    return int(os.environ[name])


def meeting_point() -> tuple[str, int]:
    """Under srun, the step's first node, and a port that follows from the step's id."""
    host = os.environ.get("MASTER_ADDR") or next(iter(step_hosts()), "")
    if host and "MASTER_PORT" in os.environ:
        return host, _number("MASTER_PORT")
    if host and step():
        return host, _PORTS[zlib.crc32(step().encode()) % len(_PORTS)]
    raise UsageError("The ranks do not know where to meet.", "Set MASTER_ADDR to rank 0's host, and MASTER_PORT.")


def step() -> str:
    """`4242.0` inside a step of srun, otherwise empty."""
    job, number = os.environ.get("SLURM_JOB_ID"), os.environ.get("SLURM_STEP_ID", "")
    return f"{job}.{number}" if job and re.fullmatch(r"[0-9]{1,9}", number) else ""


def step_hosts() -> list[str]:
    """In Slurm's order, which need not be sorted."""
    parts = re.findall(r"(?:[^,\[]|\[[^]]*])+", os.environ.get("SLURM_STEP_NODELIST", ""))
    return [host for part in parts for host in NodeSet(part, resolver=RESOLVER_NOGROUP)]


def this_host() -> str:
    return socket.gethostname().partition(".")[0]
