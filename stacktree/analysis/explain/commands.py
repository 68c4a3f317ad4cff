"""Commands to advise. They go the way that the user came: a site that needed --via or --exec may allow no other."""

from __future__ import annotations

import shlex

from stacktree.model.snapshot import Job
from stacktree.model.steps import ShellCommand


def attach_again(job: Job, *flags: str) -> str:
    arguments = job.target.arguments() if job.target else []
    return ShellCommand.of(["stacktree", "attach", *arguments, *flags])


def native_stack(job: Job, host: str, pid: int | str | None) -> str:
    """Return the command that shows a process's native frames, or "" if it is out of reach."""
    if not pid or not job.target:
        return ""
    if job.target.pods or job.target.exec:  # a container seldom has py-spy, and we can send it
        return attach_again(job, "--native")
    return on_host(job, host, ["py-spy", "dump", "--native", "--pid", str(pid)])


def on_host(job: Job, host: str, command: list[str]) -> str:
    target = job.target
    if target is None or job.origin == "local":
        return ShellCommand.of(command)
    if target.pods:
        containers = [f"--container={pod.container}" for pod in job.pods if pod.name == host]
        in_shell = ["sh", "-c", shlex.join(command)]  # a small image has `kill` only as a builtin
        return ShellCommand.of(
            ["kubectl", "exec", f"--namespace={target.namespace}", *containers, host, "--", *in_shell]
        )
    address = dict(job.addresses).get(host, host)
    if target.exec:
        return ShellCommand.of([*_template(target.exec, address), *command])
    if not job.slurm_id or target.via == "ssh":
        return ShellCommand.of(["ssh", address, *command])
    cluster = [f"--clusters={target.clusters}"] if target.clusters else []
    # A step inherits the job's request for GPUs, which one node may be unable to meet.
    step = ["--overlap", "--gres=none", "-N1", "-n1", "-w", host]
    return ShellCommand.of(["srun", *cluster, "--jobid", job.slurm_id, *step, *target.srun_flags, *command])


def _template(text: str, address: str) -> list[str]:
    try:
        return [word.replace("{host}", address) for word in shlex.split(text)]
    except ValueError:  # only in a snapshot that was edited
        return []
