"""Which job to look at."""

from __future__ import annotations

from itertools import chain

import click

from stacktree.cli.bundles import bundle
from stacktree.cli.values import Pids
from stacktree.fanout import Target
from stacktree.model.errors import UsageError


@bundle(
    "target",
    click.option("--job", "-j", metavar="ID", help="A Slurm job or step: 123, 123_4, 123+1, 123.2."),
    click.option("--pid", "-p", type=Pids(), multiple=True, metavar="PID...", help="Launchers or ranks on this host."),
    click.argument("more_pids", nargs=-1, metavar=""),
)
def target_options(job: str | None, pid: tuple[tuple[int, ...], ...], more_pids: tuple[str, ...]) -> Target:
    if more_pids and not pid:
        raise UsageError(f"{more_pids[0]!r} could be a job or a process.", "Put --job or --pid before it.")
    return Target(job=job, pids=tuple(chain(*pid, *map(Pids(), more_pids))))
