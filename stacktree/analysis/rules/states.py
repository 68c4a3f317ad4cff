"""The states that rules may give a frame, and what each says about who is to blame."""

from typing import Literal, NamedTuple

# peers: waits for other ranks. device: waits for the GPU, and so perhaps for other ranks.
# task: what the rank is at. block: what the thread sleeps on, on this host. idle: has nothing to do.
Role = Literal["peers", "device", "task", "block", "idle", "unknown"]


class State(NamedTuple):
    role: Role
    label: str  # in a table
    phrase: str  # after "is" or "are"


STATES = {
    "collective": State("peers", "collective", "in a collective"),
    "send": State("peers", "send", "sending"),
    "recv": State("peers", "recv", "receiving"),
    "p2p": State("peers", "send/recv", "sending or receiving"),
    "async-wait": State("peers", "wait", "waiting for an asynchronous operation"),
    "backward": State("peers", "backward", "in backward"),
    "store": State("peers", "store wait", "waiting for a key in the store"),
    "rendezvous": State("peers", "rendezvous", "in the rendezvous"),
    "device": State("device", "device wait", "waiting for the device"),
    "data-loading": State("task", "data loading", "loading data"),
    "checkpoint": State("task", "checkpoint", "saving or loading a checkpoint"),
    "compile": State("task", "compiling", "building or loading a kernel"),
    "logging": State("task", "logging", "logging"),
    "exiting": State("task", "exiting", "shutting down"),
    "sleep": State("block", "sleep", "sleeping"),
    "lock": State("block", "lock", "waiting for a lock or event"),
    "process-lock": State("block", "process lock", "waiting for a lock or event that processes share"),
    "queue": State("block", "queue", "waiting on a queue"),
    "join": State("block", "join", "waiting for a thread or a future"),
    "ray-task": State("block", "ray.get", "waiting for a Ray task"),
    "subprocess": State("block", "subprocess", "waiting for a subprocess"),
    "pipe": State("block", "pipe I/O", "blocked on a pipe"),
    "poll": State("block", "I/O wait", "waiting for input"),
    "file-io": State("block", "file I/O", "blocked in file I/O"),
    "file-lock": State("block", "file lock", "waiting for a file lock"),
    "socket-io": State("block", "socket I/O", "blocked on a socket"),
    "disk-wait": State("block", "D state", "in uninterruptible sleep (D state)"),
    "gil": State("block", "GIL wait", "waiting for the GIL"),
    "idle": State("idle", "idle", "idle"),
    "native-wait": State("unknown", "blocked", "blocked in native code"),
    "running": State("unknown", "running", "running"),
    "unknown": State("unknown", "other", "at a line that shows no wait"),
    "stopped": State("unknown", "stopped", "stopped by a signal"),
    "traced": State("unknown", "traced", "held by a debugger"),
    "dead": State("unknown", "dead", "dead"),
    "unreadable": State("unknown", "unreadable", "unreadable"),
    "unreached": State("unknown", "unreached", "out of reach"),
}

# These come from how a process behaves, never from a frame.
OBSERVED = frozenset({"gil", "disk-wait", "unknown", "stopped", "traced", "dead", "unreadable", "unreached"})
POINT_TO_POINT = frozenset({"send", "recv", "p2p"})
# A rank in one of these has left the call that started the operation.
DEFERRED = frozenset({"async-wait", "device"})
