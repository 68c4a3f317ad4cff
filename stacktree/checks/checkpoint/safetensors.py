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
from stacktree.checks.checkpoint.contents import Broken, Contents, Tensor, Window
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


class _Entry(msgspec.Struct):
    dtype: str
    shape: tuple[_Natural, ...]
    data_offsets: tuple[_Natural, _Natural]


def recognises(head: bytes) -> bool:
    return head[8:9] == b"{" and int.from_bytes(head[:8], "little") <= MAX_HEADER


def read(file: Window, _: Contents) -> list[Tensor]:
    header_size = int.from_bytes(file.at(0, 8), "little")
    if 8 + header_size > file.size:
        raise Broken("truncated", f"is cut short at {units.size(file.size)}, within its header")
    header = msgspec.json.decode(file.at(8, header_size), type=dict[str, msgspec.Raw])
    entries = {key: msgspec.json.decode(raw, type=_Entry) for key, raw in header.items() if key != "__metadata__"}
    entries = dict(sorted(entries.items(), key=lambda item: item[1].data_offsets))
    data = file.part(8 + header_size, file.size)
    _check_layout(entries, data.size, file.size)
    return [_tensor(key, entry, data) for key, entry in entries.items()]


def _check_layout(entries: dict[str, _Entry], data_size: int, file_size: int) -> None:
    end = 0
    for key, entry in entries.items():
        if entry.data_offsets[0] != end or entry.data_offsets[1] < end:
            raise Broken("damaged", f"is damaged: the data of {key} does not follow the tensor before it")
        end = entry.data_offsets[1]
    if lost := [key for key, entry in entries.items() if entry.data_offsets[1] > data_size]:
        share = f"{len(lost):,} of {count(len(entries), 'tensor')} lost, from {lost[0]}"
        full = units.size(file_size - data_size + end)
        raise Broken("truncated", f"is cut short at {units.size(file_size)} of {full}: {share}")
    if end < data_size:
        raise Broken("damaged", f"has {units.size(data_size - end)} after its last tensor, which loaders refuse")


def _tensor(key: str, entry: _Entry, data: Window) -> Tensor:
    start, end = entry.data_offsets
    dtype = _DTYPES.get(entry.dtype, entry.dtype)
    if entry.dtype in _DTYPES and math.prod(entry.shape) * numbers.item_size(dtype) != end - start:
        raise Broken("damaged", f"is damaged: the shape of {key} does not fit its {end - start:,} bytes")
    nan, inf = numbers.count(data.part(start, end - start), dtype)
    return Tensor(key, dtype, entry.shape, end - start, nan=nan, inf=inf)
