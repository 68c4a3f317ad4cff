"""Starting a job that is sure to end with its test."""

import os
import signal
import socket
import subprocess
import tempfile
import uuid
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from tests.support.commands import environment
from tests.support.waiting import wait_for


class Job:
    """A command with its output, stdout and stderr together, in a file."""

    def __init__(self, command, log, env=None, cwd=None):
        self._log = log
        self._tag = f"TEST_JOB_{uuid.uuid4().hex}"  # marks its descendants, even those that lose their parent
        self.process = subprocess.Popen(
            list(map(str, command)),
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=subprocess.STDOUT,
            env=environment(env) | {self._tag: "1", "PYTHONUNBUFFERED": "1"},
            cwd=cwd,
            start_new_session=True,
        )
        self.pid = self.process.pid

    def output(self):
        return os.pread(self._log.fileno(), 64 << 20, 0).decode(errors="replace")

    def wait_for_output(self, text, count=1):
        """Fails at once if the job ends without having printed the text that often."""

        def printed():
            ended = self.process.poll() is not None and not self.pids()
            if self.output().count(text) >= count:
                return True
            if ended:
                pytest.fail(f"The job ended before it printed {text!r}:\n{self.output()}")
            return False

        wait_for(printed, lambda: f"{count} x {text!r} in:\n{self.output()}")

    def wait(self):
        """Its exit code."""
        wait_for(lambda: self.process.poll() is not None, lambda: f"the job's end:\n{self.output()}")
        return self.process.returncode

    def pids(self):
        """Its living processes."""
        stats = {int(name): _stat(name) for name in os.listdir("/proc") if name.isdigit()}
        stats = {pid: fields for pid, fields in stats.items() if fields and fields[0] != "Z"}
        tag = self._tag.encode()
        found = [pid for pid, stat in stats.items() if int(stat[3]) == self.pid or tag in _read(pid, "environ")]
        for parent in found:
            found += [pid for pid, stat in stats.items() if int(stat[1]) == parent and pid not in found]
        return found

    def end(self):
        def all_gone():
            pids = self.pids()
            for pid in pids:
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
            return not pids

        wait_for(all_gone, "the job's processes to end")
        self.process.wait()


@contextmanager
def running(*command, env=None, cwd=None):
    """Start a `Job`, and kill all its processes on the way out. `env` adds to the environment."""
    with tempfile.TemporaryFile("a+b") as log:
        job = Job(command, log, env, cwd)
        try:
            yield job
        finally:
            job.end()


def state_of(pid):
    """The kernel's letter for a process, or None if it is gone."""
    return next(iter(_stat(pid)), None)


def free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


def _stat(pid):
    """State, parent, group, session and so on."""
    return _read(pid, "stat").decode(errors="replace").rpartition(") ")[2].split()


def _read(pid, name):
    try:
        return Path("/proc", str(pid), name).read_bytes()
    except OSError:
        return b""
