"""Running tools with a time limit, so that they end when we do."""

from __future__ import annotations

import os
import signal
import subprocess
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from typing import NamedTuple

_PR_SET_PDEATHSIG = 1
_MFD_CLOEXEC = 1
_SETPRIV = ("/usr/bin/setpriv", "--pdeathsig", "KILL", "--")


@cache
def _prctl() -> Callable[..., int] | None:
    try:
        import ctypes

        return ctypes.CDLL(None).prctl
    except (ImportError, OSError, AttributeError):
        return None


def memory_file(name: str) -> int:
    """Return the descriptor of a file that vanishes when we end."""
    if hasattr(os, "memfd_create"):  # Conda's Pythons are built without it
        return os.memfd_create(name)
    with suppress(ImportError, AttributeError):
        import ctypes

        descriptor = int(ctypes.CDLL(None).memfd_create(name.encode(), _MFD_CLOEXEC))
        if descriptor >= 0:
            return descriptor
    import tempfile

    with tempfile.TemporaryFile() as file:
        return os.dup(file.fileno())


def can_tie() -> bool:
    return _prctl() is not None


def tie(death_signal: int) -> Callable[[], None] | None:
    """Return a `preexec_fn` after which the child gets the signal when we end, even by SIGKILL."""
    prctl, parent = _prctl(), os.getpid()
    if prctl is None:
        return None

    def in_child() -> None:
        prctl(_PR_SET_PDEATHSIG, int(death_signal), 0, 0, 0)
        if os.getppid() != parent:
            os._exit(1)

    return in_child


class ToolResult(NamedTuple):
    output: bytes
    complaint: str
    code: int | None  # None if the time ran out

    @property
    def text(self) -> str:
        return f"{self.output.decode(errors='replace')}\n{self.complaint}"


@cache
def _has_setpriv() -> bool:
    return execute([*_SETPRIV, "/bin/true"], 1).code == 0


def run(command: Sequence[str], seconds: float, harmless: bool = False) -> ToolResult:
    """Run a tool, and return either its output or, if it fails, its complaint.

    Our own `tie` needs a fork, which costs as much as a dump. setpriv's does not, but it misses our end in its first
    millisecond, so it serves only for a `harmless` tool: one that holds no rank.
    """
    quick = harmless and _has_setpriv()
    if quick:
        command = [*_SETPRIV, *command]
    output, complaint, code = execute(command, seconds, tied=not quick)
    if code == 0:
        return ToolResult(output, "", code)
    return ToolResult(b"", complaint or f"exit code {code}", code)


def execute(command: Sequence[str], seconds: float, tied: bool = True) -> ToolResult:
    """Run a tool, and return how it ended. Its own session keeps Ctrl-Z from stopping it while it holds a rank."""
    try:
        child = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            start_new_session=True,
            preexec_fn=tie(signal.SIGKILL) if tied else None,
        )
    except OSError as error:
        return ToolResult(b"", str(error), 127)
    try:
        output, complaint = child.communicate(timeout=seconds)
    except subprocess.TimeoutExpired:
        child.kill()
        return ToolResult(b"", f"timed out after {seconds:.2g} s", None)
    return ToolResult(output, complaint.decode(errors="replace").strip(), child.returncode)
