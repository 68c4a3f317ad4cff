"""Listing pods with the user's own kubectl, and telling their state from what it prints."""

from __future__ import annotations

import subprocess
from typing import NamedTuple

import msgspec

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
        return next((found for found in self.conditions if (found.type, found.status) == (kind, status)), None)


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
        raise StacktreeError(
            f"kubectl printed no list of pods ({error}).", "Try `kubectl get pods -o json`."
        ) from error
    listed = [_listed(item, name) for item in items if (name := _choose_container(item, container))]
    if items and not listed:
        names = sorted({other.name for item in items for other in item.spec.containers})
        raise UsageError(f"No pod has a container {container!r}.", f"Their containers: {', '.join(names)}.")
    return listed


def _kubectl(arguments: list[str], timeout: float) -> bytes:
    try:
        done = subprocess.run(["kubectl", *arguments], capture_output=True, stdin=subprocess.DEVNULL, timeout=timeout)
    except OSError as error:
        raise StacktreeError(f"Cannot run kubectl: {error.strerror}.", "Install it, or put it on PATH.") from error
    except subprocess.TimeoutExpired as error:
        remedy = "Check that `kubectl get pods` works, or raise --timeout."
        raise StacktreeError(f"kubectl did not answer in {timeout:g} s.", remedy) from error
    if done.returncode:
        complaint = done.stderr.decode(errors="replace").strip().rpartition("\n")[2].rstrip(".")
        remedy = RIGHTS if "Forbidden" in complaint else "Check that `kubectl get pods -l SELECTOR` works."
        raise StacktreeError(f"kubectl failed: {complaint}.", remedy)
    return done.stdout


def _choose_container(item: _Pod, wanted: str | None) -> str | None:
    """Return the container with the ranks, or None if the pod lacks the wanted one."""
    names = [container.name for container in item.spec.containers]
    if wanted:
        return wanted if wanted in names else None
    with_gpu = [container.name for container in item.spec.containers if container.has_gpu()]
    candidates = [*with_gpu, item.metadata.annotations.get(_DEFAULT_CONTAINER), *names]
    return next((name for name in candidates if name in names), None)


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
    disruption = status.condition("DisruptionTarget", "True")
    last_end = container.last_state.terminated
    if status.reason == "Evicted":
        return PodState.EVICTED, status
    if status.reason == "NodeLost" or status.phase == "Unknown":
        return PodState.LOST, status
    if container.state.running is not None and status.phase != "Failed":
        if _node_is_silent(item):
            return PodState.LOST, disruption or _Cause("NodeNotReady")
        return PodState.RUNNING, _Cause(last_end.reason if last_end else "")
    if disruption:
        return PodState.EVICTED, disruption
    if end := container.state.terminated or last_end:
        if end.reason == "OOMKilled":
            return PodState.OUT_OF_MEMORY, _Cause(end.reason)
        return (PodState.FAILED, end) if end.exit_code else (PodState.SUCCEEDED, _Cause(end.reason))
    if status.phase == "Failed":
        return PodState.FAILED, status
    return PodState.PENDING, _why_pending(status, container)


def _node_is_silent(item: _Pod) -> bool:
    """A kubelet sets both conditions. Only the node controller sets `Ready` alone, when it loses the kubelet."""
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
