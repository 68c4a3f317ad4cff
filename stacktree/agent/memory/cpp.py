"""C++ objects as libstdc++ lays them out. They are recognised by their shape, since their offsets move."""

from __future__ import annotations

import struct
from collections.abc import Iterator

from stacktree.agent.memory.raw import FAILURES, Memory, Unreadable, require

_MAX_STRING = 1024


def is_pointer(word: int) -> bool:
    return 1 << 16 <= word < 1 << 47 and word % 8 == 0


def class_name(memory: Memory, address: int) -> str:
    """Return the mangled name of a polymorphic object's class, or nothing for any other address."""
    if not is_pointer(address):
        return ""
    try:
        type_info = memory.word(memory.word(address) - 8)
        return memory.c_string(memory.word(type_info + 8))
    except FAILURES:
        return ""


class Block:
    """A copy of an object's bytes, which knows where they were: short strings point into themselves."""

    def __init__(self, memory: Memory, address: int, size: int) -> None:
        self.memory = memory
        self.address = address
        self.data = memory.read(address, size)
        self.words: tuple[int, ...] = struct.unpack_from(f"{len(self.data) // 8}Q", self.data)

    def unpack(self, layout: str, offset: int) -> tuple[int, ...]:
        require(offset >= 0)
        return struct.unpack_from("=" + layout, self.data, offset)

    def string(self, offset: int) -> str:
        """Return the `std::string` at an offset."""
        pointer, length, capacity = self.unpack("QQQ", offset)
        if pointer == self.address + offset + 16 and length < 16:  # a short one is stored in place
            text = self.data[offset + 16 : offset + 17 + length]
        elif is_pointer(pointer) and length <= capacity <= _MAX_STRING:
            text = self.memory.read(pointer, length + 1)
        else:
            raise Unreadable("a string is not where it should be")
        require(text.find(b"\0") == length)
        return text[:-1].decode(errors="replace")

    def strings(self) -> Iterator[tuple[int, str]]:
        """Yield the offset and text of each `std::string` that is not empty."""
        for index, (pointer, length) in enumerate(zip(self.words, self.words[1:])):
            if 0 < length <= _MAX_STRING and is_pointer(pointer):
                try:
                    text = self.string(8 * index)
                except FAILURES:
                    continue
                yield 8 * index, text

    def small_vector(self, offset: int, limit: int) -> tuple[int, ...]:
        """Return the first items of a `c10::SmallVector<int64_t>`."""
        pointer, length, capacity = self.unpack("QII", offset)
        require(is_pointer(pointer) and length <= capacity)
        return self.memory.unpack(f"{min(length, limit)}q", pointer)

    def vector(self, offset: int, limit: int) -> bytes:
        """Return the first bytes of a `std::vector`."""
        begin, end, capacity = self.unpack("QQQ", offset)
        require(begin <= end <= capacity)
        return self.memory.exactly(begin, min(end - begin, limit)) if end > begin else b""
