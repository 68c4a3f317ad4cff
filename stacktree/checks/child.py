"""Work done in another process, so that a driver or a file system that hangs or crashes cannot take the check along."""

from __future__ import annotations

import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from importlib import import_module
from multiprocessing.connection import Connection, Pipe, wait
from pathlib import Path
from typing import Any

import stacktree
from stacktree.model.errors import StacktreeError, UsageError

Status = Callable[[str], None]  # shows what is being done now

START_SECONDS = 120.0  # importing torch from a cold network file system
_HOME = str(Path(stacktree.__file__).parents[1])
# The current folder leaves the path: it may be a checkpoint's, whose Python files must not run.
_PROGRAM = (
    "import sys; sys.path[:] = [*filter(None, sys.path), sys.argv[2]]\n"
    "from stacktree.checks.child import serve; serve()"
)


class Child:
    """Runs `module.function(progress, *arguments)`. Calls of `progress("what it does now")` show that it lives."""

    def __init__(
        self, function: str, *arguments: object, env: Mapping[str, str] | None = None, log: Path | None = None
    ) -> None:
        self.doing = "starting"
        self.heard: float | None = None
        self.value: Any = None
        self.death = ""  # how it ended, if without a value: "was killed by SIGSEGV"
        self.born = time.monotonic()
        self._log = log.open("w+b") if log else tempfile.TemporaryFile()  # noqa: SIM115
        self._pipe, theirs = Pipe()
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-c", _PROGRAM, str(theirs.fileno()), _HOME],
                stdin=subprocess.DEVNULL,
                stdout=self._log,
                stderr=self._log,
                env={**os.environ, **(env or {})},
                pass_fds=[theirs.fileno()],
            )
        self.pid = self._process.pid
        self._pipe.send((function, arguments))

    def __enter__(self) -> Child:
        return self

    def __exit__(self, *_: object) -> None:
        self._process.kill()
        with suppress(subprocess.TimeoutExpired):  # not even SIGKILL ends a process that is stuck in a driver
            self._process.wait(2)
        self._pipe.close()
        self._log.close()

    def fileno(self) -> int:
        return self._pipe.fileno()

    def deadline(self, timeout: float) -> float:
        return self.born + max(timeout, START_SECONDS) if self.heard is None else self.heard + timeout

    def receive(self) -> bool:
        """Take one message. True if it was the last."""
        try:
            kind, content = self._pipe.recv()
        except (EOFError, OSError):
            self.death = self._how_it_ended()
            return True
        self.heard = time.monotonic()
        if kind == "error":
            usage, cause, remedy = content
            raise (UsageError if usage else StacktreeError)(cause, remedy)
        if kind == "progress":
            self.doing = content
        else:
            self.value = content
        return bool(kind == "value")

    def _how_it_ended(self) -> str:
        code = 1
        with suppress(subprocess.TimeoutExpired):
            code = self._process.wait(10)
        names = {-each.value: each.name for each in signal.Signals}
        how = f"was killed by {names[code]}" if code in names else f"exited with code {code}"
        self._log.seek(max(self._log.seek(0, os.SEEK_END) - 2000, 0))
        last_words = self._log.read().decode(errors="replace").strip().rpartition("\n")[2]
        # SIGKILL comes from outside, so the log's last line is about something else.
        return f"{how} ({last_words[:200]})" if last_words and code != -signal.SIGKILL else how


def finishing(children: Sequence[Child], timeout: float, status: Status | None = None) -> Iterator[Child]:
    """Each child as it returns or dies, until those that are left have all been silent for `timeout`."""
    left = list(children)
    while left:
        patience = max(child.deadline(timeout) for child in left) - time.monotonic()
        ready = wait([child.fileno() for child in left], max(min(patience, 3600), 0))
        if not ready and patience <= 0:
            return
        for child in [child for child in left if child.fileno() in ready]:
            if child.receive():
                left.remove(child)
                yield child
            elif status:
                status(child.doing)


def serve() -> None:
    """The child's side."""
    pipe = Connection(int(sys.argv[1]))
    os.set_inheritable(pipe.fileno(), False)
    name, arguments = pipe.recv()
    threading.Thread(target=_end_with_parent, args=[pipe], daemon=True).start()
    stacktree.enable()
    module, _, function = name.rpartition(".")
    try:
        value = getattr(import_module(module), function)(lambda doing: pipe.send(("progress", doing)), *arguments)
        pipe.send(("value", value))
    except StacktreeError as error:
        pipe.send(("error", (isinstance(error, UsageError), error.cause, error.remedy)))
    threading.Event().wait()  # the parent ends us: a driver's clean-up can hang too


def _end_with_parent(pipe: Connection) -> None:
    pipe.poll(None)
    os._exit(1)
