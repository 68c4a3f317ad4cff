"""The nodes of a Slurm job, reached by a step that overlaps the job's own, or by ssh."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import msgspec

from stacktree.fanout import bundle
from stacktree.fanout.hosts import fold
from stacktree.fanout.transports import slurm_nodes
from stacktree.fanout.transports.base import AgentCommand, Transport
from stacktree.fanout.transports.shell import OverShell, Shell
from stacktree.fanout.transports.slurm_jobs import STEP_NAME, RunningJob, SqueueRow
from stacktree.model.errors import StacktreeError
from stacktree.model.snapshot import Job
from stacktree.model.target import Target

# Each overrides a default that a site may have changed.
_STEP_FLAGS = ("--label", "--mpi=none", "--kill-on-bad-exit=0", "--wait=0", "--export=ALL", "--chdir=/", "--mem=0")
_OVERLAP_EXISTS = (20, 11)
_OVERLAP_SHARES_GPUS = (22, 5)

_UNREACHABLE = re.compile(r"Communication connection failure|Socket timed out|No route to host|Node failure|Zero Bytes")
_GPUS_REFUSED = re.compile(r"\bgres\b", re.IGNORECASE)
_TIME_REFUSED = "time limit is invalid"
_NAME_UNKNOWN = "Could not resolve hostname"


class _SlurmJobTransport(Transport):
    """Slurm tells the nodes, and the agent finds the job's processes there, however it got in."""

    def __init__(self, job: RunningJob, target: Target) -> None:
        self._job = job
        self._target = target
        self._row_of: dict[str, SqueueRow] = {}
        for row in job.rows:
            self._row_of |= dict.fromkeys(slurm_nodes.expand(row.nodes), row)
        self.hosts = list(self._row_of)
        self.wanted_step = job.step

    def selection(self) -> dict[str, Any]:
        ids = {row.raw_id for row in self._job.rows}
        ids.update(row.job for row in self._job.rows if row.het_group)
        selection: dict[str, Any] = {"slurm_jobs": sorted(ids)}
        if self._target.match:
            selection["match"] = self._target.match
        return selection

    def job(self, steps: Sequence[str], alone: bool) -> Job:
        step = self._step_to_name(steps, alone)
        name = f"{self._job.id}.{step}" if step else self._job.id
        return Job(
            origin="slurm",
            name=f"job {name}",
            slurm_id=self._job.rows[0].raw_id,
            target=replace(self._target, job=name),
            id=self._job.id,
            label=name,
            whole=self._job.whole and not self._target.match,
        )

    def _step_to_name(self, steps: Sequence[str], alone: bool) -> str | None:
        """Return the step that belongs in the job's name, or None if the job's id is enough."""
        if self.wanted_step in steps:
            return self.wanted_step
        if alone and not self.wanted_step:
            return None
        for step in steps:
            if step != "extern":
                return step
        return None

    def hosts_of(self, steps: Sequence[str]) -> Sequence[str]:
        # A batch script can start ranks anywhere, over ssh. With one srun per node, a silent node's step counts too.
        if len(steps) != 1 or not steps[0].isdigit():
            return self.hosts
        try:
            return slurm_nodes.expand(self._job.steps()[steps[0]])
        except (StacktreeError, KeyError):
            return self.hosts


class Slurm(_SlurmJobTransport):
    """Starts the agents in a step of the job.

    A step that names no GPUs inherits the job's request, which gives it too few or is refused. So ours asks for all
    that the job has on its nodes. That takes one step for each number of GPUs.
    """

    remedy_if_all_silent = "try --via ssh"  # under stepmgr, a frozen first node lets no step start anywhere

    def __init__(self, job: RunningJob, target: Target) -> None:
        super().__init__(job, target)
        self._version = _version(job.client.ask("srun", "--version")[0])
        self._gpus: dict[str, int] = {}
        self._without_gpus: set[str] = set()
        self._without_time_limit: set[str] = set()
        if self._version < _OVERLAP_SHARES_GPUS:
            self._without_gpus.update(self.hosts)
        else:
            self._count_gpus()

    def _count_gpus(self) -> None:
        try:
            for row in self._job.rows:
                self._gpus |= slurm_nodes.gpus_by_node(self._job.client, row.raw_id)
        except StacktreeError:
            self._without_gpus.update(self.hosts)

    def commands(self, hosts: Sequence[str], agent: Sequence[str], seconds: float) -> list[AgentCommand]:
        groups: dict[tuple[SqueueRow, int], list[str]] = {}
        for host in hosts:
            groups.setdefault((self._row_of[host], self._gpus.get(host, 0)), []).append(host)
        environment = self._job.client.environment()
        commands = []
        for (row, gpus), group in groups.items():
            flags = [*_placement(row, group), *self._gpu_flags(row, gpus, group), *self._step_flags(group, seconds)]
            argv = ["srun", *flags, *self._target.srun_flags, *bundle.with_any_python(agent)]
            commands.append(AgentCommand(argv, group, labelled=True, env=environment))
        return commands

    def _gpu_flags(self, row: SqueueRow, gpus: int, hosts: Sequence[str]) -> list[str]:
        if not self._without_gpus.isdisjoint(hosts):
            return ["--gres=none"]
        if not gpus:
            return []
        flags = [f"--gres=gpu:{gpus}"]
        # Slurm 22.05 holds the request against every node of the job that is not excluded.
        with_fewer_gpus = [host for host, count in self._gpus.items() if count < gpus]
        excluded = [host for host in with_fewer_gpus if self._row_of.get(host) is row]
        if excluded:
            flags.append(f"--exclude={fold(excluded)}")
        return flags

    def _step_flags(self, hosts: Sequence[str], seconds: float) -> list[str]:
        flags = [*_STEP_FLAGS, f"--job-name={STEP_NAME}"]
        if self._version >= _OVERLAP_EXISTS:
            flags.append("--overlap")
        # Should we be killed at just the wrong moment, the time limit still ends the step.
        if self._without_time_limit.isdisjoint(hosts):
            flags.append(f"--time={math.ceil(seconds / 60) + 1}")
        return flags

    def work_around(self, error_line: str, hosts: Sequence[str]) -> bool:
        if _TIME_REFUSED in error_line:  # the partition's limit is shorter, and ends the step anyway
            exempt = self._without_time_limit
        elif _GPUS_REFUSED.search(error_line):
            exempt = self._without_gpus
        else:
            return False
        already_tried = exempt.issuperset(hosts)
        exempt.update(hosts)
        return not already_tried

    def blames_node(self, error_line: str) -> bool:
        return bool(_UNREACHABLE.search(error_line))

    def explain(self, error_line: str, host: str) -> str:
        if "configuring interconnect" in error_line:
            return f"{error_line}; try --srun-flag=--network=no_vni, or --via ssh"
        if "Unable to create step" in error_line:
            return f"{error_line}; try --via ssh"
        return error_line


class SlurmOverShell(OverShell, _SlurmJobTransport):
    """For sites that refuse overlapping steps. A node whose Slurm name does not resolve is tried by its others."""

    def __init__(self, job: RunningJob, target: Target, shell: Shell) -> None:
        super().__init__(job, target)
        self.shell = shell
        self._addresses: dict[str, str] = {}
        self._untried_names: dict[str, list[str]] | None = None

    def job(self, steps: Sequence[str], alone: bool) -> Job:
        return msgspec.structs.replace(super().job(steps, alone), addresses=tuple(sorted(self._addresses.items())))

    def address(self, host: str) -> str:
        return self._addresses.get(host, host)

    def work_around(self, error_line: str, hosts: Sequence[str]) -> bool:
        if _NAME_UNKNOWN not in error_line:
            return False
        if self._untried_names is None:
            try:
                self._untried_names = slurm_nodes.other_names(self._job.client, fold(self.hosts))
            except StacktreeError:
                self._untried_names = {}
        (host,) = hosts
        if not self._untried_names.get(host):
            return False
        self._addresses[host] = self._untried_names[host].pop(0)
        return True


def _placement(row: SqueueRow, hosts: Sequence[str]) -> list[str]:
    """Return srun's flags for one task on each of these hosts of the job."""
    job = [f"--jobid={row.raw_id}"]
    if row.het_group:
        job = [f"--jobid={row.job}", f"--het-group={row.het_group}"]
    return [*job, f"--nodes={len(hosts)}", f"--ntasks={len(hosts)}", "--ntasks-per-node=1", f"--nodelist={fold(hosts)}"]


def _version(text: str) -> tuple[int, int]:
    """Return the year and month of a release. One that cannot be told is taken for new."""
    match = re.search(r"(\d+)\.(\d+)", text)
    return (int(match[1]), int(match[2])) if match else (99, 0)
