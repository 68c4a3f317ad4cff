"""The main loop of `stacktree run`. Until there is something to look at, it imports next to nothing."""

from __future__ import annotations

import math
import signal
import time
from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING, NamedTuple

from stacktree.watch.child import ChildProcess

if TYPE_CHECKING:
    from stacktree.watch.post_mortem import PostMortem

EXIT_ENDED = 124


class Limits(NamedTuple):
    timeout: float | None
    stall: float | None


class Supervisor:
    """Waits for the command, passes signals on to it, and ends it at one of its limits."""

    def __init__(self, child: ChildProcess, limits: Limits, make_post_mortem: Callable[[], PostMortem]) -> None:
        self._child = child
        self._limits = limits
        self._post_mortem = cache(make_post_mortem)
        self._got_sigterm = False
        self._is_watching = False
        began = time.monotonic()
        self._deadline = began + limits.timeout if limits.timeout else math.inf
        self._watch_from = began + limits.stall / 10 if limits.stall else math.inf

    def run(self) -> int:
        """Return the exit code, or minus the signal that has killed the command."""
        while self._child.status is None:
            next_event = min(self._deadline, self._watch_from)
            for number in self._child.wait(next_event - time.monotonic()):
                self._pass_on(number)
            if self._child.status is not None:
                break
            if self._end_if_late() or self._end_if_stalled():
                return EXIT_ENDED
        self._child.close()
        return self._child.status

    def _pass_on(self, number: int) -> None:
        if number == signal.SIGTERM and not self._got_sigterm:
            self._got_sigterm = True
            self._post_mortem().look_and_forward(number, wanted=any(self._limits))
        else:
            self._child.forward(number)

    def _end_if_late(self) -> bool:
        """Return whether the time is up and the command was ended."""
        timeout = self._limits.timeout
        if not timeout or time.monotonic() < self._deadline:
            return False
        return self._post_mortem().end_after_timeout(timeout)

    def _end_if_stalled(self) -> bool:
        """Return whether the command has stalled and was ended. Start to watch it once that is due."""
        stall = self._limits.stall
        if not stall:
            return False
        if self._is_watching:
            return self._post_mortem().end_if_stalled(stall)
        if time.monotonic() >= self._watch_from:
            self._post_mortem().watch(stall)
            self._is_watching = True
            self._watch_from = math.inf
        return False
