"""Waiting for a call that may never return, since Python cannot interrupt torch's C++."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Iterator
from typing import TypeVar

T = TypeVar("T")


class TimedOut(Exception):
    """The call is still running, on a thread that has been left behind."""


def within(seconds: float, call: Callable[[], T]) -> T:
    """Return the call's value, or raise its error. Raise `TimedOut` if it takes longer than `seconds`."""
    values: list[T] = []
    errors: list[BaseException] = []

    def work() -> None:
        try:
            values.append(call())
        except BaseException as error:
            errors.append(error)

    thread = threading.Thread(target=work, name="stacktree-check", daemon=True)
    thread.start()
    thread.join(min(seconds, threading.TIMEOUT_MAX))
    if errors:
        raise errors[0]
    if not values:
        raise TimedOut
    return values[0]


def pauses(seconds: float) -> Iterator[float]:
    """Yield the pauses between polls. They grow longer, since a thousand ranks may be asking one store."""
    start = time.monotonic()
    while (waited := time.monotonic() - start) < seconds:
        yield min(0.001 + waited / 10, 0.2, seconds - waited)


def poll(condition: Callable[[], bool], seconds: float) -> bool:
    for pause in pauses(seconds):
        if condition():
            return True
        time.sleep(pause)
    return condition()


def first_line(error: BaseException) -> str:
    """Return the cause in one line. torch's errors go on with a C++ stack; NCCL's give it after "Last error:"."""
    text = str(error).strip()
    cause = text.partition("Last error:")[2].strip().partition("\n")[0]
    line = cause or text.partition("\n")[0]
    return line[:300] or type(error).__name__
