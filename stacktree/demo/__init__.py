"""A real job that hangs, for trying stacktree without a cluster."""

from __future__ import annotations

import os
import shutil
import signal
import subprocess
import sys
import sysconfig
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib.util import find_spec
from pathlib import Path

from stacktree.agent.subprocesses import tie
from stacktree.model.errors import StacktreeError

RANKS = 4
_START_SECONDS = 180


def backend() -> str:
    """Return `torch` or `mpi4py`, whichever is installed."""
    if not sys.platform.startswith("linux"):
        raise StacktreeError("The demo attaches to a job, which needs Linux.", "`stacktree report` runs anywhere.")
    if find_spec("torch"):
        return "torch"
    if find_spec("mpi4py") and _mpiexec():
        return "mpi4py"
    raise StacktreeError("The demo needs torch or mpi4py.", "In stacktree's folder, run: pip install '.[demo]'")


@contextmanager
def hung_job(backend: str) -> Iterator[tuple[int, ...]]:
    """Start the job, and yield its pids once it hangs. It ends with this block, or with this process."""
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="demo-")))
        shutil.copy(Path(__file__).with_name("train.py"), folder)  # inside a package it would count as a library
        processes = [stack.enter_context(_started(command, env, folder)) for command, env in _launches(backend)]
        _wait_until_ready(processes, folder)
        yield tuple(process.pid for process in processes)


def _mpiexec() -> str | None:
    """Return the mpiexec of the MPICH wheel, which matches mpi4py, or else the one on PATH."""
    return shutil.which("mpiexec", path=sysconfig.get_path("scripts")) or shutil.which("mpiexec")


def _launches(backend: str) -> list[tuple[list[str], dict[str, str]]]:
    """Return the command and the added variables of each process to start."""
    script = [sys.executable, "train.py", backend]
    if backend == "torch":
        shared = {"WORLD_SIZE": str(RANKS), "GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
        return [([*script, str(rank)], shared | {"RANK": str(rank)}) for rank in range(RANKS)]
    return [([str(_mpiexec()), "-n", str(RANKS), *script], {"HYDRA_BOOTSTRAP": "fork", "HYDRA_RMK": "user"})]


@contextmanager
def _started(command: list[str], env: dict[str, str], folder: Path) -> Iterator[subprocess.Popen[bytes]]:
    with (folder / "log").open("ab") as log:
        process = subprocess.Popen(
            command,
            cwd=folder,
            env=os.environ | env,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
            preexec_fn=tie(signal.SIGTERM),
        )
    try:
        yield process
    finally:
        process.terminate()
        try:
            process.wait(10)
        except subprocess.TimeoutExpired:
            process.kill()


def _wait_until_ready(processes: list[subprocess.Popen[bytes]], folder: Path) -> None:
    deadline = time.monotonic() + _START_SECONDS
    while len(list(folder.glob("ready-*"))) < RANKS:
        one_has_ended = any(process.poll() is not None for process in processes)
        if one_has_ended or time.monotonic() > deadline:
            log = (folder / "log").read_text(errors="replace")
            said = " ".join(log.split())[-300:] or "nothing"
            raise StacktreeError(f"The demo job did not start. Its output: {said}", "Try `make demo` in a fresh clone.")
        time.sleep(0.05)
