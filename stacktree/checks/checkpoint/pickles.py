"""Reading a pickle without running it: each class or function that it names becomes a record of how it was used."""

from __future__ import annotations

import pickle
from collections.abc import Iterable, Iterator
from typing import IO, Any, ClassVar

_CONTAINERS = ("_modules", "_parameters", "_buffers")  # a pickled module's; its state dict leaves them out of keys


class Record:
    """An object that the pickle would have built."""

    origin: ClassVar[str] = ""  # "torch._utils._rebuild_tensor_v2"
    arguments: tuple[Any, ...]
    entries: list[tuple[Any, Any]]
    state: Any

    def __new__(cls, *arguments: Any, **keywords: Any) -> Record:
        record = super().__new__(cls)
        record.arguments, record.entries, record.state = (*arguments, *keywords.values()), [], None
        return record

    def __call__(self, *arguments: Any) -> Record:
        return Record(self, *arguments)

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def __setitem__(self, key: Any, value: Any) -> None:
        self.entries.append((key, value))

    def append(self, value: Any) -> None:
        self.entries.append((len(self.entries), value))

    add = append


class Reader(pickle._Unpickler):
    """The pure Python unpickler, since a damaged index makes the C one allocate gigabytes."""

    def __init__(self, file: IO[bytes], imports: set[str]) -> None:
        super().__init__(file, encoding="latin1")
        self._imports = imports
        self._classes: dict[str, type[Record]] = {}
        self.references: list[Any] = []  # to data outside the pickle

    def find_class(self, module: str, name: str) -> Any:
        origin = f"{module}.{name}"
        self._imports.add(origin)
        if origin == "torch.Size":
            return _shape
        if origin not in self._classes:
            self._classes[origin] = type("Record", (Record,), {"origin": origin})
        return self._classes[origin]

    def get_extension(self, code: int) -> None:
        raise pickle.UnpicklingError("it uses an extension code")

    def persistent_load(self, reference: Any) -> Any:
        self.references.append(reference)
        return reference


def _shape(sizes: Iterable[int]) -> tuple[int, ...]:
    return tuple(sizes)


def last_name(value: Any) -> str:
    """`float32` for what stands for `torch.float32`; empty for plain data."""
    return str(getattr(value, "origin", "")).rpartition(".")[2]


def records(root: Any) -> Iterator[tuple[str, Record]]:
    """Each record with its key, such as `model.layers.0.weight`, in the order of the file."""
    seen: set[int] = set()
    pending: list[tuple[str, Any]] = [("", root)]
    while pending:
        key, value = pending.pop()
        if isinstance(value, Record):
            yield key, value
        if isinstance(value, (Record, dict, list, tuple, set, frozenset)) and id(value) not in seen:
            seen.add(id(value))
            pending += reversed([(_joined(key, name), part) for name, part in _parts(value)])


def _parts(value: Any) -> Iterable[tuple[Any, Any]]:
    if isinstance(value, Record):
        states = value.state if isinstance(value.state, tuple) else (value.state,)
        return [*value.entries, *(("", part) for part in (*value.arguments, *states))]
    return value.items() if isinstance(value, dict) else enumerate(value)


def _joined(key: str, name: Any) -> str:
    name = str(name) if isinstance(name, (str, int, float)) else "?"
    return key if not name or name in _CONTAINERS else f"{key}.{name}"[:1000] if key else name
