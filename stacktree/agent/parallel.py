"""Work in threads, with a time limit. Any read of another process, or of a file, can block for ever on a sick node."""

from __future__ import annotations

import queue
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

_STALL_SECONDS = 0.25


def gather(work: Callable[[Item], Result], items: Iterable[Item], seconds: float, width: int = 1) -> dict[Item, Result]:
    """The results that are ready in time. Stuck workers are left behind, and others take over their queue."""
    deadline = time.monotonic() + seconds
    waiting = deque(dict.fromkeys(items))
    total = len(waiting)
    finished: queue.SimpleQueue[tuple[Item, Result] | Exception] = queue.SimpleQueue()
    results: dict[Item, Result] = {}
    hire = width
    while len(results) < total and (left := deadline - time.monotonic()) > 0:
        for _ in range(min(hire, len(waiting))):
            threading.Thread(target=_serve, args=(work, waiting, finished), daemon=True).start()
        try:
            outcome, hire = finished.get(timeout=min(left, _STALL_SECONDS)), 0
        except queue.Empty:
            hire = max(width, 2 * hire)
            continue
        if isinstance(outcome, Exception):
            raise outcome
        results[outcome[0]] = outcome[1]
    waiting.clear()
    return results


def _serve(
    work: Callable[[Item], Result], waiting: deque[Item], finished: queue.SimpleQueue[tuple[Item, Result] | Exception]
) -> None:
    while True:
        try:
            item = waiting.popleft()
        except IndexError:
            return
        try:
            finished.put((item, work(item)))
        except Exception as error:
            finished.put(error)
