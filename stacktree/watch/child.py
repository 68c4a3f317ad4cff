"""The command under `stacktree run`. It shares our terminal, files and process group, so it cannot tell we are here."""

from __future__ import annotations

import errno
import os
import re
import select
import signal
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress

_FORWARDED = ("SIGHUP", "SIGINT", "SIGQUIT", "SIGTERM", "SIGUSR1", "SIGUSR2", "SIGALRM", "SIGXCPU", "SIGWINCH")
_PR_SET_CHILD_SUBREAPER = 36
_WNOTHREAD = 0x20000000  # leaves the children of other threads, which are our agents, to those threads
_LONGEST_WAIT = 86400  # select() takes no infinity
_SENDER_SECONDS = 0.05  # for a sender to get through a list of processes


class Child:
    """Use it from the main thread. Raises OSError if the command cannot be started."""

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
        for number in (getattr(signal, name) for name in _FORWARDED):
            if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup, which the command must inherit
                signal.signal(number, lambda *_: None)

    def wake(self) -> None:
        """End a `wait`, from any thread."""
        with suppress(BlockingIOError):
            os.write(self._wake_writer, b"\0")

    def wait(self, seconds: float) -> list[int]:
        """Return the signals that were sent to us, once the time is up or something happens."""
        select.select([self._wake_reader], [], [], min(max(seconds, 0), _LONGEST_WAIT))
        if received := self._received():
            time.sleep(_SENDER_SECONDS)
        received = list(dict.fromkeys(received + self._received()))
        self.reap()
        return received

    def _received(self) -> list[int]:
        try:
            return [number for number in os.read(self._wake_reader, 4096) if number not in (0, signal.SIGCHLD)]
        except BlockingIOError:
            return []

    def reap(self) -> None:
        with suppress(ChildProcessError):
            while (ended := os.waitpid(-1, os.WNOHANG | _WNOTHREAD))[0]:
                if ended[0] == self.pid:
                    self.status = os.waitstatus_to_exitcode(ended[1])

    def forward(self, number: int) -> None:
        if not self.group_signals.saw(number) and self.status is None:
            with suppress(OSError):
                os.kill(self.pid, number)

    def close(self) -> None:
        self.group_signals.close()
        self.reap()


def exit_code(status: int) -> int:
    """Return our exit code. A signal that killed the command kills us too: only then does a shell loop stop."""
    if status < 0:
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        with suppress(OSError):
            signal.signal(-status, signal.SIG_DFL)
        os.kill(os.getpid(), -status)
    return status if status >= 0 else 128 - status


class GroupSignals:
    """Tells which signals went to our whole process group, as Ctrl-C does.

    The command has had those too, and many programs take a second one as the order to stop cleaning up. They show as
    pending in a `cat` that we keep with all its signals blocked.
    """

    def __init__(self) -> None:
        self._seen = 0
        self._start()

    def _start(self) -> None:
        idle, self._its_input = os.pipe()  # it ends when we do
        files = [(os.POSIX_SPAWN_DUP2, idle, 0), (os.POSIX_SPAWN_DUP2, idle, 1), (os.POSIX_SPAWN_DUP2, idle, 2)]
        try:
            self.pid = os.posix_spawn("/bin/cat", ["cat"], {}, file_actions=files, setsigmask=signal.valid_signals())
        except OSError:
            self.pid = 0
        os.close(idle)

    def saw(self, number: int) -> bool:
        """Return whether the group got this signal. It is True once for each time."""
        if pending := self._pending():
            self._seen |= pending
            self.close()
            self._start()
        bit = 1 << (number - 1)
        seen = bool(self._seen & bit)
        self._seen &= ~bit
        return seen

    def _pending(self) -> int:
        try:
            with open(f"/proc/{self.pid}/status") as file:
                return sum(int(mask, 16) for mask in re.findall(r"ShdPnd:\s*(\w+)", file.read()))
        except OSError:
            return 0

    def close(self) -> None:
        os.close(self._its_input)
        with suppress(OSError):
            if self.pid and not os.waitpid(self.pid, os.WNOHANG)[0]:
                os.kill(self.pid, signal.SIGKILL)
                os.waitpid(self.pid, 0)


def _adopt_orphans() -> None:
    """What loses its parent then stays our descendant, so that it can be found, read and ended."""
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
    return os.posix_spawn("/bin/sh", ["sh", "-c", 'exec "$@"', "sh", *command], env, setsigdef=python_ignores)  # no #!
