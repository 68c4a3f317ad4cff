"""What is added to a command's environment."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress

from stacktree.watch.hook import sitecustomize

_RECORDER_SIZE = ("TORCH_FR_BUFFER_SIZE", "TORCH_NCCL_TRACE_BUFFER_SIZE")
# Each row is one setting, under all the names that it has had. It is left alone if the user has set any of them.
_TRACE = (
    (("NCCL_DEBUG",), "INFO"),
    (("TORCH_DISTRIBUTED_DEBUG",), "DETAIL"),
    (("TORCH_CPP_LOG_LEVEL",), "INFO"),  # without it, the one above logs nothing
    (("TORCH_SHOW_CPP_STACKTRACES",), "1"),
    (("TORCH_DISABLE_ADDR2LINE",), "1"),  # addr2line can take minutes over libtorch, which looks like a hang
    (("CUDA_LAUNCH_BLOCKING",), "1"),
    (_RECORDER_SIZE, "2000"),
    (("TORCH_NCCL_DUMP_ON_TIMEOUT",), "1"),
    (("PYTHONFAULTHANDLER",), "1"),
)


def inherited() -> dict[str, str]:
    """As we were given it: Python itself adds LC_CTYPE in the C locale."""
    with open("/proc/self/environ", "rb") as file:
        entries = (os.fsdecode(entry).partition("=") for entry in file.read().split(b"\0"))
    return {name: value for name, _, value in entries if name}


def for_hook(env: Mapping[str, str], allow_attach: bool = False, detect_anomaly: bool = False) -> dict[str, str]:
    folder = os.path.dirname(sitecustomize.__file__)
    anyone = allow_attach or env.get(sitecustomize.TRACER) == "any"
    return {
        "PYTHONPATH": os.pathsep.join(filter(None, (folder, env.get("PYTHONPATH")))),
        sitecustomize.TRACER: "any" if anyone else f"{os.getpid()}@{os.uname().nodename}",
        **({sitecustomize.ANOMALY: "1"} if detect_anomaly else {}),
    }


@contextmanager
def hook_folder() -> Iterator[dict[str, str]]:
    """A private, passing folder for the hook's files. Our agents find it in our own environment."""
    folder = os.path.abspath(f"{os.environ.get('TMPDIR') or '/tmp'}/stacktree-hook-{os.urandom(8).hex()}")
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
    """What to set, and what the user has set already."""
    added = {name: value for names, value in _TRACE if env.keys().isdisjoint(names) for name in names}
    return added, {name: env[name] for names, _ in _TRACE for name in names if name in env}
