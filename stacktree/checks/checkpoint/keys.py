"""The objects in a checkpoint's pickle, and the keys that lead to them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

from stacktree.util.pickles import Record

_CONTAINERS = ("_modules", "_parameters", "_buffers")  # a pickled module's; its state dict leaves them out of keys
_LONGEST_KEY = 1000


def last_name(value: Any) -> str:
    """Return `float32` for what stands for `torch.float32`, and nothing for plain data."""
    return str(getattr(value, "origin", "")).rpartition(".")[2]


def records(root: Any) -> Iterator[tuple[str, Record]]:
    """Yield each record with its key, such as `model.layers.0.weight`, in the order of the file."""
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
        unnamed = [("", part) for part in (*value.arguments, *states)]
        return value.entries + unnamed
    return value.items() if isinstance(value, dict) else enumerate(value)


def _joined(key: str, name: Any) -> str:
    name = str(name) if isinstance(name, (str, int, float)) else "?"
    if not name or name in _CONTAINERS:
        return key
    return f"{key}.{name}"[:_LONGEST_KEY] if key else name
