"""A range of a file's bytes that reads like a file."""

from __future__ import annotations

import io
from collections.abc import Callable
from typing import IO, Any


class FileSlice(io.RawIOBase):
    """No read can ask for more than is there, whatever a damaged header claims. Each read calls `on_read`."""

    def __init__(self, file: IO[bytes], start: int, size: int, on_read: Callable[[], None]) -> None:
        self._file = file
        self._start = start
        self._on_read = on_read
        self._position = 0
        self.size = size

    def part(self, start: int, size: int) -> FileSlice:
        size = min(size, self.size - start)
        return FileSlice(self._file, self._start + start, max(size, 0), self._on_read)

    def wrap(self, file: IO[bytes], size: int) -> FileSlice:
        """Return a slice of another file, whose reads count as progress on this one."""
        return FileSlice(file, 0, size, self._on_read)

    def at(self, start: int, size: int) -> bytes:
        self._on_read()
        size = min(size, self.size - start)
        if start < 0 or size <= 0:
            return b""
        self._file.seek(self._start + start)
        return self._file.read(size)

    def read(self, size: int | None = -1, /) -> bytes:
        if size is None or size < 0:
            size = self.size
        data = self.at(self._position, size)
        self._position += len(data)
        return data

    def readinto(self, buffer: Any, /) -> int:
        data = self.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def seek(self, offset: int, whence: int = io.SEEK_SET, /) -> int:
        origins = {io.SEEK_SET: 0, io.SEEK_CUR: self._position, io.SEEK_END: self.size}
        self._position = max(origins[whence] + offset, 0)
        return self._position

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True
