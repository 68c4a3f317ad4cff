"""What is added to a command's environment."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress

from stacktree.watch.hook import sitecustomize

_RECORDER_SIZE = ("TORCH_FR_BUFFER_SIZE", "TORCH_NCCL_TRACE_BUFFER_SIZE")
# Each row is one setting, under all the names that it has had. It is left alone if the user has set any of them.
_TRACE = (
    (("NCCL_DEBUG",), "INFO"),  # NCCL logs its set-up and its errors
    (("TORCH_DISTRIBUTED_DEBUG",), "DETAIL"),  # ranks compare each collective first, so a mismatch raises
    (("TORCH_CPP_LOG_LEVEL",), "INFO"),  # without it, the one above logs nothing
    (("TORCH_SHOW_CPP_STACKTRACES",), "1"),  # errors show C++ frames
    (("TORCH_DISABLE_ADDR2LINE",), "1"),  # addr2line can take minutes over libtorch, which looks like a hang
    (("CUDA_LAUNCH_BLOCKING",), "1"),  # a kernel's fault or hang shows at the line that launched it
    (_RECORDER_SIZE, "2000"),  # turns the Flight Recorder on
    (("TORCH_NCCL_DUMP_ON_TIMEOUT",), "1"),  # a timeout saves the Flight Recorder
    (("PYTHONFAULTHANDLER",), "1"),  # a crash prints its Python stack
)


def inherited() -> dict[str, str]:
    """Return the environment as we were given it. `os.environ` is not that: Python adds LC_CTYPE in the C locale."""
    with open("/proc/self/environ", "rb") as file:
        entries = file.read().split(b"\0")
    env = {}
    for entry in entries:
        name, _, value = os.fsdecode(entry).partition("=")
        if name:
            env[name] = value
    return env


def for_hook(env: Mapping[str, str], allow_attach: bool = False, detect_anomaly: bool = False) -> dict[str, str]:
    """Return the variables that make every Python process load our start-up hook."""
    python_path = [os.path.dirname(sitecustomize.__file__)]
    if env.get("PYTHONPATH"):
        python_path.append(env["PYTHONPATH"])
    tracer = f"{os.getpid()}@{os.uname().nodename}"
    if allow_attach or env.get(sitecustomize.TRACER) == "any":
        tracer = "any"
    added = {"PYTHONPATH": os.pathsep.join(python_path), sitecustomize.TRACER: tracer}
    if detect_anomaly:
        added[sitecustomize.ANOMALY] = "1"
    return added


@contextmanager
def hook_folder() -> Iterator[dict[str, str]]:
    """Make a private, temporary folder for the hook's files, and yield the variable that names it.

    The variable is also set in our own environment, where our agents look for it.
    """
    parent = os.environ.get("TMPDIR") or "/tmp"
    folder = os.path.abspath(f"{parent}/stacktree-hook-{os.urandom(8).hex()}")
    with suppress(OSError):  # the hook can do without
        os.mkdir(folder, 0o700)
    os.environ[sitecustomize.FOLDER] = folder
    try:
        yield {sitecustomize.FOLDER: folder}
    finally:
        os.environ.pop(sitecustomize.FOLDER, None)
        with suppress(OSError):
            for entry in os.scandir(folder):
                os.unlink(entry)
            os.rmdir(folder)


def for_recorder(env: Mapping[str, str]) -> dict[str, str]:
    """Return what turns the Flight Recorder on, unless the user has set its size. Up to torch 2.10 it is off."""
    if env.keys().isdisjoint(_RECORDER_SIZE):
        return dict.fromkeys(_RECORDER_SIZE, "2000")
    return {}


def for_trace(env: Mapping[str, str]) -> tuple[dict[str, str], dict[str, str]]:
    """Return the debugging variables to set, and those that the user has set already."""
    added: dict[str, str] = {}
    kept: dict[str, str] = {}
    for names, value in _TRACE:
        users_own = {name: env[name] for name in names if name in env}
        if users_own:
            kept |= users_own
        else:
            added |= dict.fromkeys(names, value)
    return added, kept
