"""The pods of a job, entered by `kubectl exec`. Each pod is a host."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from stacktree.fanout import bundle
from stacktree.fanout.transports.base import AgentCommand, Transport
from stacktree.fanout.transports.kubernetes_pods import RIGHTS, ListedPod, list_pods
from stacktree.fanout.transports.shell import without_name
from stacktree.fanout.wire import Lost
from stacktree.model.errors import StacktreeError
from stacktree.model.pods import PodState
from stacktree.model.snapshot import Job
from stacktree.model.target import Target

# A pod on a lost node is tried too: its kubelet may only have lost its way to the API server.
_MAY_ANSWER = (PodState.RUNNING, PodState.LOST)
_UNREACHABLE = re.compile(r"no route to host|i/o timeout|connection timed out|TLS handshake timeout")
_ONE_LABEL = re.compile(r"[\w./-]+==?(?P<value>[\w.-]+)")  # job-name=llama
_NO_SHELL = re.compile(r'"/bin/sh".*no such file')


def find_pods(target: Target, timeout: float) -> list[ListedPod]:
    """Return the pods that the target selects. Raises StacktreeError if there is none."""
    if pods := list_pods(target, timeout):
        return pods
    where = f"namespace {target.namespace}" if target.namespace else "your current namespace"
    remedy = "Check --namespace, and the labels in `kubectl get pods --show-labels`."
    raise StacktreeError(f"No pod in {where} matches {target.pods!r}.", remedy)


class Kubernetes(Transport):
    def __init__(self, target: Target, listed: Sequence[ListedPod]) -> None:
        self._target = replace(target, namespace=listed[0].namespace)
        self._pods = {entry.pod.name: entry.pod for entry in listed}
        self.hosts = list(self._pods)

    def selection(self) -> dict[str, Any]:
        return {"match": self._target.match}

    def commands(self, hosts: Sequence[str], agent: Sequence[str], seconds: float) -> list[AgentCommand]:
        remote = bundle.with_any_python(agent)
        kubectl = ["kubectl", "exec", "--stdin", f"--namespace={self._target.namespace}"]
        commands = []
        for host in hosts:
            argv = [*kubectl, f"--container={self._pods[host].container}", host, "--", *remote]
            commands.append(AgentCommand(argv, [host]))
        return commands

    def closed_hosts(self) -> Mapping[str, Lost]:
        closed = [pod for pod in self._pods.values() if pod.state not in _MAY_ANSWER]
        return {pod.name: Lost(f"the pod {pod.condition()}") for pod in closed}

    def job(self, steps: Sequence[str], alone: bool) -> Job:
        selector = self._target.pods or ""
        label = _ONE_LABEL.fullmatch(selector)
        job_id = label["value"] if label else selector
        return Job(
            origin="kubernetes",
            name=f"job {job_id}",
            target=self._target,
            id=job_id,
            label=job_id,
            pods=tuple(self._pods.values()),
        )

    def blames_node(self, error_line: str) -> bool:
        return bool(_UNREACHABLE.search(error_line))

    def explain(self, error_line: str, host: str) -> str:
        if _NO_SHELL.search(error_line):
            return "its container has no /bin/sh; choose another with --container"
        general = without_name(error_line, host, "POD")
        return f"{general}. {RIGHTS}" if "Forbidden" in general else general
