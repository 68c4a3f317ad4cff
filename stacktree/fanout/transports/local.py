"""Processes on this host."""

from __future__ import annotations

import os
import sys
from collections.abc import Sequence
from typing import Any

from stacktree.agent import proc
from stacktree.fanout import bundle
from stacktree.fanout.transports.base import AgentCommand, Transport
from stacktree.model.errors import StacktreeError
from stacktree.model.snapshot import Job
from stacktree.model.target import Target


class _ThisHost(Transport):
    hosts = (os.uname().nodename.partition(".")[0],)

    def commands(self, hosts: Sequence[str], agent: Sequence[str], seconds: float) -> list[AgentCommand]:
        return [AgentCommand(bundle.with_python(sys.executable, agent), hosts)]


class ThisHost(_ThisHost):
    def __init__(self, pids: Sequence[int]) -> None:
        self._pids = tuple(dict.fromkeys(map(self._process_of, pids)))

    def _process_of(self, pid: int) -> int:
        """`top -H` shows thread ids, which stand for their process."""
        process = proc.status(pid).get("Tgid")
        if process is None:
            raise StacktreeError(f"There is no process {pid} on {self.hosts[0]}.", "Check the pid and the host.")
        return int(process)

    def selection(self) -> dict[str, Any]:
        return {"pids": self._pids}

    def job(self, steps: Sequence[str], alone: bool) -> Job:
        first, *others = self._pids
        name = f"pid {first} and {len(others)} more" if others else f"pid {first}"
        return Job(origin="local", name=name, target=Target(pids=self._pids), label=f"pid {first}")


class LocalSearch(_ThisHost):
    def __init__(self, target: Target) -> None:
        self._target = target

    def selection(self) -> dict[str, Any]:
        return {"match": self._target.match}

    def job(self, steps: Sequence[str], alone: bool) -> Job:
        return Job(origin="local", name=f"job on {self.hosts[0]}", target=self._target, label=self.hosts[0])
