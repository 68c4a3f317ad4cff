"""Which job to look at."""

from __future__ import annotations

import os
import sys
from itertools import chain

import click

from stacktree.cli.options.bundles import bundle
from stacktree.cli.options.values import Pids
from stacktree.fanout import Target
from stacktree.model.errors import UsageError


def _silence_all_but_rank_0(context: click.Context, option: click.Parameter, mpi: bool) -> bool:
    if mpi:
        from stacktree.fanout.transports.mpi_world import launched_as

        if launched_as():
            sys.stdout = sys.stderr = open(os.devnull, "w")  # noqa: SIM115
    return mpi


@bundle(
    "target",
    click.option("--job", "-j", metavar="ID", help="A Slurm job or step: 123, 123_4, 123+1, 123.2."),
    click.option("--pid", "-p", type=Pids(), multiple=True, metavar="PID...", help="Launchers or ranks on this host."),
    click.argument("more_pids", nargs=-1, metavar=""),
    click.option("--hosts", multiple=True, metavar="NODESET", help="Hosts to reach by ssh, such as 'gpu[01-64]'."),
    click.option("--hostfile", metavar="FILE", help="Hosts to reach by ssh, from an MPI, DeepSpeed or PBS host file."),
    click.option("--pods", metavar="SELECTOR", help="Kubernetes pods by their labels, such as job-name=llama."),
    click.option("--namespace", "-n", metavar="NS", help="The pods' namespace. Default: kubectl's current one."),
    click.option(
        "--container",
        metavar="NAME",
        help="The container in the pods. Default: the one with GPUs, or else the pod's default.",
    ),
    click.option(
        "--mpi",
        is_flag=True,
        is_eager=True,
        callback=_silence_all_but_rank_0,
        help="Reach the hosts through MPI. Start this command on each with `mpiexec -ppn 1`.",
    ),
    click.option(
        "--match",
        metavar="REGEX",
        help="Take only processes whose command line matches. With no other target, search this host.",
    ),
    click.option(
        "--via",
        type=click.Choice(["srun", "ssh"]),
        default="srun",
        help="How to reach a Slurm job's nodes. Default: srun.",
    ),
    click.option("--srun-flag", multiple=True, metavar="FLAG", help="Add this flag to the srun that stacktree starts."),
    click.option("--clusters", "-M", metavar="NAME", help="The Slurm cluster that the job runs on."),
    click.option(
        "--exec", metavar="TEMPLATE", help="A command to use instead of ssh, such as 'docker exec -i {host}'."
    ),
)
def target_options(
    job: str | None,
    pid: tuple[tuple[int, ...], ...],
    more_pids: tuple[str, ...],
    hosts: tuple[str, ...],
    hostfile: str | None,
    pods: str | None,
    namespace: str | None,
    container: str | None,
    mpi: bool,
    match: str | None,
    via: str,
    srun_flag: tuple[str, ...],
    clusters: str | None,
    exec: str | None,
) -> Target:
    if more_pids and not pid:
        raise UsageError(
            f"{more_pids[0]!r} could be a job, a process or a host.", "Put --job, --pid or --hosts before it."
        )
    pid_lists = [*pid, *map(Pids(), more_pids)]  # click gives the 2 and 3 of `--pid 1 2 3` as arguments
    return Target(
        job=job,
        pids=tuple(chain.from_iterable(pid_lists)),
        hosts=" ".join(hosts) if hosts else None,
        hostfile=hostfile,
        mpi=mpi,
        via=via,
        exec=exec,
        match=match,
        clusters=clusters,
        srun_flags=srun_flag,
        pods=pods,
        namespace=namespace,
        container=container,
    )
