"""From a job id as users write it to the allocation behind it."""

from __future__ import annotations

import os
import re
import subprocess
from typing import NamedTuple

from stacktree.model.errors import StacktreeError, UsageError

_JOB_ID = re.compile(
    r"(?P<job>[0-9]{1,10}(?:_[0-9]{1,10})?)(?:\+(?P<part>[0-9]{1,4}))?(?:\.(?P<step>[0-9]{1,10}|batch))?"
)
_KEPT_VARIABLES = ("SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_JWT")
_ENDED = {"COMPLETED", "COMPLETING", "CANCELLED", "FAILED", "TIMEOUT", "NODE_FAIL", "OUT_OF_MEMORY", "PREEMPTED"}


class Row(NamedTuple):
    """A job, an array task or a component of a heterogeneous job, as squeue lists it."""

    id: str  # 7, 7_3 or 7+1
    raw_id: str
    state: str
    uid: str
    user: str
    nodes: str
    name: str

    @property
    def job(self) -> str:
        return self.id.partition("+")[0]

    @property
    def het_group(self) -> str:
        return self.id.partition("+")[2]


class SlurmJob(NamedTuple):
    id: str  # without the step
    rows: list[Row]
    whole: bool  # not just one component
    step: str | None
    timeout: float

    def steps(self) -> dict[str, str]:
        """The nodes of each running step that is not one of ours."""
        ids = ",".join(row.raw_id for row in self.rows)
        lines = ask(["squeue", "--noheader", "--steps", f"--jobs={ids}", "--format=%i|%N|%j"], self.timeout)
        nodes: dict[str, list[str]] = {}
        for id_, hosts, name in (line.split("|", 2) for line in lines if line.count("|") >= 2):
            if name != STEP_NAME:
                nodes.setdefault(id_.rpartition(".")[2].partition("+")[0], []).append(hosts)
        return {step: ",".join(hosts) for step, hosts in nodes.items()}


STEP_NAME = "stacktree-agent"  # a step of `srun stacktree ...` is named plain `stacktree`


def client_environment() -> dict[str, str]:
    """Inside another allocation, Slurm's variables would reshape our step and filter squeue's answers."""
    inherited = re.compile("(SLURM|SRUN|SQUEUE|SLURMD)_")
    return {name: value for name, value in os.environ.items() if name in _KEPT_VARIABLES or not inherited.match(name)}


def ask(command: list[str], timeout: float) -> list[str]:
    try:
        done = subprocess.run(
            command, capture_output=True, stdin=subprocess.DEVNULL, env=client_environment(), timeout=timeout
        )
    except OSError as error:
        remedy = "Run stacktree where Slurm's commands work, or name the job with --pid or --hosts."
        raise StacktreeError(f"Cannot run {command[0]}: {error.strerror}.", remedy) from error
    except subprocess.TimeoutExpired as error:
        remedy = "Check the controller with `scontrol ping`, or name the job's nodes with --hosts."
        raise StacktreeError(f"{command[0]} did not answer in {timeout:g} s.", remedy) from error
    complaint = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
    if done.returncode and "Invalid job id" not in complaint:
        raise StacktreeError(f"{command[0]} failed: {complaint}.", "Check Slurm with `scontrol ping`.")
    return done.stdout.decode(errors="replace").split("\n")


def find_job(text: str | None, timeout: float) -> SlurmJob:
    match = _JOB_ID.fullmatch(_only_running_job(timeout) if text is None else text.strip())
    if not match:
        raise UsageError(f"{text!r} is not a Slurm job id.", "Give one such as 123, 123_4, 123+1 or 123.2.")
    rows = _rows(["--states=all", f"--jobs={match['job']}"], timeout)
    asked = match[0].partition(".")[0]
    named = [row for row in rows if asked in (row.id, row.job)]
    named = named or _array_tasks(rows, asked) or [row for row in rows if row.raw_id == asked] or _waiting(rows, asked)
    _check(asked, named)
    name = named[0].id if len(named) == 1 else named[0].job
    job = SlurmJob(name, named, "+" not in name, match["step"], timeout)
    if job.step is not None and job.step not in (steps := job.steps()):
        choices = ", ".join(f"{name}.{step}" for step in list(steps)[:10]) or "none"
        raise StacktreeError(f"Job {name} has no running step {job.step}.", f"Its steps: {choices}.")
    return job


def check_enterable(job: SlurmJob) -> None:
    """Root may look at any job, but srun refuses it too."""
    if (row := job.rows[0]).uid != str(os.getuid()):
        remedy = f"Slurm lets only its owner in: add --via ssh, or run stacktree as {row.user}."
        raise StacktreeError(f"Job {job.id} belongs to {row.user}.", remedy)


def _rows(filters: list[str], timeout: float) -> list[Row]:
    lines = ask(["squeue", "--noheader", "--all", *filters, "--format=%i|%A|%T|%U|%u|%N|%j"], timeout)
    rows = [Row(*line.split("|", 6)) for line in lines if line.count("|") >= 6]
    return sorted(rows, key=lambda row: [int(number) for number in re.findall("[0-9]+", row.id)])


def _array_tasks(rows: list[Row], asked: str) -> list[Row]:
    """An array's id is also the raw id of its last task, which srun would enter without a word."""
    tasks = [row for row in rows if row.id.startswith(f"{asked}_")]
    running = [row for row in tasks if row.state == "RUNNING"]
    if len(running) > 1:
        raise StacktreeError(f"Job {asked} is an array with {len(running)} running tasks.", _choices(running))
    return running or tasks[-1:]


def _waiting(rows: list[Row], asked: str) -> list[Row]:
    """Array tasks that have not started share one row, such as `7_[4-9]`."""
    return [row for row in rows if row.id.startswith(asked.partition("_")[0] + "_[")]


def _only_running_job(timeout: float) -> str:
    rows = _rows(["--states=RUNNING", f"--user={os.getuid()}"], timeout)
    jobs = list({row.job: row for row in rows}.values())
    if len(jobs) == 1:
        return jobs[0].job
    if not jobs:
        raise StacktreeError(
            "You have no running Slurm job.", "Name processes on this host with --pid, or other hosts with --hosts."
        )
    raise StacktreeError(f"You have {len(jobs)} running jobs.", _choices(jobs))


def _choices(rows: list[Row]) -> str:
    listed = ", ".join(f"{row.job} ({row.name[:30]})" for row in rows[:10])
    return f"Choose one with --job: {listed}{', ...' if rows[10:] else '.'}"


def _check(asked: str, rows: list[Row]) -> None:
    if not rows:
        raise StacktreeError(f"Slurm knows no job {asked}.", "It may have ended long ago; `squeue --me` lists yours.")
    row = rows[0]
    if row.state in _ENDED:
        raise StacktreeError(f"Job {asked} has ended ({row.state}).", "Only a running job has stacks to sample.")
    if os.getuid() != 0 and row.uid != str(os.getuid()):
        remedy = f"Slurm lets only its owner in: run stacktree as {row.user}."
        raise StacktreeError(f"Job {asked} belongs to {row.user}.", remedy)
    if row.state != "RUNNING":
        raise StacktreeError(f"Job {asked} is {row.state.lower()}.", "Attach when it is running.")
