"""Counting NaNs and infinities in raw little-endian bytes, a block at a time."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

from stacktree.checks.checkpoint.contents import Broken, Window

BLOCK = 1 << 20


class Pattern(NamedTuple):
    """The numbers whose bits under `mask` equal `value`."""

    width: int
    mask: int
    value: int


class Float(NamedTuple):
    non_finite: Pattern
    infinite: Pattern | None = None


def _ieee(width: int, exponent_bits: int) -> Float:
    unsigned = (1 << 8 * width - 1) - 1
    exponent = unsigned ^ (unsigned >> exponent_bits)
    return Float(Pattern(width, exponent, exponent), Pattern(width, unsigned, exponent))


FLOATS = {
    "float64": _ieee(8, 11),
    "float32": _ieee(4, 8),
    "float16": _ieee(2, 5),
    "bfloat16": _ieee(2, 8),
    "complex128": _ieee(8, 11),
    "complex64": _ieee(4, 8),
    "complex32": _ieee(2, 5),
    "float8_e5m2": _ieee(1, 5),
    "float8_e4m3fn": Float(Pattern(1, 0x7F, 0x7F)),
    "float8_e4m3fnuz": Float(Pattern(1, 0xFF, 0x80)),
    "float8_e5m2fnuz": Float(Pattern(1, 0xFF, 0x80)),
    "float8_e8m0fnu": Float(Pattern(1, 0xFF, 0xFF)),
}


@cache
def item_size(dtype: str) -> int:
    """A dtype's name gives its bits. Those below a byte are packed into one."""
    bits = re.search(r"[0-9]+", dtype)
    return max(int(bits[0]) // 8, 1) if bits else 1


def blocks(data: Window) -> Iterator[bytes]:
    for start in range(0, data.size, BLOCK):
        block = data.at(start, BLOCK)
        if len(block) < min(BLOCK, data.size - start):
            raise Broken("truncated", "shrank while it was read")
        yield block


def count(data: Window, dtype: str) -> tuple[int, int]:
    """NaNs and infinities."""
    counts = [count_in_block(block, dtype) for block in blocks(data)]
    return sum(nan for nan, _ in counts), sum(inf for _, inf in counts)


def count_in_block(block: bytes, dtype: str) -> tuple[int, int]:
    kind = FLOATS.get(dtype)
    if kind is None or not (non_finite := _matches(block, kind.non_finite)):
        return 0, 0
    infinite = _matches(block, kind.infinite) if kind.infinite else 0
    return non_finite - infinite, infinite


def _matches(block: bytes, pattern: Pattern) -> int:
    """Tests one byte of all the numbers at a time. The highest comes first, and in healthy data settles it."""
    matching = -1
    for position in reversed(range(pattern.width)):
        if mask := pattern.mask >> 8 * position & 0xFF:
            hits = block[position :: pattern.width].translate(_table(mask, pattern.value >> 8 * position & 0xFF))
            if 1 not in hits:
                return 0
            matching &= int.from_bytes(hits, "little")
    return matching.bit_count()


@cache
def _table(mask: int, value: int) -> bytes:
    return bytes(byte & mask == value for byte in range(256))
