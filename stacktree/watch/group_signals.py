"""Which signals went to our whole process group, as Ctrl-C does.

The command has had those too, and many programs take a second one as the order to stop cleaning up. So they must not
be forwarded. To see them, we keep a `cat` in the group with all its signals blocked: there they stay pending.
"""

from __future__ import annotations

import os
import re
import signal
from contextlib import suppress


class GroupSignals:
    def __init__(self) -> None:
        self._unclaimed = 0  # a bit for each signal that the group got and that `saw` was not yet asked about
        self._start_cat()

    def _start_cat(self) -> None:
        """Start it if we can. The command runs already, so without a `cat` we go on and forward every signal."""
        self.pid = 0
        try:
            idle_pipe, self._cat_input = os.pipe()  # the pipe closes when we end, and that ends the `cat`
        except OSError:
            return
        files = [(os.POSIX_SPAWN_DUP2, idle_pipe, stream) for stream in (0, 1, 2)]
        try:
            self.pid = os.posix_spawn("/bin/cat", ["cat"], {}, file_actions=files, setsigmask=signal.valid_signals())
        except OSError:
            os.close(self._cat_input)
        os.close(idle_pipe)

    def saw(self, number: int) -> bool:
        """Return whether the group got this signal. The answer is True only once for each time that it did."""
        if pending := self._pending():
            self._unclaimed |= pending
            # A pending signal cannot be cleared from outside, so only a new `cat` can show the next one.
            self.close()
            self._start_cat()
        bit = 1 << (number - 1)
        seen = bool(self._unclaimed & bit)
        self._unclaimed &= ~bit
        return seen

    def _pending(self) -> int:
        """Return the signals that are pending in the `cat`, as a bit mask."""
        try:
            with open(f"/proc/{self.pid}/status") as file:
                masks = re.findall(r"ShdPnd:\s*(\w+)", file.read())
        except OSError:
            return 0
        return sum(int(mask, 16) for mask in masks)

    def close(self) -> None:
        if not self.pid:
            return
        os.close(self._cat_input)
        with suppress(OSError):
            has_ended, _ = os.waitpid(self.pid, os.WNOHANG)
            if not has_ended:
                os.kill(self.pid, signal.SIGKILL)
                os.waitpid(self.pid, 0)
