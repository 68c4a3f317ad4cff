"""From what the user named to the way there."""

import sys

from stacktree.fanout.request import Target
from stacktree.fanout.transport import Transport
from stacktree.model.errors import StacktreeError, UsageError


def resolve(target: Target, timeout: float) -> Transport:
    if target.pids and target.job is not None:
        raise UsageError("--job and --pid name different things.", "Give only one of them.")
    if not sys.platform.startswith("linux"):
        raise StacktreeError("Attaching needs Linux.", "Attach on the cluster; `stacktree report` runs anywhere.")
    if target.pids:
        from stacktree.fanout.local import Local

        return Local(target.pids)
    from stacktree.fanout.slurm import Slurm
    from stacktree.fanout.slurm_jobs import find_job

    return Slurm(find_job(target.job, timeout))
