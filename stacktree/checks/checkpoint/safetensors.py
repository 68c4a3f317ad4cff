"""A safetensors file: the length of a JSON header, the header, and the tensors end to end.

The safetensors library cannot do this check. It refuses a file that is cut short without saying which tensors are lost,
its memory grows with the size of a tensor, and it cannot open a file that lies inside a distributed checkpoint's shard.
"""

from __future__ import annotations

import math
from typing import Annotated

import msgspec

from stacktree.checks import units
from stacktree.checks.checkpoint import numbers
from stacktree.checks.checkpoint.file_slice import FileSlice
from stacktree.checks.checkpoint.scan import BadFile, SavedTensor, Scan
from stacktree.util.words import count

MAX_HEADER = 100_000_000  # the format's own limit
_DTYPES = {
    **{f"F{bits}": f"float{bits}" for bits in (16, 32, 64)},
    **{f"I{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"U{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
    "BF16": "bfloat16",
    "BOOL": "bool",
    "C64": "complex64",
    "F8_E4M3": "float8_e4m3fn",
    "F8_E4M3FNUZ": "float8_e4m3fnuz",
    "F8_E5M2": "float8_e5m2",
    "F8_E5M2FNUZ": "float8_e5m2fnuz",
    "F8_E8M0": "float8_e8m0fnu",
}
_Natural = Annotated[int, msgspec.Meta(ge=0)]


class _HeaderEntry(msgspec.Struct):
    dtype: str
    shape: tuple[_Natural, ...]
    data_offsets: tuple[_Natural, _Natural]


def recognises(head: bytes) -> bool:
    return head[8:9] == b"{" and int.from_bytes(head[:8], "little") <= MAX_HEADER


def read(file: FileSlice, _: Scan) -> list[SavedTensor]:
    header_size = int.from_bytes(file.at(0, 8), "little")
    data_start = 8 + header_size
    if data_start > file.size:
        raise BadFile("truncated", f"is cut short at {units.size(file.size)}, within its header")
    entries = _parse_header(file.at(8, header_size))
    data = file.part(data_start, file.size)
    _check_layout(entries, data.size, file.size)
    return [_tensor(key, entry, data) for key, entry in entries.items()]


def _parse_header(header: bytes) -> dict[str, _HeaderEntry]:
    """Return the entries by key, in the order of their data."""
    fields = msgspec.json.decode(header, type=dict[str, msgspec.Raw])
    fields.pop("__metadata__", None)
    entries = {key: msgspec.json.decode(raw, type=_HeaderEntry) for key, raw in fields.items()}
    return dict(sorted(entries.items(), key=lambda item: item[1].data_offsets))


def _check_layout(entries: dict[str, _HeaderEntry], data_size: int, file_size: int) -> None:
    end = 0
    lost = []
    for key, entry in entries.items():
        previous_end = end
        start, end = entry.data_offsets
        if start != previous_end or end < start:
            raise BadFile("damaged", f"is damaged: the data of {key} does not follow the tensor before it")
        if end > data_size:
            lost.append(key)
    if lost:
        share = f"{len(lost):,} of {count(len(entries), 'tensor')} lost. The first is {lost[0]}"
        full = units.size(file_size - data_size + end)
        raise BadFile("truncated", f"is cut short at {units.size(file_size)} of {full}: {share}")
    if end < data_size:
        raise BadFile("damaged", f"has {units.size(data_size - end)} after its last tensor. Loaders refuse such a file")


def _tensor(key: str, entry: _HeaderEntry, data: FileSlice) -> SavedTensor:
    start, end = entry.data_offsets
    size = end - start
    dtype = _DTYPES.get(entry.dtype, entry.dtype)
    expected_size = math.prod(entry.shape) * numbers.item_size(dtype)
    if entry.dtype in _DTYPES and size != expected_size:
        raise BadFile("damaged", f"is damaged: the shape of {key} does not fit its {size:,} bytes")
    nan, inf = numbers.count(data.part(start, size), dtype)
    return SavedTensor(key, dtype, entry.shape, size, nan=nan, inf=inf)
