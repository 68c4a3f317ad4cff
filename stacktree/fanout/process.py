"""A launch that is a process of ours, such as srun or ssh."""

from __future__ import annotations

import os
import signal
import subprocess
import time
from collections.abc import Sequence
from contextlib import suppress

from stacktree.agent.subprocesses import memory_file, tie
from stacktree.fanout.output import OutputParser
from stacktree.fanout.start_errors import cannot_run
from stacktree.fanout.transports.base import AgentCommand, Launch, Message

_GRACE_SECONDS = 0.5
_MAX_ERROR_BYTES = 4096
_MAX_ERROR_LINE_CHARACTERS = 300


class ProcessLaunch(Launch):
    def __init__(self, command: AgentCommand, stdin: bytes) -> None:
        self.hosts = command.hosts
        self._parser = OutputParser(command)
        self._error_text = b""
        self._process = _start(command, stdin)
        assert self._process.stdout and self._process.stderr
        self.output, self.errors = self._process.stdout, self._process.stderr
        os.set_blocking(self.errors.fileno(), False)

    def read(self) -> list[Message] | None:
        data = os.read(self.output.fileno(), 1 << 20)
        return list(self._parser.feed(data)) if data else None

    def read_errors(self) -> bool:
        assert self.errors
        try:
            data = os.read(self.errors.fileno(), 1 << 16)
        except BlockingIOError:
            return True
        self._error_text = (self._error_text + data)[:_MAX_ERROR_BYTES]
        return bool(data)

    def error_line(self) -> str:
        """Return the first line that says "error", or else the last line. Later errors tend to be effects."""
        lines = self._error_text.decode(errors="replace").strip().splitlines()
        if not lines:
            return ""
        errors = [line for line in lines if "error" in line.lower()]
        chosen = errors[0] if errors else lines[-1]
        return chosen.strip()[:_MAX_ERROR_LINE_CHARACTERS]

    def send_signal(self, number: int) -> None:
        """Signal the command alone, not its group: srun has a helper process that cancels the step when srun dies."""
        self._process.send_signal(number)

    def wait(self, seconds: float) -> None:
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(seconds)


def _start(command: AgentCommand, stdin: bytes) -> subprocess.Popen[bytes]:
    """Start it in its own session: a signal to our process group would kill srun before it could cancel its step."""
    try:
        with open(memory_file("stdin"), "w+b") as source:
            source.write(stdin)
            source.seek(0)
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
        raise cannot_run(command.argv[0], error) from error


def stop(launches: Sequence[Launch]) -> None:
    """End them all within a second, gently at first."""
    for number in (signal.SIGTERM, signal.SIGKILL):
        deadline = time.monotonic() + _GRACE_SECONDS
        for launch in launches:
            launch.send_signal(number)
        for launch in launches:
            launch.wait(max(deadline - time.monotonic(), 0))
    for launch in launches:
        for pipe in launch.pipes():
            pipe.close()
