"""From what the user named to the way there. Each transport is imported only when it is needed."""

from __future__ import annotations

import re
import shlex
import sys
from itertools import combinations

from stacktree.fanout.request import Target
from stacktree.fanout.transports.base import Transport
from stacktree.model.errors import StacktreeError, UsageError

_COMPATIBLE = [
    {"--job", "--via"},
    {"--job", "--exec"},
    {"--hosts", "--exec", "--match"},
    {"--hostfile", "--exec", "--match"},
    {"--mpi", "--match"},
]


def resolve(target: Target, timeout: float) -> Transport:
    _check(target)
    if not sys.platform.startswith("linux"):
        raise StacktreeError("Attaching needs Linux.", "Attach on the cluster; `stacktree report` runs anywhere.")
    flags = _flags(target)
    if target.mpi:
        from stacktree.fanout.transports.mpi import Mpi

        return Mpi(target.match, timeout)
    if target.pids or flags.keys() == {"--match"}:
        from stacktree.fanout.transports.local import Local, LocalSearch

        return Local(target.pids) if target.pids else LocalSearch(target.match, _joined(flags))
    return _slurm(target, timeout) if flags.keys() <= {"--via"} or "--job" in flags else _hosts(target)


def _flags(target: Target) -> dict[str, str]:
    values = {
        "--job": target.job,
        "--pid": ",".join(map(str, target.pids)) or None,
        "--hosts": target.hosts,
        "--hostfile": target.hostfile,
        "--mpi": "" if target.mpi else None,
        "--via": None if target.via == "srun" else target.via,
        "--exec": target.exec,
        "--match": target.match,
    }
    return {flag: value for flag, value in values.items() if value is not None}


def _joined(flags: dict[str, str]) -> str:
    return shlex.join(word for pair in flags.items() for word in pair)


def _check(target: Target) -> None:
    for one, other in combinations(_flags(target), 2):
        if not any({one, other} <= allowed for allowed in _COMPATIBLE):
            raise UsageError(f"{one} and {other} do not go together.", "Give only one of them.")
    if target.via not in ("srun", "ssh"):
        raise UsageError(f"Cannot reach a job's nodes via {target.via!r}.", "Choose srun or ssh, or use --exec.")
    try:
        re.compile(target.match or "")
    except (re.error, OverflowError, RecursionError) as error:
        raise UsageError(f"--match is not a regular expression ({error}).", "Try the script's name.") from error


def _slurm(target: Target, timeout: float) -> Transport:
    from stacktree.fanout.transports.shell import Shell, SlurmOverShell
    from stacktree.fanout.transports.slurm import Slurm
    from stacktree.fanout.transports.slurm_jobs import check_enterable, find_job

    flags = {flag: value for flag, value in _flags(target).items() if flag != "--job"}
    if not flags:
        check_enterable(job := find_job(target.job, timeout))
        return Slurm(job)
    shell = Shell(target.exec)
    if not shell.names_host:
        raise _no_place_for_host()
    return SlurmOverShell(find_job(target.job, timeout), shell, _joined(flags))


def _hosts(target: Target) -> Transport:
    from stacktree.fanout import hosts
    from stacktree.fanout.transports.shell import Hosts, Shell

    shell, again = Shell(target.exec), _joined(_flags(target))
    if target.hosts is None and target.hostfile is None:
        if shell.names_host:
            raise UsageError("--exec has a {host}, but no hosts are named.", "Add --hosts, --hostfile or --job.")
        return Hosts(shell, ["container"], target.match, "job in a container", again)
    names = hosts.expand(target.hosts or "") if target.hostfile is None else hosts.read_hostfile(target.hostfile)
    if len(names) > 1 and not shell.names_host:
        raise _no_place_for_host()
    return Hosts(shell, names, target.match, hosts.name_of(names), again)


def _no_place_for_host() -> UsageError:
    return UsageError("--exec would go to the same place for every host.", "Put {host} where the host's name belongs.")
