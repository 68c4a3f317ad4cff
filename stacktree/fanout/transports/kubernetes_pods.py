"""Listing pods with the user's own kubectl, and telling their state from what it prints."""

from __future__ import annotations

import subprocess
from typing import NamedTuple

import msgspec

from stacktree.fanout.start_errors import cannot_run
from stacktree.model.errors import StacktreeError, UsageError
from stacktree.model.pods import Pod, PodState
from stacktree.model.target import Target

RIGHTS = "You need the rights to get and list pods, and to create pods/exec."
_DEFAULT_CONTAINER = "kubectl.kubernetes.io/default-container"
_MAX_MESSAGE_CHARACTERS = 300


class _Object(msgspec.Struct, rename="camel"):
    """The few fields of Kubernetes' objects that we read."""


class _Cause(_Object):
    reason: str = ""
    message: str = ""
    exit_code: int = 0


class _ContainerState(_Object):
    running: dict[str, object] | None = None
    waiting: _Cause | None = None
    terminated: _Cause | None = None


class _ContainerStatus(_Object):
    name: str
    restart_count: int = 0
    state: _ContainerState = msgspec.field(default_factory=_ContainerState)
    last_state: _ContainerState = msgspec.field(default_factory=_ContainerState)


class _Condition(_Cause):
    type: str = ""
    status: str = ""


class _Status(_Cause):
    phase: str = ""
    conditions: list[_Condition] = []
    container_statuses: list[_ContainerStatus] = []
    init_container_statuses: list[_ContainerStatus] = []

    def condition(self, kind: str, status: str) -> _Condition | None:
        for condition in self.conditions:
            if condition.type == kind and condition.status == status:
                return condition
        return None

    def disruption(self) -> _Condition | None:
        return self.condition("DisruptionTarget", "True")


class _Container(_Object):
    name: str
    resources: dict[str, object] = {}

    def has_gpu(self) -> bool:
        limits = self.resources.get("limits")
        return isinstance(limits, dict) and any(resource.endswith("/gpu") for resource in limits)


class _Spec(_Object):
    containers: list[_Container]
    node_name: str = ""
    readiness_gates: list[object] = []


class _Metadata(_Object):
    name: str
    namespace: str
    uid: str = ""
    annotations: dict[str, str] = {}
    owner_references: list[object] = []


class _Pod(_Object):
    metadata: _Metadata
    spec: _Spec
    status: _Status = msgspec.field(default_factory=_Status)


class _PodList(_Object):
    items: list[_Pod]


class ListedPod(NamedTuple):
    pod: Pod
    namespace: str
    uid: str  # a pod that replaces another may have its name
    is_over: bool  # it will never run again
    has_owner: bool  # a controller, which may replace it


def list_pods(target: Target, timeout: float) -> list[ListedPod]:
    """Return the pods that the target selects, in any state."""
    namespace = [f"--namespace={target.namespace}"] if target.namespace else []
    text = _kubectl(["get", "pods", f"--selector={target.pods}", *namespace, "--output=json"], timeout)
    return parse_pods(text, target.container)


def parse_pods(text: bytes, container: str | None) -> list[ListedPod]:
    try:
        items = msgspec.json.decode(text, type=_PodList).items
    except msgspec.DecodeError as error:
        remedy = "Try `kubectl get pods -o json`."
        raise StacktreeError(f"kubectl printed no list of pods ({error}).", remedy) from error
    listed = []
    for item in items:
        if name := _choose_container(item, container):
            listed.append(_listed(item, name))
    if items and not listed:
        raise UsageError(f"No pod has a container {container!r}.", f"Their containers: {_container_names(items)}.")
    return listed


def _container_names(items: list[_Pod]) -> str:
    names: set[str] = set()
    for item in items:
        names.update(container.name for container in item.spec.containers)
    return ", ".join(sorted(names))


def _kubectl(arguments: list[str], timeout: float) -> bytes:
    try:
        done = subprocess.run(["kubectl", *arguments], capture_output=True, stdin=subprocess.DEVNULL, timeout=timeout)
    except OSError as error:
        raise cannot_run("kubectl", error) from error
    except subprocess.TimeoutExpired as error:
        remedy = "Check that `kubectl get pods` works, or raise --timeout."
        raise StacktreeError(f"kubectl did not answer in {timeout:g} s.", remedy) from error
    if done.returncode:
        error_line = done.stderr.decode(errors="replace").strip().rpartition("\n")[2].rstrip(".")
        remedy = RIGHTS if "Forbidden" in error_line else "Check that `kubectl get pods -l SELECTOR` works."
        raise StacktreeError(f"kubectl failed: {error_line}.", remedy)
    return done.stdout


def _choose_container(item: _Pod, wanted: str | None) -> str | None:
    """Return the container with the ranks, or None if the pod lacks the wanted one."""
    names = [container.name for container in item.spec.containers]
    if wanted:
        return wanted if wanted in names else None
    for container in item.spec.containers:
        if container.has_gpu():
            return container.name
    default = item.metadata.annotations.get(_DEFAULT_CONTAINER)
    if default in names:
        return default
    return names[0] if names else None


def _listed(item: _Pod, container: str) -> ListedPod:
    statuses = {status.name: status for status in item.status.container_statuses}
    status = statuses.get(container, _ContainerStatus(container))
    state, cause = _state(item, status)
    message = " ".join(cause.message.split())[:_MAX_MESSAGE_CHARACTERS]
    if state is PodState.FAILED and cause.exit_code:
        message = f"exit code {cause.exit_code}"  # the message would be the job's own text
    metadata = item.metadata
    pod = Pod(metadata.name, container, item.spec.node_name, state, cause.reason, message, status.restart_count)
    is_over = item.status.phase in ("Succeeded", "Failed")
    return ListedPod(pod, metadata.namespace, metadata.uid, is_over, bool(metadata.owner_references))


def _state(item: _Pod, container: _ContainerStatus) -> tuple[PodState, _Cause]:
    status = item.status
    if status.reason == "Evicted":
        return PodState.EVICTED, status
    if status.reason == "NodeLost" or status.phase == "Unknown":
        return PodState.LOST, status
    if container.state.running is not None and status.phase != "Failed":
        return _state_while_running(item, container)
    if disruption := status.disruption():
        return PodState.EVICTED, disruption
    end = container.state.terminated or container.last_state.terminated
    if end:
        return _state_after_end(end)
    if status.phase == "Failed":
        return PodState.FAILED, status
    return PodState.PENDING, _why_pending(status, container)


def _state_while_running(item: _Pod, container: _ContainerStatus) -> tuple[PodState, _Cause]:
    if _node_is_silent(item):
        return PodState.LOST, item.status.disruption() or _Cause("NodeNotReady")
    last_end = container.last_state.terminated
    return PodState.RUNNING, _Cause(last_end.reason if last_end else "")


def _state_after_end(end: _Cause) -> tuple[PodState, _Cause]:
    if end.reason == "OOMKilled":
        return PodState.OUT_OF_MEMORY, _Cause(end.reason)
    if end.exit_code:
        return PodState.FAILED, end
    return PodState.SUCCEEDED, _Cause(end.reason)


def _node_is_silent(item: _Pod) -> bool:
    """Return whether the cluster has lost contact with the pod's node.

    A kubelet sets both conditions. Only the node controller sets `Ready` alone, when it loses the kubelet.
    """
    if item.spec.readiness_gates:
        return False
    return bool(item.status.condition("Ready", "False") and item.status.condition("ContainersReady", "True"))


def _why_pending(status: _Status, container: _ContainerStatus) -> _Cause:
    if unscheduled := status.condition("PodScheduled", "False"):
        return unscheduled
    for waiter in (*status.init_container_statuses, container):
        if waiter.state.waiting:
            return waiter.state.waiting
    return _Cause("Pending")
