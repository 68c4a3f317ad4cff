"""What the readers of the formats find."""

from __future__ import annotations

import io
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any

import msgspec

from stacktree.checks.result import Problem


class Broken(Exception):
    """A file cannot be read any further. The message continues the file's name: "is cut short"."""

    def __init__(self, kind: str, message: str) -> None:
        super().__init__(message)
        self.kind = kind


class Tensor(msgspec.Struct):
    key: str
    dtype: str
    shape: tuple[int, ...]
    bytes: int
    file: str = ""
    nan: int = 0
    inf: int = 0


@dataclass
class Contents:
    root: Path  # files are named from here
    progress: Callable[[str], None]
    formats: set[str] = field(default_factory=set)
    sizes: dict[str, int] = field(default_factory=dict)  # of the files that were opened
    tensors: list[Tensor] = field(default_factory=list)
    imports: set[str] = field(default_factory=set)  # what loading would import
    problems: list[Problem] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def name(self, path: Path) -> str:
        return str(path.relative_to(self.root))

    def complain(self, kind: str, path: Path, message: str, *, key: str = "", rank: str = "") -> None:
        whose = f" (written by rank {rank})" if rank else ""
        name = self.name(path)
        self.problems.append(Problem(kind, f"{name}{whose} {message}.", ranks=rank, file=name, key=key))

    @contextmanager
    def blaming(self, path: Path, rank: str = "") -> Iterator[None]:
        """Whatever goes wrong inside is a problem with this file. Parsers of damaged data can raise anything."""
        try:
            yield
        except Broken as error:
            self.complain(error.kind, path, str(error), rank=rank)
        except FileNotFoundError:
            self.complain("missing", path, "is a link to nothing" if path.is_symlink() else "is missing", rank=rank)
        except OSError as error:
            self.complain("unreadable", path, f"cannot be read: {error.strerror or error}", rank=rank)
        except Exception as error:
            self.complain("damaged", path, f"is damaged ({type(error).__name__}: {str(error)[:100]})", rank=rank)

    @contextmanager
    def open(self, path: Path) -> Iterator[Window]:
        doing = f"reading {self.name(path)}"
        self.progress(doing)
        size = path.stat().st_size
        if not path.is_file():
            raise Broken("unreadable", "is not a regular file")
        self.sizes[self.name(path)] = size
        with path.open("rb", buffering=0) as file:
            yield Window(file, 0, size, lambda: self.progress(doing))


class Window(io.RawIOBase):
    """A stretch of a file, as a file. No read can ask for more than is there, whatever a damaged header claims."""

    def __init__(self, file: IO[bytes], start: int, size: int, on_read: Callable[[], None]) -> None:
        self._file, self._start, self._on_read = file, start, on_read
        self._position = 0
        self.size = size

    def part(self, start: int, size: int) -> Window:
        return Window(self._file, self._start + start, max(min(size, self.size - start), 0), self._on_read)

    def over(self, file: IO[bytes], size: int) -> Window:
        """Another file, whose reads count as progress on this one."""
        return Window(file, 0, size, self._on_read)

    def at(self, start: int, size: int) -> bytes:
        self._on_read()
        size = min(size, self.size - start)
        if start < 0 or size <= 0:
            return b""
        self._file.seek(self._start + start)
        return self._file.read(size)

    def read(self, size: int | None = -1, /) -> bytes:
        data = self.at(self._position, self.size if size is None or size < 0 else size)
        self._position += len(data)
        return data

    def readinto(self, buffer: Any, /) -> int:
        data = self.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def seek(self, offset: int, whence: int = 0, /) -> int:
        self._position = max((0, self._position, self.size)[whence] + offset, 0)
        return self._position

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True
