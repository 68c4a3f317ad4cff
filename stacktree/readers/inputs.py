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
# What stacktree writes beside a snapshot quotes stacks and messages.
_OUR_OUTPUT = re.compile(r"report\.\w+|tree\.\w+|summary\.md|junit\.xml")
_PROGRAMS = (".py", ".pyc", ".sh", ".ipynb")


class Input(NamedTuple):
    origin: Origin
    path: Path | None  # None for standard input
    shown: str  # in errors: the path as it was given


def inputs(paths: Sequence[Path | str]) -> list[Input]:
    """Each file once. Those of a folder come in the order of their names and numbers."""
    found: dict[object, Input] = {}
    for given in paths:
        if given == "-":
            found["-"] = Input(Origin("standard input"), None, "standard input")
            continue
        for path in _under(Path(given)) if os.path.isdir(given) else [Path(given)]:
            name = str(path).encode(errors="replace").decode()
            found.setdefault(os.path.realpath(path), Input(Origin(name, label_of_path(path)), path, name))
            if len(found) > MAX_FILES:
                raise UsageError(f"{given} holds over {MAX_FILES:,} files.", "Name the folder of one job.")
    return _shortened(list(found.values()))


def _under(folder: Path) -> Iterator[Path]:
    unlisted: list[OSError] = []
    for parent, folders, names in os.walk(folder, onerror=unlisted.append):
        folders[:] = sorted((name for name in folders if not name.startswith(".")), key=_natural)
        ours = snapshot_file.FILE_NAME in names
        for name in sorted(names, key=_natural):
            path = Path(parent, name)
            if name.startswith(".") or name.endswith(_PROGRAMS) or (ours and _OUR_OUTPUT.fullmatch(name)):
                continue
            if os.path.isfile(path) or not os.path.exists(path):  # opening a FIFO would wait for ever
                yield path
    yield from (Path(error.filename) for error in unlisted)  # to be reported like any file that cannot be opened


def _natural(name: str) -> list[str]:
    return [piece.zfill(20) if piece.isdigit() else piece for piece in re.split(r"(\d+)", name)]


def _shortened(found: list[Input]) -> list[Input]:
    """Names appear in reports, so they lose the folder that all share."""
    names = [each.origin.name for each in found if each.path]
    shared = len(os.path.commonprefix(names).rpartition(os.sep)[0])  # noqa: RUF071
    return [
        each._replace(origin=each.origin._replace(name=each.shown[shared + 1 :])) if each.path and shared else each
        for each in found
    ]


def chunks(path: Path | None) -> Iterator[bytes]:
    """Unpacked. Raises `Refusal`, or `CutShort` once all that can be had has been given."""
    if not path and sys.stdin is None:
        raise Refusal("is closed.")
    try:
        with path.open("rb") if path else nullcontext(sys.stdin.buffer) as file:
            head = file.read(2)
            if head == b"\x1f\x8b":
                yield from _unpacked(_Counted(head, file))
            else:
                yield head + file.read(CHUNK)
                yield from iter(lambda: file.read(CHUNK), b"")
    except OSError as error:
        raise Refusal(f"cannot be read: {error.strerror}.", "Check the path and its permissions.") from error


class CutShort(Refusal):
    def __init__(self) -> None:
        super().__init__("is cut short or damaged.", "Copy it again, in binary mode.")


class _Counted:
    def __init__(self, head: bytes, file: BinaryIO) -> None:
        self._head, self._file, self.count = head, file, 0

    def read(self, size: int) -> bytes:
        data, self._head = self._head or self._file.read(size), b""
        self.count += len(data)
        return data

    def seek(self, _: int) -> object:
        raise NotImplementedError


def _unpacked(packed: _Counted) -> Iterator[bytes]:
    size, gathered = 0, b""
    try:
        with gzip.GzipFile(fileobj=packed, mode="rb") as file:
            while data := file.read1(CHUNK):
                size, gathered = size + len(data), gathered + data
                _check_size(size, packed.count)
                if len(gathered) >= CHUNK:
                    yield gathered
                    gathered = b""
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        yield gathered
        raise CutShort from error
    yield gathered


def _check_size(unpacked: int, packed: int) -> None:
    if unpacked > MAX_UNPACKED or unpacked > max(RATIO_FROM, MAX_RATIO * packed):
        limit = f"{MAX_UNPACKED >> 30} GiB" if unpacked > MAX_UNPACKED else f"{MAX_RATIO} times its size"
        raise Refusal(f"unpacks to over {limit}.", "If it is a real log, use: zcat FILE | stacktree report -")
