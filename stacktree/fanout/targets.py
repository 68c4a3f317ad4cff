"""Checks a target, and picks the transport that reaches it. Each transport is imported only when it is needed."""

from __future__ import annotations

import re
import sys
from itertools import combinations

from stacktree.fanout.transports.base import Transport
from stacktree.model.errors import StacktreeError, UsageError
from stacktree.model.target import Target

_SLURM_FLAGS = {"--job", "--clusters", "--via", "--srun-flag"}
_SHELL_FLAGS = {"--hosts", "--hostfile", "--exec"}
_COMPATIBLE = [
    {"--job", "--clusters", "--match", "--srun-flag"},
    {"--job", "--clusters", "--match", "--via"},
    {"--job", "--clusters", "--match", "--exec"},
    {"--hosts", "--exec", "--match"},
    {"--hostfile", "--exec", "--match"},
    {"--mpi", "--match"},
    {"--pods", "--namespace", "--container", "--match"},
]


def resolve(target: Target, timeout: float) -> Transport:
    check(target)
    if not sys.platform.startswith("linux"):
        raise StacktreeError("Attaching needs Linux.", "Attach on the cluster. `stacktree report` runs anywhere.")
    if is_slurm(target):
        return _slurm(target, timeout)
    if target.pods:
        from stacktree.fanout.transports.kubernetes import Kubernetes, find_pods

        return Kubernetes(target, find_pods(target, timeout))
    if target.mpi:
        from stacktree.fanout.transports.mpi import Mpi

        return Mpi(target.match, timeout)
    if _flags_of(target) & _SHELL_FLAGS:
        return _hosts(target)
    from stacktree.fanout.transports.local import LocalSearch, ThisHost

    return ThisHost(target.pids) if target.pids else LocalSearch(target)


def is_slurm(target: Target) -> bool:
    """Return whether the target is a Slurm job. Without any flag, it is the user's only running job."""
    flags = _flags_of(target)
    return not flags or not flags.isdisjoint(_SLURM_FLAGS)


def _flags_of(target: Target) -> set[str]:
    return {flag for flag, _ in target.flags()}


def check(target: Target) -> None:
    """Raise UsageError if the target is wrong, whatever state its job is in."""
    _check_flags_go_together(target)
    if target.via not in ("srun", "ssh"):
        raise UsageError(f"Cannot reach a job's nodes via {target.via!r}.", "Choose srun or ssh, or use --exec.")
    _check_pods(target)
    for flag in target.srun_flags:
        if not flag.startswith("-"):
            raise UsageError(f"{flag!r} is not a flag of srun.", "Write it like --srun-flag=--network=no_vni.")
    try:
        re.compile(target.match or "")
    except (re.error, OverflowError, RecursionError) as error:
        remedy = "Give a part of the command line, such as the script's name."
        raise UsageError(f"--match is not a regular expression ({error}).", remedy) from error


def _check_flags_go_together(target: Target) -> None:
    for one, other in combinations(dict(target.flags()), 2):
        if not any({one, other} <= allowed for allowed in _COMPATIBLE):
            raise UsageError(f"{one} and {other} do not go together.", "Give only one of them.")


def _check_pods(target: Target) -> None:
    if target.pods is None:
        if target.namespace is not None or target.container is not None:
            raise UsageError("--namespace and --container need --pods.", "Add a label selector: --pods job-name=llama.")
    elif not target.pods.strip():
        raise UsageError("--pods is empty.", "Give a label selector, such as job-name=llama.")


def _slurm(target: Target, timeout: float) -> Transport:
    from stacktree.fanout.transports.shell import Shell
    from stacktree.fanout.transports.slurm import Slurm, SlurmOverShell
    from stacktree.fanout.transports.slurm_client import SlurmClient
    from stacktree.fanout.transports.slurm_jobs import check_enterable, find_job

    client = SlurmClient(timeout, target.clusters)
    if target.via == "srun" and target.exec is None:
        job = find_job(client, target.job)
        check_enterable(job)
        return Slurm(job, target)
    shell = Shell(target.exec)
    if not shell.names_host:
        raise _missing_host_error()
    return SlurmOverShell(find_job(client, target.job), target, shell)


def _hosts(target: Target) -> Transport:
    from stacktree.fanout import hosts
    from stacktree.fanout.transports.shell import NamedHosts, Shell

    shell = Shell(target.exec)
    if target.hostfile is not None:
        names = hosts.read_hostfile(target.hostfile)
    elif target.hosts is not None:
        names = hosts.expand(target.hosts)
    elif shell.names_host:
        raise UsageError("--exec contains {host}, but no hosts are named.", "Add --hosts, --hostfile or --job.")
    else:
        return NamedHosts(target, shell, ["container"], "job in a container")
    if len(names) > 1 and not shell.names_host:
        raise _missing_host_error()
    return NamedHosts(target, shell, names, hosts.name_of(names))


def _missing_host_error() -> UsageError:
    return UsageError("--exec would run the same command for every host.", "Put {host} where the host's name belongs.")
