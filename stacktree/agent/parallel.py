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
    """Return the results that are ready in time, from `width` threads.

    Stuck threads are left behind, and new ones take over their queue.
    """
    deadline = time.monotonic() + seconds
    waiting = deque(dict.fromkeys(items))
    total = len(waiting)
    finished: queue.SimpleQueue[tuple[Item, Result] | Exception] = queue.SimpleQueue()
    results: dict[Item, Result] = {}
    new_threads = width
    while len(results) < total:
        left = deadline - time.monotonic()
        if left <= 0:
            break
        for _ in range(min(new_threads, len(waiting))):
            threading.Thread(target=_serve, args=(work, waiting, finished), daemon=True).start()
        try:
            outcome = finished.get(timeout=min(left, _STALL_SECONDS))
        except queue.Empty:
            new_threads = max(width, 2 * new_threads)
            continue
        if isinstance(outcome, Exception):
            raise outcome
        item, result = outcome
        results[item] = result
        new_threads = 0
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
