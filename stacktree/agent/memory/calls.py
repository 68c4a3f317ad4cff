"""How far one rank has come in one group: the fields of `model.recorders`, as the readers fill them in."""

from __future__ import annotations

import re
from math import prod
from typing import NamedTuple

from stacktree.agent.memory.interpreter import SourceLine

UNKNOWN_OPERATION = "collective"
KEPT_CALLS = 4  # finished ones of each group, and as many unfinished ones
_SHOWN_TENSORS = 4
_TORCH = re.compile(r"(?:^|/)torch/")
# `c10::ScalarType`, in its order and as torch's own dumps spell it.
_DTYPES = (
    *("Byte", "Char", "Short", "Int", "Long", "Half", "Float", "Double", "ComplexHalf", "ComplexFloat"),
    *("ComplexDouble", "Bool", "QInt8", "QUInt8", "QInt32", "BFloat16", "QUInt4x2", "QUInt2x4", "Bits1x8", "Bits2x4"),
    *("Bits4x2", "Bits8", "Bits16", "Float8_e5m2", "Float8_e4m3fn", "Float8_e5m2fnuz", "Float8_e4m3fnuz"),
    *("UInt16", "UInt32", "UInt64"),
)


class Tensor(NamedTuple):
    shape: tuple[int, ...]
    dtype: int


class Call(NamedTuple):
    number: int
    operation: str
    finished: bool = False
    sizes: str = ""
    elements: int = 0
    dtype: str = ""
    p2p: bool = False
    peer: int | None = None
    site: SourceLine | None = None
    oldest: bool = False
    started: bool = False

    def with_inputs(self, tensors: list[Tensor]) -> Call:
        """Return the call with its inputs in the words of `readers/formats/flight_recorder.py`."""
        shapes = [str(list(tensor.shape)) for tensor in tensors[:_SHOWN_TENSORS]]
        if len(tensors) > _SHOWN_TENSORS:
            shapes.append("...")
        elements = min(sum(prod(tensor.shape) for tensor in tensors), 1 << 62)
        dtypes = dict.fromkeys(_dtype_name(tensor.dtype) for tensor in tensors)
        return self._replace(sizes=", ".join(shapes), elements=elements, dtype=", ".join(dtypes))


class Position(NamedTuple):
    entered: int
    finished: int
    calls: tuple[Call, ...] = ()
    rough: bool = False


def group_id(name: str, backend: str) -> str:
    """Return the group's id in the ledger. A group with two backends has a count, and so an id, for each."""
    return f"{name}:gloo" if backend == "gloo" else name


def in_torch(file: str) -> bool:
    return bool(_TORCH.search(file))


def _dtype_name(index: int) -> str:
    return _DTYPES[index] if index < len(_DTYPES) else f"dtype {index}"
