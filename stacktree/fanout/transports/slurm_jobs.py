"""From a job id as users write it to the allocation behind it."""

from __future__ import annotations

import os
import re
from typing import NamedTuple

from stacktree.fanout.transports.slurm_client import SlurmClient
from stacktree.fanout.transports.slurm_states import Phase, phase_of
from stacktree.model.errors import StacktreeError, UsageError

STEP_NAME = "stacktree-agent"  # a step of `srun stacktree ...` is named plain `stacktree`

_JOB_ID = re.compile(
    r"(?P<job>[0-9]{1,10}(?:_[0-9]{1,10})?)(?P<component>\+[0-9]{1,4})?(?:\.(?P<step>[0-9]{1,10}|batch))?"
)
_STEP = re.compile(
    r"StepId=(?P<job>[0-9_]+)\S*?\.(?P<number>\w+)\S* .*? NodeList=(?P<nodes>\S+) .*? Name=(?P<name>.*) Network="
)
_SRUN = re.compile(r" SrunHost:Pid=(?P<host>\S+):(?P<pid>[0-9]+)")
_MAX_CHOICES = 10


class JobId(NamedTuple):
    job: str  # 7 or 7_3
    component: str  # +1, or empty
    step: str | None

    @classmethod
    def parse(cls, text: str) -> JobId:
        match = _JOB_ID.fullmatch(text.strip())
        if not match:
            raise UsageError(f"{text!r} is not a Slurm job id.", "Give one such as 123, 123_4, 123+1 or 123.2.")
        return cls(match["job"], match["component"] or "", match["step"])

    @property
    def without_step(self) -> str:
        return self.job + self.component


class SqueueRow(NamedTuple):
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

    @property
    def phase(self) -> Phase:
        return phase_of(self.state)


class Step(NamedTuple):
    job: str  # 7 or 7_3
    number: str  # or batch, extern
    nodes: str
    srun_host: str  # where the srun runs that started it
    srun_pid: int


class RunningJob(NamedTuple):
    id: str  # without the step
    rows: list[SqueueRow]
    whole: bool  # not just one component
    step: str | None
    client: SlurmClient

    def steps(self) -> dict[str, str]:
        """Return the nodes of each running step that is not one of ours."""
        nodes: dict[str, list[str]] = {}
        for row in self.rows:
            for step in list_steps(self.client, row.raw_id):
                # The raw id of an array's last task also stands for the whole array.
                if "_" not in step.job or step.job == row.id:
                    nodes.setdefault(step.number, []).append(step.nodes)
        return {number: ",".join(parts) for number, parts in nodes.items()}


def list_steps(client: SlurmClient, raw_id: str) -> list[Step]:
    """Return a job's steps, without ours. squeue would miss those in a hidden partition or under a step manager."""
    steps = []
    for line in client.ask("scontrol", "--all", "--oneliner", "show", "step", raw_id):
        step = _STEP.match(line)
        if not step:
            continue
        if step["name"] == STEP_NAME or step["number"] == "TBD":  # ours, or not started yet
            continue
        srun = _SRUN.search(line)
        host, pid = (srun["host"], int(srun["pid"])) if srun else ("", 0)
        steps.append(Step(step["job"], step["number"], step["nodes"], host, pid))
    return steps


def list_rows(client: SlurmClient, job: str) -> list[SqueueRow]:
    """Return every task and component of a job, in any state."""
    return _squeue(client, "--states=all", f"--jobs={job}")


def own_running_jobs(client: SlurmClient) -> list[SqueueRow]:
    return _squeue(client, "--states=RUNNING", f"--user={os.getuid()}")


def find_job(client: SlurmClient, text: str | None) -> RunningJob:
    """Return the running job with this id; without one, the user's only running job."""
    if text is None:
        text = _only_running_job(client)
    asked = JobId.parse(text)
    rows = _rows_meant(list_rows(client, asked.job), asked.without_step)
    _check_running(asked.without_step, rows)
    name = rows[0].id if len(rows) == 1 else rows[0].job
    job = RunningJob(name, rows, whole="+" not in name, step=asked.step, client=client)
    if job.step is not None:
        _check_step_runs(job)
    return job


def _check_step_runs(job: RunningJob) -> None:
    steps = list(job.steps())
    if job.step in steps:
        return
    steps.sort(key=lambda step: not step.isdigit())
    choices = ", ".join(f"{job.id}.{step}" for step in steps[:_MAX_CHOICES])
    raise StacktreeError(f"Job {job.id} has no running step {job.step}.", f"Its steps: {choices or 'none'}.")


def check_enterable(job: RunningJob) -> None:
    """Raise StacktreeError if srun would refuse us. It lets only the job's owner in, and not even root."""
    row = job.rows[0]
    if row.uid != str(os.getuid()):
        remedy = f"Only the job's owner can use srun in it. Add --via ssh, or run stacktree as {row.user}."
        raise StacktreeError(f"Job {job.id} belongs to {row.user}.", remedy)


def _squeue(client: SlurmClient, *filters: str) -> list[SqueueRow]:
    lines = client.ask("squeue", "--noheader", "--all", *filters, "--format=%i|%A|%T|%U|%u|%N|%j")
    rows = [SqueueRow(*line.split("|", 6)) for line in lines if line.count("|") >= 6]
    return sorted(rows, key=_numbers_in_id)


def _numbers_in_id(row: SqueueRow) -> list[int]:
    return [int(number) for number in re.findall("[0-9]+", row.id)]


def _rows_meant(rows: list[SqueueRow], asked: str) -> list[SqueueRow]:
    """Return the rows that an id stands for, of all those that squeue lists for it."""
    named = [row for row in rows if asked in (row.id, row.job)]
    if named:
        return named
    if task := _array_task(rows, asked):
        return task
    by_raw_id = [row for row in rows if row.raw_id == asked]
    if by_raw_id:
        return by_raw_id
    # Array tasks that have not started share one row, such as `7_[4-9]`.
    array = asked.partition("_")[0]
    return [row for row in rows if row.id.startswith(f"{array}_[")]


def _array_task(rows: list[SqueueRow], array: str) -> list[SqueueRow]:
    """Return the array's only running task, or else its last one. Raises StacktreeError if several run.

    An array's id is also the raw id of its last task, which srun would enter without a warning.
    """
    tasks = [row for row in rows if row.id.startswith(f"{array}_")]
    running = [row for row in tasks if row.phase is Phase.RUNNING]
    if len(running) > 1:
        raise StacktreeError(f"Job {array} is an array with {len(running)} running tasks.", _choices(running))
    return running or tasks[-1:]


def _only_running_job(client: SlurmClient) -> str:
    row_of_job = {row.job: row for row in own_running_jobs(client)}  # a heterogeneous job has several rows
    jobs = list(row_of_job.values())
    if not jobs:
        remedy = "Name processes on this host with --pid, other hosts with --hosts, or pods with --pods."
        raise StacktreeError("You have no running Slurm job.", remedy)
    if len(jobs) > 1:
        raise StacktreeError(f"You have {len(jobs)} running jobs.", _choices(jobs))
    return jobs[0].job


def _choices(rows: list[SqueueRow]) -> str:
    listed = ", ".join(f"{row.job} ({row.name[:30]})" for row in rows[:_MAX_CHOICES])
    ending = ", ..." if len(rows) > _MAX_CHOICES else "."
    return f"Choose one with --job: {listed}{ending}"


def _check_running(asked: str, rows: list[SqueueRow]) -> None:
    if not rows:
        remedy = f"`squeue --me` lists your jobs. If this one has ended, run: stacktree report --job {asked}"
        raise StacktreeError(f"Slurm knows no job {asked}.", remedy)
    row = rows[0]
    if row.phase in (Phase.STOPPING, Phase.ENDED):
        remedy = f"To read its logs and dumps, run: stacktree report --job {asked}"
        raise StacktreeError(f"Job {asked} has ended ({row.state}).", remedy)
    if os.getuid() != 0 and row.uid != str(os.getuid()):
        remedy = f"Only the job's owner can attach to it. Run stacktree as {row.user}."
        raise StacktreeError(f"Job {asked} belongs to {row.user}.", remedy)
    if row.phase is Phase.WAITING:
        raise StacktreeError(f"Job {asked} is {row.state.lower()}.", "Attach when it is running.")
