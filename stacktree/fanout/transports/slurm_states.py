"""What the states of a Slurm job mean to us."""

from __future__ import annotations

import enum


class Phase(enum.Enum):
    RUNNING = enum.auto()
    WAITING = enum.auto()  # it will run, or run on
    STOPPING = enum.auto()  # its processes are being ended; after that it has ended, or is requeued
    ENDED = enum.auto()


_STATES = {
    Phase.RUNNING: ("RUNNING",),
    Phase.STOPPING: ("COMPLETING", "STAGE_OUT"),
    Phase.ENDED: (
        "BOOT_FAIL",
        "CANCELLED",
        "COMPLETED",
        "DEADLINE",
        "FAILED",
        "NODE_FAIL",
        "OUT_OF_MEMORY",
        "PREEMPTED",
        "REVOKED",
        "TIMEOUT",
    ),
}


def phase_of(state: str) -> Phase:
    """Return the phase of a state as squeue prints it.

    Any state that is not listed counts as waiting: PENDING, SUSPENDED, REQUEUE_HOLD, SIGNALING, EXPEDITING and so on.
    Slurm keeps adding such states, and one that we do not know must not end a watch.
    """
    for phase, states in _STATES.items():
        if state in states:
            return phase
    return Phase.WAITING
