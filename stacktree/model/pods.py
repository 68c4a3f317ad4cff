"""What Kubernetes says about the pods of a job."""

from __future__ import annotations

import enum

import msgspec


class PodState(enum.Enum):
    RUNNING = "running"
    PENDING = "pending"  # its container has not started yet
    EVICTED = "evicted"  # or preempted
    OUT_OF_MEMORY = "out-of-memory"
    FAILED = "failed"
    SUCCEEDED = "succeeded"
    LOST = "lost"  # its node has stopped reporting


_PREDICATES = {
    PodState.RUNNING: "is running",
    PodState.PENDING: "has not started",
    PodState.EVICTED: "was evicted",
    PodState.OUT_OF_MEMORY: "was killed for lack of memory",
    PodState.FAILED: "has failed",
    PodState.SUCCEEDED: "has finished",
    PodState.LOST: "is on a node that Kubernetes has lost",
}


class Pod(msgspec.Struct, frozen=True, omit_defaults=True):
    name: str  # the `host` of its `Node`
    container: str = ""  # the one that holds the ranks
    node: str = ""  # empty until it is scheduled
    state: PodState = PodState.RUNNING
    reason: str = ""  # Kubernetes' own word, such as Unschedulable. For a running pod: why it last restarted
    message: str = ""
    restarts: int = 0

    def condition(self) -> str:
        """Return what follows the pod's name in a sentence: `was evicted (Evicted: The node was low on memory)`."""
        why = ": ".join(filter(None, (self.reason, self.message.rstrip(". "))))
        return f"{_PREDICATES[self.state]} ({why})" if why else _PREDICATES[self.state]
