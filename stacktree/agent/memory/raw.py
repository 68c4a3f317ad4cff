"""The bytes of another process."""

from __future__ import annotations

import os
import struct


class Unreadable(ValueError):
    """The memory does not hold what we expected. The message says what, for the user."""


FAILURES = (OSError, OverflowError, ValueError, struct.error)
TORN = "it kept changing, or has an unknown layout"


def require(condition: object, reason: str = TORN) -> None:
    if not condition:
        raise Unreadable(reason)


def word_in(data: bytes, offset: int) -> int:
    return int.from_bytes(data[offset : offset + 8], "little")


class Memory:
    """Another process's memory. Reading it does not pause the process."""

    def __init__(self, pid: int) -> None:
        self._file = os.open(f"/proc/{pid}/mem", os.O_RDONLY)

    def __enter__(self) -> Memory:
        return self

    def __exit__(self, *_: object) -> None:
        os.close(self._file)

    def read(self, address: int, size: int) -> bytes:
        """Return fewer bytes if the mapping ends first."""
        return os.pread(self._file, size, address)

    def exactly(self, address: int, size: int) -> bytes:
        data = self.read(address, size)
        if len(data) != size:
            raise Unreadable(TORN)
        return data

    def unpack(self, layout: str, address: int) -> tuple[int, ...]:
        return struct.unpack("=" + layout, self.read(address, struct.calcsize("=" + layout)))

    def word(self, address: int) -> int:
        return int.from_bytes(self.exactly(address, 8), "little")

    def words(self, address: int, count: int) -> tuple[int, ...]:
        return self.unpack(f"{count}Q", address) if count else ()

    def c_string(self, address: int, limit: int = 200) -> str:
        return self.read(address, limit).partition(b"\0")[0].decode(errors="replace")
