"""A stderr whose failure never ends the command: a lost warning must not cost the report or the exit code."""

from __future__ import annotations

import io
import os
import select
import sys
from typing import Any

_STDERR = 2


class _LossyStderr(io.RawIOBase):
    def __init__(self, max_wait: float | None) -> None:
        self._max_wait = max_wait

    def writable(self) -> bool:
        return True

    def fileno(self) -> int:
        return _STDERR

    def isatty(self) -> bool:
        return os.isatty(_STDERR)

    def write(self, data: Any) -> int:
        """Return the length of the data, also if it was dropped."""
        rest = memoryview(data)
        try:
            while rest and self._has_room():
                rest = rest[os.write(_STDERR, rest[: select.PIPE_BUF]) :]
        except OSError:
            pass
        return len(data)

    def _has_room(self) -> bool:
        if self._max_wait is None:
            return True
        _, writable, _ = select.select([], [_STDERR], [], self._max_wait)
        if not writable:
            self._max_wait = 0.0  # do not wait for it a second time
        return bool(writable)


def protect(max_wait: float | None = None) -> None:
    """Make stderr drop what it cannot write: on an error, or after it was blocked for `max_wait` seconds."""
    if sys.__stderr__ is None:
        return  # it is closed
    if sys.stderr is not sys.__stderr__ and not _is_protected():
        return  # someone else has replaced it
    buffer = io.BufferedWriter(_LossyStderr(max_wait))
    sys.stderr = io.TextIOWrapper(buffer, sys.stderr.encoding, sys.stderr.errors, line_buffering=True)


def _is_protected() -> bool:
    return isinstance(getattr(sys.stderr.buffer, "raw", None), _LossyStderr)
