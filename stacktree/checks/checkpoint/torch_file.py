"""What `torch.save` writes: a zip of a pickle and its storages, or before torch 1.6 the same end to end."""

from __future__ import annotations

import io
import struct
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Callable, Container
from contextlib import suppress
from typing import IO, Any, NamedTuple

from stacktree.checks import units
from stacktree.checks.checkpoint import numbers
from stacktree.checks.checkpoint.file_slice import FileSlice
from stacktree.checks.checkpoint.scan import BadFile, SavedTensor, Scan
from stacktree.checks.checkpoint.views import Storage, TensorView, storages, views
from stacktree.util.pickles import SafeUnpickler, memory_limit
from stacktree.util.words import count

ZIP_MAGIC = b"PK\x03\x04"
LEGACY_MAGIC = b"\x8a\x0a" + (0x1950A86A20F9469CFC6C).to_bytes(10, "little")
_ZIP_END = b"PK\x05\x06"
_ZIP_END_SIZE = 22
_HEADER_SIZE = 30
_USUAL_PICKLE = 64 << 20  # bounds the memory where the pickle's own size is unknown
_LENGTH_SIZE = 8  # in the legacy format, the number of a storage's elements comes before its data


class StoredData(NamedTuple):
    data: FileSlice
    checksum: int = 0  # CRC-32; 0 if none was written


class TorchPickle:
    """The tensors and the storages that a file's pickle describes."""

    def __init__(self, file: IO[bytes], size: int, scan: Scan) -> None:
        unpickler = SafeUnpickler(file, scan.imports)
        with memory_limit(size):
            root = unpickler.load()
        self.views = views(root)
        self.storages = storages(unpickler.references)

    def verify(self, find: Callable[[str], StoredData | None]) -> list[SavedTensor]:
        """Check each storage, whose data `find` gives by name. Return the tensors."""
        views_of = defaultdict(list)
        for view in self.views:
            if view.storage is None and view.tensor.bytes:
                raise BadFile("missing", f"has no data for {_name(view)}, which was saved from the meta device")
            views_of[view.storage].append(view)
        for storage in self.storages.values():
            _verify_storage(storage, views_of[storage.name], find(storage.name))
        return [view.tensor for view in self.views]

    def cut_short(self, size: int, whole: Container[str]) -> BadFile:
        """Return the error for a file that ends at `size`, and holds only the storages named in `whole`."""
        stored = [view for view in self.views if view.storage is not None]
        lost = [view for view in stored if view.storage not in whole]
        if not lost:
            return BadFile("truncated", "is cut short. Its tensors are complete, but the end of the file is missing")
        needed = units.size(sum(storage.size for storage in self.storages.values()))
        share = f"{len(lost):,} of {count(len(self.views), 'tensor')} lost. The first is {_name(lost[0])}"
        return BadFile("truncated", f"is cut short at {units.size(size)}. Its tensors need {needed}: {share}")


def _name(view: TensorView) -> str:
    return view.tensor.key or "the tensor"


def _verify_storage(storage: Storage, its_views: list[TensorView], stored: StoredData | None) -> None:
    """Check its length, checksum and numbers in one pass. Only a storage with something non-finite is read again."""
    name = _name(its_views[0]) if its_views else f"storage {storage.name}"
    if stored is None:
        raise BadFile("missing", f"has no data for {name}")
    ends = [view.end() for view in its_views]
    if stored.data.size < max([storage.size, *ends]):
        raise BadFile("damaged", f"has too little data for {name}")

    checksum, finite = _read_through(stored, {view.tensor.dtype for view in its_views})
    if checksum != stored.checksum:
        raise BadFile("damaged", f"is damaged: the data of {name} does not match its checksum")
    if not finite:
        for view in its_views:
            view.count_non_finite(stored.data)


def _read_through(stored: StoredData, dtypes: set[str]) -> tuple[int, bool]:
    """Return the data's checksum, or 0 if none was written, and whether it is finite in each of the dtypes."""
    checksum = 0
    finite = True
    for block in numbers.blocks(stored.data):
        if stored.checksum:
            checksum = zlib.crc32(block, checksum)
        if finite:
            finite = all(numbers.count_in_block(block, dtype) == (0, 0) for dtype in dtypes)
    return checksum, finite


def read_zip(file: FileSlice, scan: Scan) -> list[SavedTensor]:
    # `is_zipfile` allows a comment or other bytes after the end.
    if not ends_as_zip(file) and not zipfile.is_zipfile(file):
        raise _unfinished_zip(file, scan)
    archive = zipfile.ZipFile(file)
    members = {info.filename.partition("/")[2]: info for info in archive.infolist()}
    if "data.pkl" not in members:
        raise BadFile("unknown-format", "is a zip file, but not one that torch.save wrote")

    def find(name: str) -> StoredData | None:
        if name not in members:
            return None
        return _open_member(file, archive, members[name])

    byte_order = find("byteorder")
    if byte_order and byte_order.data.at(0, 3) == b"big":
        raise BadFile("unknown-format", "was written on a big-endian machine, which this check cannot read")
    stored = _open_member(file, archive, members["data.pkl"])
    _verify_storage(Storage("data.pkl", "", 0), [], stored)
    pickled = TorchPickle(io.BufferedReader(stored.data), stored.data.size, scan)
    return pickled.verify(lambda name: find(f"data/{name}"))


def ends_as_zip(file: FileSlice) -> bool:
    """Return whether the file ends with a zip's directory, which is written last."""
    return file.at(file.size - _ZIP_END_SIZE, len(_ZIP_END)) == _ZIP_END


def _open_member(file: FileSlice, archive: zipfile.ZipFile, info: zipfile.ZipInfo) -> StoredData:
    if info.compress_type != zipfile.ZIP_STORED:
        return StoredData(file.wrap(archive.open(info), info.file_size))  # zipfile checks this one's checksum
    _, start = _header(file, info.header_offset)
    return StoredData(file.part(start, info.file_size), info.CRC)


def _header(file: FileSlice, start: int) -> tuple[str, int]:
    """Return the name of the zip member whose header is at `start`, and where its data begins."""
    magic, name_size, extra_size = struct.unpack("<4s22xHH", file.at(start, _HEADER_SIZE))
    if magic != ZIP_MAGIC:
        raise BadFile("damaged", f"is damaged at byte {start:,}")
    name = file.at(start + _HEADER_SIZE, name_size).decode(errors="replace")
    return name.partition("/")[2], start + _HEADER_SIZE + name_size + extra_size


def _unfinished_zip(file: FileSlice, scan: Scan) -> BadFile:
    """Return the error for a zip without its end. The pickle comes first, so it can tell which tensors are lost."""
    with suppress(Exception):
        _, start = _header(file, 0)
        stream = io.BufferedReader(file.part(0, file.size))
        stream.seek(start)
        pickled = TorchPickle(stream, min(file.size, _USUAL_PICKLE), scan)
        whole = _whole_storages(file, stream.tell(), pickled.storages)
        return pickled.cut_short(file.size, whole)
    return BadFile("truncated", f"is cut short at {units.size(file.size)}")


def _whole_storages(file: FileSlice, position: int, expected: dict[str, Storage]) -> set[str]:
    """Return the names of the storages that are complete, by walking from one member's header to the next."""
    whole = set()
    with suppress(struct.error):  # the file ends within a header
        while (gap := file.at(position, 256).find(ZIP_MAGIC)) >= 0:
            name, position = _header(file, position + gap)
            storage = expected.get(name.removeprefix("data/"))
            if storage is None:
                continue
            position += storage.size
            if position <= file.size:
                whole.add(storage.name)
    return whole


def _short_pickle(stream: IO[bytes], scan: Scan) -> Any:
    with memory_limit(1 << 20):
        return SafeUnpickler(stream, scan.imports).load()


def read_legacy(file: FileSlice, scan: Scan) -> list[SavedTensor]:
    stream = io.BufferedReader(file.part(0, file.size))
    try:
        for _ in ("magic number", "version", "platform"):
            _short_pickle(stream, scan)
        pickled = TorchPickle(stream, min(file.size, _USUAL_PICKLE), scan)
        storage_names = _short_pickle(stream, scan)
    except Exception:
        if stream.read(1):  # not at the end, so the file is damaged
            raise
        raise BadFile("truncated", f"is cut short at {units.size(file.size)}") from None

    position = stream.tell()
    found: dict[str, StoredData] = {}
    for name in storage_names:
        storage = pickled.storages[name]
        start = position + _LENGTH_SIZE
        if start + storage.size > file.size:
            raise pickled.cut_short(file.size, found)
        length = int.from_bytes(file.at(position, _LENGTH_SIZE), "little")
        if length * numbers.item_size(storage.dtype) != storage.size:
            raise BadFile("damaged", f"is damaged at byte {position:,}")
        found[storage.name] = StoredData(file.part(start, storage.size))
        position = start + storage.size
    return pickled.verify(found.get)
