"""The tensors of a torch pickle. Each is a view of a storage, whose bytes lie outside the pickle."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from itertools import product
from typing import Any, NamedTuple

from stacktree.checks.checkpoint import numbers
from stacktree.checks.checkpoint.contents import Tensor, Window
from stacktree.checks.checkpoint.keys import last_name, records
from stacktree.util.pickles import Record

_REBUILDERS = ("_rebuild_tensor", "_rebuild_tensor_v2", "_rebuild_tensor_v3", "_rebuild_qtensor")
_STORAGE_DTYPES = {
    "double": "float64",
    "float": "float32",
    "half": "float16",
    "long": "int64",
    "int": "int32",
    "short": "int16",
    "char": "int8",
    "byte": "uint8",
    "untyped": "uint8",
    "complexdouble": "complex128",
    "complexfloat": "complex64",
}


class Storage(NamedTuple):
    name: str
    dtype: str
    size: int  # in bytes

    @classmethod
    def of(cls, reference: Sequence[Any]) -> Storage:
        _, kind, name, _, length, *_ = reference
        word = last_name(kind).removesuffix("Storage").lower()
        dtype = _STORAGE_DTYPES.get(word, word)
        return cls(str(name), dtype, int(length) * numbers.item_size(dtype))


class View(NamedTuple):
    tensor: Tensor
    storage: str | None  # None on the meta device
    offset: int = 0
    strides: tuple[int, ...] = ()

    def end(self) -> int:
        """The bytes of storage that it needs."""
        last = sum((length - 1) * stride for length, stride in zip(self.tensor.shape, self.strides, strict=True))
        return (self.offset + last + 1) * numbers.item_size(self.tensor.dtype) if self.tensor.bytes else 0

    def count_non_finite(self, data: Window) -> None:
        """Only in its own elements: the rest of a shared storage may never have been initialised."""
        if not self.tensor.bytes:
            return
        width = numbers.item_size(self.tensor.dtype)
        for start, length in self._runs():
            nan, inf = numbers.count(data.part(start * width, length * width), self.tensor.dtype)
            self.tensor.nan += nan
            self.tensor.inf += inf

    def _runs(self) -> Iterator[tuple[int, int]]:
        axes = sorted(axis for axis in zip(self.strides, self.tensor.shape, strict=True) if axis[0] and axis[1] > 1)
        run = 1
        while axes and axes[0][0] <= run:
            stride, length = axes.pop(0)
            run += stride * (length - 1)
        for steps in product(*(range(0, stride * length, stride) for stride, length in reversed(axes))):
            yield self.offset + sum(steps), run


def storages(references: Sequence[Any]) -> dict[str, Storage]:
    found = (Storage.of(reference) for reference in references if reference[0] == "storage")
    return {storage.name: storage for storage in found}


def views(root: Any) -> list[View]:
    return [view for key, record in records(root) if (view := _view(key, record))]


def _view(key: str, record: Record) -> View | None:
    builder, arguments = last_name(record), record.arguments
    if builder in ("_rebuild_from_type", "_rebuild_from_type_v2"):  # a subclass, or a tensor with attributes
        builder, arguments = last_name(arguments[0]), arguments[2]
    if builder == "_rebuild_meta_tensor_no_storage":
        return View(_tensor(key, last_name(arguments[0]), arguments[1]), None)
    if builder not in _REBUILDERS:
        return None
    reference, offset, shape, strides = arguments[:4]
    storage = Storage.of(reference)
    dtype = last_name(arguments[6]) if builder == "_rebuild_tensor_v3" else storage.dtype
    return View(_tensor(key, dtype, shape), storage.name, int(offset), tuple(map(int, strides)))


def _tensor(key: str, dtype: str, sizes: Sequence[int]) -> Tensor:
    shape = tuple(map(int, sizes))
    return Tensor(key, dtype, shape, math.prod(shape) * numbers.item_size(dtype))
