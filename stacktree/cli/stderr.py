"""A stderr whose failure never ends the command: a lost warning must not cost the report or the exit code."""

from __future__ import annotations

import io
import os
import select
import sys
from typing import Any

_STDERR = 2


class _Forgiving(io.RawIOBase):
    def __init__(self, patience: float | None) -> None:
        self._patience = patience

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
        if self._patience is None or select.select([], [_STDERR], [], self._patience)[1]:
            return True
        self._patience = 0.0  # once is enough
        return False


def protect(patience: float | None = None) -> None:
    """Drop what stderr cannot take: on an error, and with a `patience` after it was blocked for so many seconds."""
    if sys.__stderr__ is None or (sys.stderr is not sys.__stderr__ and not _is_protected()):
        return  # it is closed, or someone else has replaced it
    encoding, errors = sys.stderr.encoding, sys.stderr.errors
    sys.stderr = io.TextIOWrapper(io.BufferedWriter(_Forgiving(patience)), encoding, errors, line_buffering=True)


def _is_protected() -> bool:
    return isinstance(getattr(sys.stderr.buffer, "raw", None), _Forgiving)
