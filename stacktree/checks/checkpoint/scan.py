"""What the readers of the formats have found so far."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from stacktree.checks.checkpoint.file_slice import FileSlice
from stacktree.checks.result import CheckProblem


class BadFile(Exception):
    """A file cannot be read any further. The message continues the file's name: "is cut short"."""

    def __init__(self, kind: str, message: str) -> None:
        super().__init__(message)
        self.kind = kind


class SavedTensor(msgspec.Struct):
    key: str
    dtype: str
    shape: tuple[int, ...]
    bytes: int
    file: str = ""
    nan: int = 0
    inf: int = 0


@dataclass
class Scan:
    root: Path  # files are named from here
    progress: Callable[[str], None]
    formats: set[str] = field(default_factory=set)
    sizes: dict[str, int] = field(default_factory=dict)  # of the files that were opened
    tensors: list[SavedTensor] = field(default_factory=list)
    imports: set[str] = field(default_factory=set)  # what loading would import
    problems: list[CheckProblem] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def name(self, path: Path) -> str:
        return str(path.relative_to(self.root))

    def add_problem(self, kind: str, path: Path, message: str, *, key: str = "", rank: str = "") -> None:
        writer = f" (written by rank {rank})" if rank else ""
        name = self.name(path)
        self.problems.append(CheckProblem(kind, f"{name}{writer} {message}.", ranks=rank, file=name, key=key))

    @contextmanager
    def catching_errors(self, path: Path, rank: str = "") -> Iterator[None]:
        """Record any exception as a problem with this file. Parsers of damaged data can raise anything."""
        try:
            yield
        except BadFile as error:
            self.add_problem(error.kind, path, str(error), rank=rank)
        except FileNotFoundError:
            message = "is a broken symbolic link" if path.is_symlink() else "is missing"
            self.add_problem("missing", path, message, rank=rank)
        except OSError as error:
            self.add_problem("unreadable", path, f"cannot be read: {error.strerror or error}", rank=rank)
        except Exception as error:
            self.add_problem("damaged", path, f"is damaged ({type(error).__name__}: {str(error)[:100]})", rank=rank)

    @contextmanager
    def open(self, path: Path) -> Iterator[FileSlice]:
        doing = f"reading {self.name(path)}"
        self.progress(doing)
        size = path.stat().st_size
        if not path.is_file():
            raise BadFile("unreadable", "is not a regular file")
        self.sizes[self.name(path)] = size
        with path.open("rb", buffering=0) as file:
            yield FileSlice(file, 0, size, lambda: self.progress(doing))
