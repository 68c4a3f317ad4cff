"""Finding the files under the paths that were given, and their bytes."""

from __future__ import annotations

import gzip
import os
import re
import sys
import zlib
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import BinaryIO, NamedTuple

from stacktree.model import snapshot_file
from stacktree.model.errors import UsageError
from stacktree.readers.identity.labels import Origin, label_of_path
from stacktree.readers.limits import MAX_FILES, MAX_RATIO, MAX_UNPACKED, RATIO_FROM, Refusal

CHUNK = 1 << 17
_GZIP_MAGIC = b"\x1f\x8b"
# What stacktree writes beside a snapshot quotes stacks and messages.
_OUR_OUTPUT = re.compile(r"report\.\w+|tree\.\w+|summary\.md|junit\.xml")
_PROGRAMS = (".py", ".pyc", ".sh", ".ipynb")


class Input(NamedTuple):
    origin: Origin
    path: Path | None  # None for standard input
    shown: str  # in errors: the path as it was given


def inputs(paths: Sequence[Path | str]) -> list[Input]:
    """Return each file once. Those of a folder come in the order of their names and numbers."""
    found: dict[object, Input] = {}
    for given in paths:
        if given == "-":
            found["-"] = Input(Origin("standard input"), None, "standard input")
            continue
        files = _files_under(Path(given)) if os.path.isdir(given) else [Path(given)]
        for path in files:
            name = str(path).encode(errors="replace").decode()
            found.setdefault(os.path.realpath(path), Input(Origin(name, label_of_path(path)), path, name))
            if len(found) > MAX_FILES:
                raise UsageError(f"{given} holds over {MAX_FILES:,} files.", "Name the folder of one job.")
    return _shortened(list(found.values()))


def _files_under(folder: Path) -> Iterator[Path]:
    unlisted: list[OSError] = []
    for parent, folders, names in os.walk(folder, onerror=unlisted.append):
        visible = [name for name in folders if not name.startswith(".")]
        folders[:] = sorted(visible, key=_natural_order)
        for name in _wanted(names):
            path = Path(parent, name)
            if os.path.isfile(path) or not os.path.exists(path):  # opening a FIFO would wait for ever
                yield path
    for error in unlisted:
        yield Path(error.filename)  # to be reported like any file that cannot be opened


def _wanted(names: list[str]) -> list[str]:
    """Return the names in one folder, in order, without hidden files, programs and our own reports."""
    if snapshot_file.FILE_NAME in names:
        names = [name for name in names if not _OUR_OUTPUT.fullmatch(name)]
    visible = [name for name in names if not name.startswith(".")]
    wanted = [name for name in visible if not name.endswith(_PROGRAMS)]
    return sorted(wanted, key=_natural_order)


def _natural_order(name: str) -> list[str]:
    """Return a sort key that puts `rank2` before `rank10`."""
    return [piece.zfill(20) if piece.isdigit() else piece for piece in re.split(r"(\d+)", name)]


def _shortened(found: list[Input]) -> list[Input]:
    """Return the inputs without the folder that all share in their names, which appear in reports."""
    names = [source.origin.name for source in found if source.path]
    shared_folder, _, _ = os.path.commonprefix(names).rpartition(os.sep)  # noqa: RUF071
    if not shared_folder:
        return found
    shortened = []
    for source in found:
        if source.path:
            name = source.shown.removeprefix(shared_folder + os.sep)
            source = source._replace(origin=source.origin._replace(name=name))
        shortened.append(source)
    return shortened


def chunks(path: Path | None) -> Iterator[bytes]:
    """Yield the file's bytes, unpacked. Raise `Refusal`, or `CutShort` after the last bytes that can be read."""
    if not path and sys.stdin is None:
        raise Refusal("is closed.")
    try:
        with path.open("rb") if path else nullcontext(sys.stdin.buffer) as file:
            head = file.read(2)
            if head == _GZIP_MAGIC:
                yield from _unpacked(_CountingFile(head, file))
            else:
                yield head + file.read(CHUNK)
                yield from iter(lambda: file.read(CHUNK), b"")
    except OSError as error:
        raise Refusal(f"cannot be read: {error.strerror}.", "Check the path and its permissions.") from error


class CutShort(Refusal):
    def __init__(self) -> None:
        super().__init__("is cut short or damaged.", "Copy it again, in binary mode.")


class _CountingFile:
    """Gives gzip the head that was already read, then the rest, and counts the bytes."""

    def __init__(self, head: bytes, file: BinaryIO) -> None:
        self._head = head
        self._file = file
        self.count = 0

    def read(self, size: int) -> bytes:
        data = self._head or self._file.read(size)
        self._head = b""
        self.count += len(data)
        return data

    def seek(self, _: int) -> object:
        raise NotImplementedError


def _unpacked(packed: _CountingFile) -> Iterator[bytes]:
    size = 0
    gathered = b""
    try:
        with gzip.GzipFile(fileobj=packed, mode="rb") as file:
            while data := file.read1(CHUNK):
                size += len(data)
                gathered += data
                _check_size(size, packed.count)
                if len(gathered) >= CHUNK:
                    yield gathered
                    gathered = b""
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        yield gathered
        raise CutShort from error
    yield gathered


def _check_size(unpacked: int, packed: int) -> None:
    remedy = "If it is a real log, use: zcat FILE | stacktree report -"
    if unpacked > MAX_UNPACKED:
        raise Refusal(f"unpacks to over {MAX_UNPACKED >> 30} GiB.", remedy)
    if unpacked > max(RATIO_FROM, MAX_RATIO * packed):
        raise Refusal(f"unpacks to over {MAX_RATIO} times its size.", remedy)
