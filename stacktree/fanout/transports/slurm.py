"""The nodes of a Slurm job, reached by a step that overlaps the job's own."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from ClusterShell.NodeSet import RESOLVER_NOGROUP, NodeSet

from stacktree.fanout import bundle
from stacktree.fanout.hosts import fold
from stacktree.fanout.transports.base import Command, Transport
from stacktree.fanout.transports.slurm_jobs import STEP_NAME, Row, SlurmJob, ask, client_environment
from stacktree.model.errors import StacktreeError
from stacktree.model.snapshot import Job

# Each overrides a default that a site may have changed.
_STEP_FLAGS = ("--label", "--mpi=none", "--kill-on-bad-exit=0", "--wait=0", "--export=ALL", "--chdir=/", "--mem=0")
_UNREACHABLE = re.compile(r"Communication connection failure|Socket timed out|No route to host|Node failure|Zero Bytes")


class Slurm(Transport):
    def __init__(self, job: SlurmJob, flags: str = "") -> None:
        """`flags` are those besides `--job` that led here."""
        self._job, self._flags = job, flags
        self._components = {host: row for row in job.rows for host in _expand(row.nodes)}
        self._sharing = _sharing_flags("".join(ask(["srun", "--version"], job.timeout)))
        self.hosts = list(self._components)
        self.wanted_step = job.step

    def selection(self) -> dict[str, Any]:
        ids = {row.raw_id for row in self._job.rows} | {row.job for row in self._job.rows if row.het_group}
        return {"slurm_jobs": sorted(ids)}

    def commands(self, hosts: Sequence[str], agent: Sequence[str], seconds: float) -> list[Command]:
        # Should we be killed at just the wrong moment, the time limit still ends the step.
        flags = [*self._sharing, *_STEP_FLAGS, f"--job-name={STEP_NAME}", f"--time={math.ceil(seconds / 60) + 1}"]
        shares = {row: [host for host in hosts if self._components[host] is row] for row in self._job.rows}
        return [
            Command(
                ["srun", *_place(row, share), *flags, *bundle.with_any_python(agent)], share, True, client_environment()
            )
            for row, share in shares.items()
            if share
        ]

    def job(self, steps: Sequence[str], alone: bool) -> Job:
        named = [step for step in (self.wanted_step, *steps) if step in steps and step != "extern"]
        name = f"{self._job.id}.{named[0]}" if named and (self.wanted_step or not alone) else self._job.id
        raw_id = self._job.rows[0].raw_id
        again = f"--job {name} {self._flags}".strip()
        return Job(origin="slurm", name=f"job {name}", slurm_id=raw_id, again=again, whole=self._job.whole)

    def hosts_of(self, steps: Sequence[str]) -> Sequence[str]:
        """A batch script can start ranks anywhere, over ssh."""
        with suppress(StacktreeError, KeyError):
            if all(step.isdigit() for step in steps):
                nodes = self._job.steps()
                # One srun per node: the step of a silent node may be part of the job too.
                return _expand(",".join(nodes[step] for step in steps)) if len(steps) == 1 else self.hosts
        return self.hosts

    def blames_node(self, complaint: str) -> bool:
        return bool(_UNREACHABLE.search(complaint))

    def explain(self, complaint: str, host: str) -> str:
        return f"{complaint}; try --via ssh" if "Unable to create step" in complaint else complaint


def _place(row: Row, hosts: Sequence[str]) -> list[str]:
    job = [f"--jobid={row.job}", f"--het-group={row.het_group}"] if row.het_group else [f"--jobid={row.raw_id}"]
    nodes = fold(hosts)
    return [*job, f"--nodes={len(hosts)}", f"--ntasks={len(hosts)}", "--ntasks-per-node=1", f"--nodelist={nodes}"]


def _expand(nodes: str) -> list[str]:
    return list(NodeSet(nodes, resolver=RESOLVER_NOGROUP))


def _sharing_flags(version_text: str) -> list[str]:
    """From 22.05 `--overlap` shares the GPUs too, and `--gres=none` would hide them from the agent."""
    match = re.search(r"(\d+)\.(\d+)", version_text)
    version = (int(match[1]), int(match[2])) if match else (99, 0)
    return ["--overlap"] * (version >= (20, 11)) + ["--gres=none"] * (version < (22, 5))
