"""One running command, and the agents that answer through it."""

from __future__ import annotations

import os
import re
import signal
import subprocess
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, suppress

from stacktree.agent.limits import memory_file, tie
from stacktree.fanout.transports.base import Command, Running
from stacktree.fanout.wire import Hello, Reader, Record
from stacktree.model.errors import StacktreeError

_LABELLED_LINE = re.compile(rb"^ *(\d+): (.*)", re.MULTILINE)
_GRACE_SECONDS = 0.5


class Output:
    """Sorts a command's output by host."""

    def __init__(self, command: Command) -> None:
        self._command = command
        self._unfinished_line = b""
        self._readers: dict[bytes, Reader] = defaultdict(Reader)
        self._hosts: dict[bytes, str] = {}

    def feed(self, data: bytes) -> Iterator[tuple[str, Record]]:
        for task, piece in self._pieces(data):
            for record in self._readers[task].feed(piece):
                if isinstance(record, Hello):
                    self._hosts[task] = record.host if len(self._command.hosts) > 1 else self._command.hosts[0]
                if task in self._hosts:
                    yield self._hosts[task], record

    def _pieces(self, data: bytes) -> list[tuple[bytes, bytes]]:
        if not self._command.labelled:
            return [(b"", data)]
        lines, _, self._unfinished_line = (self._unfinished_line + data).rpartition(b"\n")
        return _LABELLED_LINE.findall(lines)


class Launch:
    def __init__(self, command: Command, stdin: bytes = b"") -> None:
        self.hosts = command.hosts
        self.output = Output(command)
        self._complaints = b""
        self._process: Running = command.start(stdin) if command.start else _start(command, stdin)
        assert self._process.stdout and self._process.stderr
        self.stdout, self.stderr = self._process.stdout, self._process.stderr
        os.set_blocking(self.stderr.fileno(), False)

    def read_complaints(self) -> bool:
        """False once there can be no more."""
        try:
            data = os.read(self.stderr.fileno(), 1 << 16)
        except BlockingIOError:
            return True
        self._complaints = (self._complaints + data)[:4096]
        return bool(data)

    @property
    def complaint(self) -> str:
        """The first error tends to be the cause, and the rest its effects."""
        lines = self._complaints.decode(errors="replace").strip().splitlines()
        return next((line for line in lines if "error" in line.lower()), "".join(lines[-1:])).strip()[:300]


def _start(command: Command, stdin: bytes) -> subprocess.Popen[bytes]:
    """In its own session: a signal to our process group would kill srun before it could cancel its step."""
    with ExitStack() as stack:
        source = stack.enter_context(open(memory_file("stdin"), "w+b"))
        source.write(stdin)
        source.seek(0)
        try:
            return subprocess.Popen(
                command.argv,
                stdin=source,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                env=command.env,
                start_new_session=True,
                preexec_fn=tie(signal.SIGTERM),
            )
        except OSError as error:
            raise StacktreeError(f"Cannot run {command.argv[0]}: {error.strerror}.", "Check PATH.") from error


def stop(launches: Iterable[Launch]) -> None:
    """Signals go to each command alone: srun has a helper process that cancels the step when srun is killed."""
    processes = [launch._process for launch in launches]
    for gently in (True, False):
        deadline = time.monotonic() + _GRACE_SECONDS
        for process in processes:
            (process.terminate if gently else process.kill)()
        for process in processes:
            with suppress(subprocess.TimeoutExpired):
                process.wait(max(deadline - time.monotonic(), 0))
    for process in processes:
        for pipe in filter(None, (process.stdout, process.stderr)):
            pipe.close()
