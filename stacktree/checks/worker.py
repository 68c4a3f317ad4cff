"""Work done in another process, so that the check survives a driver or a file system that hangs or crashes."""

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
_LONGEST_WAIT = 3600.0  # `wait` overflows on a huge timeout
_HOME = str(Path(stacktree.__file__).parents[1])
# The current folder leaves the path: it may be a checkpoint's, whose Python files must not run.
_PROGRAM = (
    "import sys; sys.path[:] = [*filter(None, sys.path), sys.argv[2]]\n"
    "from stacktree.checks.worker import serve; serve()"
)


class Worker:
    """Runs `module.function(progress, *arguments)`. Calls of `progress("what it does now")` show that it is alive."""

    def __init__(
        self, function: str, *arguments: object, env: Mapping[str, str] | None = None, log: Path | None = None
    ) -> None:
        self.doing = "starting"
        self.last_message: float | None = None
        self.value: Any = None
        self.death = ""  # how it ended, if without a value: "was killed by SIGSEGV"
        self.started = time.monotonic()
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

    def __enter__(self) -> Worker:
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
        if self.last_message is None:
            return self.started + max(timeout, START_SECONDS)
        return self.last_message + timeout

    def receive(self) -> bool:
        """Take one message, and return whether it was the last."""
        try:
            kind, content = self._pipe.recv()
        except (EOFError, OSError):
            self.death = self._how_it_ended()
            return True
        self.last_message = time.monotonic()
        if kind == "error":
            is_usage_error, cause, remedy = content
            error_class = UsageError if is_usage_error else StacktreeError
            raise error_class(cause, remedy)
        if kind == "progress":
            self.doing = content
        else:
            self.value = content
        return bool(kind == "value")

    def _how_it_ended(self) -> str:
        code = 1
        with suppress(subprocess.TimeoutExpired):
            code = self._process.wait(10)
        try:
            how = f"was killed by {signal.Signals(-code).name}"
        except ValueError:
            how = f"exited with code {code}"
        if code == -signal.SIGKILL:  # it comes from outside, so the log's last line is about something else
            return how
        last_line = self._last_log_line()
        return f"{how} ({last_line[:200]})" if last_line else how

    def _last_log_line(self) -> str:
        size = self._log.seek(0, os.SEEK_END)
        self._log.seek(max(size - 2000, 0))
        tail = self._log.read().decode(errors="replace")
        return tail.strip().rpartition("\n")[2]


def as_finished(workers: Sequence[Worker], timeout: float, status: Status | None = None) -> Iterator[Worker]:
    """Yield each worker as it returns or dies, until those that are left have all been silent for `timeout`."""
    running = list(workers)
    while ready := _wait_for_messages(running, timeout):
        for worker in ready:
            if worker.receive():
                running.remove(worker)
                yield worker
            elif status:
                status(worker.doing)


def _wait_for_messages(workers: list[Worker], timeout: float) -> list[Worker]:
    """Return the workers that have sent a message or died. Return none once all are past their deadlines."""
    if not workers:
        return []
    deadline = max(worker.deadline(timeout) for worker in workers)
    pipes = [worker.fileno() for worker in workers]
    while True:
        seconds_left = max(deadline - time.monotonic(), 0)
        ready = wait(pipes, min(seconds_left, _LONGEST_WAIT))
        if ready or not seconds_left:
            return [worker for worker in workers if worker.fileno() in ready]


def serve() -> None:
    """Run, inside the worker process, the function that the parent asks for."""
    pipe = Connection(int(sys.argv[1]))
    os.set_inheritable(pipe.fileno(), False)
    name, arguments = pipe.recv()
    threading.Thread(target=_end_with_parent, args=[pipe], daemon=True).start()
    stacktree.enable()
    module, _, function_name = name.rpartition(".")

    def progress(doing: str) -> None:
        pipe.send(("progress", doing))

    try:
        function = getattr(import_module(module), function_name)
        pipe.send(("value", function(progress, *arguments)))
    except StacktreeError as error:
        pipe.send(("error", (isinstance(error, UsageError), error.cause, error.remedy)))
    threading.Event().wait()  # the parent ends us: a driver's clean-up can hang too


def _end_with_parent(pipe: Connection) -> None:
    pipe.poll(None)
    os._exit(1)
