"""The life of `stacktree run`. Until there is something to look at, it imports next to nothing."""

from __future__ import annotations

import signal
import time
from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING

from stacktree.watch.child import Child

if TYPE_CHECKING:
    from stacktree.watch.coroner import Coroner

EXIT_ENDED = 124


def supervise(child: Child, timeout: float | None, stall: float | None, hire: Callable[[], Coroner]) -> int:
    """Returns the exit code, or minus the signal that has killed the command."""
    coroner, began, terminated = cache(hire), time.monotonic(), False
    deadline = began + timeout if timeout else None
    watch_from = began + stall / 10 if stall else None
    while child.status is None:
        if deadline and timeout and time.monotonic() >= deadline and coroner().end_after_timeout(timeout):
            return EXIT_ENDED
        if stall and not watch_from and coroner().end_if_stalled(stall):
            return EXIT_ENDED
        if stall and watch_from and time.monotonic() >= watch_from:
            coroner().watch(stall)
            watch_from = None
        due = min(filter(None, (deadline, watch_from)), default=None)
        for number in child.wait(due - time.monotonic() if due else None) if child.status is None else ():
            if number == signal.SIGTERM and not terminated:
                terminated = True
                coroner().look_and_forward(number)
            else:
                child.forward(number)
    child.witness.dismiss()
    return child.status
