"""Reading a pickle without running it: each class or function that it names becomes a `PickledObject`.

A few damaged bytes can still crash the interpreter or keep it busy for ever. So load pickles only in a child process.
"""

from __future__ import annotations

import copyreg
import pickle
import resource
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO, Any, ClassVar

# The objects in a Flight Recorder dump take about 14 times the size of their pickle.
_MEMORY_PER_BYTE = 32
_LEAST_MEMORY = 128 << 20


class PickledObject:
    """An object that the pickle would have built."""

    origin: ClassVar[str] = ""  # "torch._utils._rebuild_tensor_v2"
    arguments: tuple[Any, ...]
    entries: list[tuple[Any, Any]]
    state: Any

    def __new__(cls, *arguments: Any, **keywords: Any) -> PickledObject:
        instance = super().__new__(cls)
        instance.arguments = (*arguments, *keywords.values())
        instance.entries = []
        instance.state = None
        return instance

    def __call__(self, *arguments: Any) -> PickledObject:
        return PickledObject(self, *arguments)

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def __setitem__(self, key: Any, value: Any) -> None:
        self.entries.append((key, value))

    def append(self, value: Any) -> None:
        self.entries.append((len(self.entries), value))

    add = append


class SafeUnpickler(pickle.Unpickler):
    """An unpickler that imports nothing. It adds to `imports` the names that a real unpickler would have imported."""

    def __init__(self, file: IO[bytes], imports: set[str]) -> None:
        super().__init__(file, encoding="latin1")
        copyreg.clear_extension_cache()  # a cached extension code would give a real class, without `find_class`
        self._imports = imports
        self._classes: dict[str, type[PickledObject]] = {}
        self.references: list[Any] = []  # to data outside the pickle

    def find_class(self, module: str, name: str) -> Any:
        origin = f"{module}.{name}"
        self._imports.add(origin)
        if origin == "torch.Size":
            return _shape
        if origin not in self._classes:
            self._classes[origin] = type("PickledObject", (PickledObject,), {"origin": origin})
        return self._classes[origin]

    def persistent_load(self, reference: Any) -> Any:
        self.references.append(reference)
        return reference


def _shape(sizes: Iterable[int]) -> tuple[int, ...]:
    return tuple(sizes)


@contextmanager
def memory_limit(pickle_size: int) -> Iterator[None]:
    """Limit the process to the memory that a pickle of this size can need. Beyond that, it gets a MemoryError.

    One damaged index would otherwise make the unpickler fill gigabytes.
    """
    before = resource.getrlimit(resource.RLIMIT_AS)
    with ExitStack() as stack:
        with suppress(OSError, ValueError):  # not on Linux, or the site's own limit is lower
            in_use = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
            limit = in_use + _LEAST_MEMORY + _MEMORY_PER_BYTE * pickle_size
            resource.setrlimit(resource.RLIMIT_AS, (limit, before[1]))
            stack.callback(resource.setrlimit, resource.RLIMIT_AS, before)
        yield
