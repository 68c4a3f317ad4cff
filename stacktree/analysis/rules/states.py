"""The states that rules may give a frame, and what each says about who is to blame."""

from typing import Literal, NamedTuple

from stacktree.model.states import State

# peers: waits for other ranks. device: waits for the GPU, and so perhaps for other ranks.
# task: what the rank is at. block: what the thread sleeps on, on this host. idle: has nothing to do.
Role = Literal["peers", "device", "task", "block", "idle", "unknown"]


class Meaning(NamedTuple):
    role: Role
    label: str  # in a table
    phrase: str  # after "is" or "are"


STATES = {
    State.COLLECTIVE: Meaning("peers", "collective", "in a collective"),
    State.SEND: Meaning("peers", "send", "sending"),
    State.RECV: Meaning("peers", "recv", "receiving"),
    State.P2P: Meaning("peers", "send/recv", "sending or receiving"),
    State.ASYNC_WAIT: Meaning("peers", "wait", "waiting for an asynchronous operation"),
    State.BACKWARD: Meaning("peers", "backward", "in backward"),
    State.STORE: Meaning("peers", "store wait", "waiting for a key in the store"),
    State.RENDEZVOUS: Meaning("peers", "rendezvous", "in the rendezvous"),
    State.DEVICE: Meaning("device", "device wait", "waiting for the device"),
    State.DATA_LOADING: Meaning("task", "data loading", "loading data"),
    State.CHECKPOINT: Meaning("task", "checkpoint", "saving or loading a checkpoint"),
    State.COMPILE: Meaning("task", "compiling", "building or loading a kernel"),
    State.LOGGING: Meaning("task", "logging", "logging"),
    State.EXITING: Meaning("task", "exiting", "shutting down"),
    State.SLEEP: Meaning("block", "sleep", "sleeping"),
    State.LOCK: Meaning("block", "lock", "waiting for a lock or event"),
    State.PROCESS_LOCK: Meaning("block", "process lock", "waiting for a multiprocessing lock or event"),
    State.QUEUE: Meaning("block", "queue", "waiting on a queue"),
    State.JOIN: Meaning("block", "join", "waiting for a thread or a future"),
    State.RAY_TASK: Meaning("block", "ray.get", "waiting for a Ray task"),
    State.SUBPROCESS: Meaning("block", "subprocess", "waiting for a subprocess"),
    State.PIPE: Meaning("block", "pipe I/O", "blocked on a pipe"),
    State.POLL: Meaning("block", "I/O wait", "waiting for input"),
    State.FILE_IO: Meaning("block", "file I/O", "blocked in file I/O"),
    State.FILE_LOCK: Meaning("block", "file lock", "waiting for a file lock"),
    State.SOCKET_IO: Meaning("block", "socket I/O", "blocked on a socket"),
    State.DISK_WAIT: Meaning("block", "D state", "in uninterruptible sleep (D state)"),
    State.GIL: Meaning("block", "GIL wait", "waiting for the GIL"),
    State.IDLE: Meaning("idle", "idle", "idle"),
    State.NATIVE_WAIT: Meaning("unknown", "blocked", "blocked in native code"),
    State.RUNNING: Meaning("unknown", "running", "running"),
    State.UNKNOWN: Meaning("unknown", "other", "in an unknown state"),
    State.STOPPED: Meaning("unknown", "stopped", "stopped by a signal"),
    State.TRACED: Meaning("unknown", "traced", "held by a debugger"),
    State.DEAD: Meaning("unknown", "dead", "dead"),
    State.UNREADABLE: Meaning("unknown", "unreadable", "unreadable"),
    State.UNREACHED: Meaning("unknown", "unreached", "unreachable"),
}

# These come from how a process behaves, never from a frame.
OBSERVED = frozenset(
    {
        State.GIL,
        State.DISK_WAIT,
        State.UNKNOWN,
        State.STOPPED,
        State.TRACED,
        State.DEAD,
        State.UNREADABLE,
        State.UNREACHED,
    }
)
POINT_TO_POINT = frozenset({State.SEND, State.RECV, State.P2P})
# A rank in one of these has left the call that started the operation.
DEFERRED = frozenset({State.ASYNC_WAIT, State.DEVICE})
