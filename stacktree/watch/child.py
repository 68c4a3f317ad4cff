"""The command under `stacktree run`. It shares our terminal, files and process group, so it cannot tell we are here."""

from __future__ import annotations

import errno
import os
import select
import signal
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress

from stacktree.watch.group_signals import GroupSignals

_FORWARDED = ("SIGHUP", "SIGINT", "SIGQUIT", "SIGTERM", "SIGUSR1", "SIGUSR2", "SIGALRM", "SIGXCPU", "SIGWINCH")
_PR_SET_CHILD_SUBREAPER = 36
_WNOTHREAD = 0x20000000  # leaves the children of other threads, which are our agents, to those threads
_LONGEST_WAIT = 86400  # select() takes no infinity
_SENDER_SECONDS = 0.05  # whoever signals a list of processes needs this long to reach the others


class ChildProcess:
    """The running command. Use it from the main thread. Raises OSError if the command cannot be started."""

    def __init__(self, command: Sequence[str], env: Mapping[str, str]) -> None:
        self.status: int | None = None  # negative for a signal
        self._wake_reader, self._wake_writer = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        self._catch_signals()
        _adopt_orphans()
        self.pid = _spawn(command, env)
        self.group_signals = GroupSignals()

    def _catch_signals(self) -> None:
        signal.set_wakeup_fd(self._wake_writer, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        for name in _FORWARDED:
            number = getattr(signal, name)
            if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup, which the command must inherit
                signal.signal(number, lambda *_: None)

    def wake(self) -> None:
        """End a `wait`, from any thread."""
        with suppress(BlockingIOError):
            os.write(self._wake_writer, b"\0")

    def wait(self, seconds: float) -> list[int]:
        """Return the signals that were sent to us, once the time is up or something happens."""
        seconds = min(max(seconds, 0), _LONGEST_WAIT)
        select.select([self._wake_reader], [], [], seconds)
        received = self._received()
        if received:
            time.sleep(_SENDER_SECONDS)
        received += self._received()
        self.reap()
        return list(dict.fromkeys(received))

    def _received(self) -> list[int]:
        try:
            numbers = os.read(self._wake_reader, 4096)
        except BlockingIOError:
            return []
        return [number for number in numbers if number not in (0, signal.SIGCHLD)]

    def reap(self) -> None:
        """Collect every child that has ended, adopted ones too. If the command is among them, set `status`."""
        with suppress(ChildProcessError):
            while True:
                pid, wait_status = os.waitpid(-1, os.WNOHANG | _WNOTHREAD)
                if not pid:
                    return
                if pid == self.pid:
                    self.status = os.waitstatus_to_exitcode(wait_status)

    def forward(self, number: int) -> None:
        """Pass a signal on to the command, unless it got that signal through the process group."""
        if not self.group_signals.saw(number) and self.status is None:
            with suppress(OSError):
                os.kill(self.pid, number)

    def close(self) -> None:
        self.group_signals.close()
        self.reap()


def exit_code(status: int) -> int:
    """Return our exit code. A signal that killed the command kills us too: only then does a shell loop stop."""
    if status >= 0:
        return status
    import resource

    number = -status
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with suppress(OSError):
        signal.signal(number, signal.SIG_DFL)
    os.kill(os.getpid(), number)
    return 128 + number


def _adopt_orphans() -> None:
    """Become the parent of every descendant that loses its own, so that it can still be found, read and ended."""
    with suppress(ImportError, OSError):
        import ctypes

        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, *map(ctypes.c_ulong, (1, 0, 0, 0)))


def _spawn(command: Sequence[str], env: Mapping[str, str]) -> int:
    python_ignores = (signal.SIGPIPE, signal.SIGXFSZ)
    try:
        return os.posix_spawnp(command[0], list(command), env, setsigdef=python_ignores)
    except OSError as error:
        if error.errno != errno.ENOEXEC:
            raise
    # It is a script with no #! line, which only a shell runs.
    return os.posix_spawn("/bin/sh", ["sh", "-c", 'exec "$@"', "sh", *command], env, setsigdef=python_ignores)
