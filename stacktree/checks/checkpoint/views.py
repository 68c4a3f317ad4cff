"""The tensors of a torch pickle. Each is a view of a storage, whose bytes lie outside the pickle."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from itertools import product
from typing import Any, NamedTuple

from stacktree.checks.checkpoint import numbers
from stacktree.checks.checkpoint.file_slice import FileSlice
from stacktree.checks.checkpoint.keys import last_name, objects_with_keys
from stacktree.checks.checkpoint.scan import SavedTensor
from stacktree.util.pickles import PickledObject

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


class TensorView(NamedTuple):
    tensor: SavedTensor
    storage: str | None  # None on the meta device
    offset: int = 0
    strides: tuple[int, ...] = ()

    def end(self) -> int:
        """Return how many bytes of its storage it needs."""
        last = sum((length - 1) * stride for length, stride in zip(self.tensor.shape, self.strides, strict=True))
        if not self.tensor.bytes:
            return 0
        return (self.offset + last + 1) * numbers.item_size(self.tensor.dtype)

    def count_non_finite(self, data: FileSlice) -> None:
        """Count only in its own elements: the rest of a shared storage may never have been initialised."""
        if not self.tensor.bytes:
            return
        width = numbers.item_size(self.tensor.dtype)
        for start, length in self._runs():
            nan, inf = numbers.count(data.part(start * width, length * width), self.tensor.dtype)
            self.tensor.nan += nan
            self.tensor.inf += inf

    def _runs(self) -> Iterator[tuple[int, int]]:
        """Yield the start and the length of each run of adjacent elements."""
        axes = []
        for stride, length in zip(self.strides, self.tensor.shape, strict=True):
            if stride and length > 1:  # other axes reach no further elements
                axes.append((stride, length))

        run = 1
        outer_axes = []
        for stride, length in sorted(axes):
            if stride <= run:
                run += stride * (length - 1)
            else:
                outer_axes.append(range(0, stride * length, stride))
        for steps in product(*reversed(outer_axes)):
            yield self.offset + sum(steps), run


def storages(references: Sequence[Any]) -> dict[str, Storage]:
    found = (Storage.of(reference) for reference in references if reference[0] == "storage")
    return {storage.name: storage for storage in found}


def views(root: Any) -> list[TensorView]:
    found = (_view(key, pickled) for key, pickled in objects_with_keys(root))
    return [view for view in found if view]


def _view(key: str, pickled: PickledObject) -> TensorView | None:
    """Return the tensor that torch would build from the object, or None if it is no tensor."""
    builder = last_name(pickled)
    arguments = pickled.arguments
    if builder in ("_rebuild_from_type", "_rebuild_from_type_v2"):  # a subclass, or a tensor with attributes
        builder, arguments = last_name(arguments[0]), arguments[2]
    if builder == "_rebuild_meta_tensor_no_storage":
        return TensorView(_tensor(key, last_name(arguments[0]), arguments[1]), None)
    if builder not in _REBUILDERS:
        return None
    reference, offset, shape, strides = arguments[:4]
    storage = Storage.of(reference)
    dtype = last_name(arguments[6]) if builder == "_rebuild_tensor_v3" else storage.dtype
    return TensorView(_tensor(key, dtype, shape), storage.name, int(offset), tuple(map(int, strides)))


def _tensor(key: str, dtype: str, sizes: Sequence[int]) -> SavedTensor:
    shape = tuple(map(int, sizes))
    return SavedTensor(key, dtype, shape, math.prod(shape) * numbers.item_size(dtype))
