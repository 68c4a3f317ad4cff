"""Counting NaNs and infinities in raw little-endian bytes, a block at a time."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stacktree.checks.checkpoint.file_slice import FileSlice
from stacktree.checks.checkpoint.scan import BadFile

BLOCK = 1 << 20  # bytes read at a time. Only a file's pickle or header is held whole

# By torch's names. A complex number is read as two real ones.
# ml_dtypes has the types that NumPy lacks, but installing it can upgrade the NumPy of the job's environment.
_IN_NUMPY = {
    "float64": "<f8",
    "float32": "<f4",
    "float16": "<f2",
    "complex128": "<f8",
    "complex64": "<f4",
    "complex32": "<f2",
}
# Each is the upper half of a type that NumPy has: the type of its own bits, and that wider type.
_UPPER_HALVES = {"bfloat16": ("<u2", "<f4"), "float8_e5m2": ("<u1", "<f2")}
# These have no infinity. Each has the bytes that mean NaN.
_NAN_BYTES = {
    "float8_e4m3fn": b"\x7f\xff",
    "float8_e4m3fnuz": b"\x80",
    "float8_e5m2fnuz": b"\x80",
    "float8_e8m0fnu": b"\xff",
}
FLOATS = (*_IN_NUMPY, *_UPPER_HALVES, *_NAN_BYTES)


@cache
def item_size(dtype: str) -> int:
    """Return the bytes of one element, from the bits in the dtype's name. NumPy lacks some, such as `qint8`."""
    bits = re.search(r"[0-9]+", dtype)
    if bits is None:
        return 1
    return max(int(bits[0]) // 8, 1)  # those below a byte are packed into one


def blocks(data: FileSlice) -> Iterator[bytes]:
    for start in range(0, data.size, BLOCK):
        block = data.at(start, BLOCK)
        if len(block) < min(BLOCK, data.size - start):
            raise BadFile("truncated", "shrank while it was read")
        yield block


def count(data: FileSlice, dtype: str) -> tuple[int, int]:
    """Return the number of NaNs and the number of infinities."""
    nans = infinities = 0
    for block in blocks(data):
        block_nans, block_infinities = count_in_block(block, dtype)
        nans += block_nans
        infinities += block_infinities
    return nans, infinities


def count_in_block(block: bytes, dtype: str) -> tuple[int, int]:
    if dtype not in FLOATS:
        return 0, 0
    if dtype in _NAN_BYTES:
        return sum(map(block.count, _NAN_BYTES[dtype])), 0
    values = _floats(block, dtype)
    with np.errstate(invalid="ignore"):  # a signalling NaN would print a warning
        if np.isfinite(values).all():
            return 0, 0
        return int(np.isnan(values).sum()), int(np.isinf(values).sum())


def _floats(block: bytes, dtype: str) -> NDArray[Any]:
    if dtype in _IN_NUMPY:
        return _array(block, _IN_NUMPY[dtype])
    bits_type, wider_type = _UPPER_HALVES[dtype]
    halves = _array(block, bits_type)
    widened = np.zeros(2 * len(halves), bits_type)
    widened[1::2] = halves  # little-endian, so the upper half comes second
    return widened.view(wider_type)


def _array(block: bytes, element: str) -> NDArray[Any]:
    """Return the block's whole elements."""
    return np.frombuffer(block, element, len(block) // np.dtype(element).itemsize)
