"""Counting NaNs and infinities in raw little-endian bytes, a block at a time."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import cache

import ml_dtypes
import numpy as np

from stacktree.checks.checkpoint.file_slice import FileSlice
from stacktree.checks.checkpoint.scan import BadFile

BLOCK = 1 << 20  # bytes read at a time. Only a file's pickle or header is held whole

# By torch's names. A complex number is read as two real ones.
FLOATS: dict[str, type[np.generic]] = {
    "float64": np.float64,
    "float32": np.float32,
    "float16": np.float16,
    "bfloat16": ml_dtypes.bfloat16,
    "complex128": np.float64,
    "complex64": np.float32,
    "complex32": np.float16,
    "float8_e5m2": ml_dtypes.float8_e5m2,
    "float8_e4m3fn": ml_dtypes.float8_e4m3fn,
    "float8_e4m3fnuz": ml_dtypes.float8_e4m3fnuz,
    "float8_e5m2fnuz": ml_dtypes.float8_e5m2fnuz,
    "float8_e8m0fnu": ml_dtypes.float8_e8m0fnu,
}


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
    element = np.dtype(FLOATS[dtype]).newbyteorder("<")
    values = np.frombuffer(block, element, len(block) // element.itemsize)
    with np.errstate(invalid="ignore"):  # a signalling NaN would print a warning
        if np.isfinite(values).all():
            return 0, 0
        return int(np.isnan(values).sum()), int(np.isinf(values).sum())
