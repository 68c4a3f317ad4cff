"""NamedHosts reached by ssh, or by any command that runs another somewhere else."""

from __future__ import annotations

import re
import shlex
from collections.abc import Sequence
from typing import Any

from stacktree.fanout import bundle
from stacktree.fanout.transports.base import AgentCommand, Transport
from stacktree.model.errors import UsageError
from stacktree.model.snapshot import Job
from stacktree.model.target import Target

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

    def prefix(self, address: str) -> list[str]:
        return [word.replace(HOST, address) for word in self._words]


def _split(template: str) -> list[str]:
    example = "Write it like 'docker exec -i {host}'."
    try:
        words = shlex.split(template)
    except ValueError as error:
        raise UsageError(f"--exec is not a command line ({error}).", example) from error
    if not words:
        raise UsageError("--exec is empty.", example)
    return words


def without_name(error_line: str, host: str, placeholder: str) -> str:
    """Return the error without the host's name, so that the report shows it once for all hosts that share it."""
    return re.sub(rf"(?<![\w.-]){re.escape(host)}(?![\w-])", placeholder, error_line).rstrip(".")


class OverShell(Transport):
    shell: Shell

    def address(self, host: str) -> str:
        return host

    def commands(self, hosts: Sequence[str], agent: Sequence[str], seconds: float) -> list[AgentCommand]:
        remote = bundle.through_any_shell(agent)
        return [AgentCommand([*self.shell.prefix(self.address(host)), *remote], [host]) for host in hosts]

    def blames_node(self, error_line: str) -> bool:
        return bool(_UNREACHABLE.search(error_line))

    def explain(self, error_line: str, host: str) -> str:
        general = without_name(error_line, self.address(host), "HOST")
        if _NEEDS_A_PROMPT.search(general):
            return f"{general}; make `ssh HOST true` work without a prompt"
        return general


class NamedHosts(OverShell):
    def __init__(self, target: Target, shell: Shell, hosts: Sequence[str], name: str) -> None:
        self._target = target
        self._name = name
        self.shell = shell
        self.hosts = hosts

    def selection(self) -> dict[str, Any]:
        return {"match": self._target.match}

    def job(self, steps: Sequence[str], alone: bool) -> Job:
        return Job(origin=self.shell.origin, name=self._name, target=self._target, label=self.hosts[0])
