"""Hosts reached by ssh, or by any command that runs another somewhere else."""

from __future__ import annotations

import re
import shlex
from collections.abc import Sequence
from typing import Any

from stacktree.fanout import bundle
from stacktree.fanout.transports.base import Command, Transport
from stacktree.fanout.transports.slurm import Slurm
from stacktree.fanout.transports.slurm_jobs import SlurmJob
from stacktree.model.errors import UsageError
from stacktree.model.snapshot import Job

HOST = "{host}"
# The user's configuration holds, except what would ask a question, need a terminal or clash between connections.
_SSH_OPTIONS = ("BatchMode=yes", "ClearAllForwardings=yes", "RemoteCommand=none")
_SSH = ("ssh", "-T", "-x", *(f"-o{option}" for option in _SSH_OPTIONS), "--", HOST)
_UNREACHABLE = re.compile(r"No route to host|Connection timed out|Host is down|i/o timeout")
_NEEDS_A_PROMPT = re.compile(r"Permission denied \(|Host key verification failed")


class Shell:
    """A command line with a place for the host's name. The agent's command is added to its end."""

    def __init__(self, template: str | None) -> None:
        self.origin = "ssh" if template is None else "exec"
        self._words = _SSH if template is None else _split(template)
        self.names_host = any(HOST in word for word in self._words)

    def commands(self, hosts: Sequence[str], agent: Sequence[str]) -> list[Command]:
        remote = bundle.through_any_shell(agent)
        return [Command([*(word.replace(HOST, host) for word in self._words), *remote], [host]) for host in hosts]


def _split(template: str) -> list[str]:
    example = "Write it like 'kubectl exec -i {host} --'."
    try:
        words = shlex.split(template)
    except ValueError as error:
        raise UsageError(f"--exec is not a command line ({error}).", example) from error
    if not words:
        raise UsageError("--exec is empty.", example)
    return words


class _OverShell(Transport):
    shell: Shell

    def commands(self, hosts: Sequence[str], agent: Sequence[str], seconds: float) -> list[Command]:
        return self.shell.commands(hosts, agent)

    def blames_node(self, complaint: str) -> bool:
        return bool(_UNREACHABLE.search(complaint))

    def explain(self, complaint: str, host: str) -> str:
        """Without the host's name, so that the report gives a reason that many hosts share once."""
        general = re.sub(rf"(?<![\w.-]){re.escape(host)}(?![\w-])", "HOST", complaint).rstrip(".")
        return f"{general}; make `ssh HOST true` work without a prompt" if _NEEDS_A_PROMPT.search(general) else general


class Hosts(_OverShell):
    def __init__(self, shell: Shell, hosts: Sequence[str], match: str | None, name: str, again: str) -> None:
        self.shell, self.hosts, self._match = shell, hosts, match
        self._job = Job(origin=shell.origin, name=name, again=again)

    def selection(self) -> dict[str, Any]:
        return {"match": self._match}

    def job(self, steps: Sequence[str], alone: bool) -> Job:
        return self._job


class SlurmOverShell(_OverShell, Slurm):
    """For sites that refuse overlapping steps: Slurm still tells the nodes, and the agent the job's processes."""

    def __init__(self, job: SlurmJob, shell: Shell, flags: str) -> None:
        super().__init__(job, flags)
        self.shell = shell
