"""The objects in a checkpoint's pickle, and the keys that lead to them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

from stacktree.util.pickles import PickledObject

_MODULE_FIELDS = ("_modules", "_parameters", "_buffers")  # a module's state dict leaves these out of its keys
_CONTAINERS = (PickledObject, dict, list, tuple, set, frozenset)
_LONGEST_KEY = 1000


def last_name(value: Any) -> str:
    """Return the last part of a pickled name, such as `float32` for `torch.float32`. It is empty for plain data."""
    return str(getattr(value, "origin", "")).rpartition(".")[2]


def objects_with_keys(root: Any) -> Iterator[tuple[str, PickledObject]]:
    """Yield each object with its key, such as `model.layers.0.weight`, in the order of the file."""
    seen: set[int] = set()
    pending: list[tuple[str, Any]] = [("", root)]
    while pending:
        key, value = pending.pop()
        if isinstance(value, PickledObject):
            yield key, value
        if isinstance(value, _CONTAINERS) and id(value) not in seen:
            seen.add(id(value))
            children = [(_joined(key, name), child) for name, child in _children(value)]
            pending += reversed(children)


def _children(value: Any) -> Iterable[tuple[Any, Any]]:
    """Return the name and the value of everything that a container holds."""
    if isinstance(value, dict):
        return value.items()
    if not isinstance(value, PickledObject):
        return enumerate(value)
    states = value.state if isinstance(value.state, tuple) else (value.state,)
    unnamed = [("", child) for child in value.arguments + states]
    return value.entries + unnamed


def _joined(key: str, name: Any) -> str:
    name = str(name) if isinstance(name, (str, int, float)) else "?"
    if not name or name in _MODULE_FIELDS:
        return key
    return f"{key}.{name}"[:_LONGEST_KEY] if key else name
