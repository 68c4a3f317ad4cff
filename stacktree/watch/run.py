"""The life of `stacktree run`. Until there is something to look at, it imports next to nothing."""

from __future__ import annotations

import math
import signal
import time
from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING, NamedTuple

from stacktree.watch.child import Child

if TYPE_CHECKING:
    from stacktree.watch.post_mortem import PostMortem

EXIT_ENDED = 124


class Limits(NamedTuple):
    timeout: float | None
    stall: float | None


def supervise(child: Child, limits: Limits, make_post_mortem: Callable[[], PostMortem]) -> int:
    """Return the exit code, or minus the signal that has killed the command."""
    post_mortem = cache(make_post_mortem)
    timeout, stall = limits
    began = time.monotonic()
    deadline = began + timeout if timeout else math.inf
    watch_from = began + stall / 10 if stall else math.inf
    watching = terminated = False
    while child.status is None:
        for number in child.wait(min(deadline, watch_from) - time.monotonic()):
            if number == signal.SIGTERM and not terminated:
                terminated = True
                post_mortem().look_and_forward(number, wanted=any(limits))
            else:
                child.forward(number)
        if child.status is not None:
            break
        if timeout and time.monotonic() >= deadline and post_mortem().end_after_timeout(timeout):
            return EXIT_ENDED
        if stall and watching and post_mortem().end_if_stalled(stall):
            return EXIT_ENDED
        if stall and time.monotonic() >= watch_from:
            post_mortem().watch(stall)
            watching, watch_from = True, math.inf
    child.close()
    return child.status
