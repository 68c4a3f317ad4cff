"""What `torch.save` writes: a zip of a pickle and its storages, or before torch 1.6 the same end to end."""

from __future__ import annotations

import io
import struct
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Callable, Container
from contextlib import suppress
from typing import IO, Any

from stacktree.checks import units
from stacktree.checks.checkpoint import numbers
from stacktree.checks.checkpoint.contents import Broken, Contents, Tensor, Window
from stacktree.checks.checkpoint.views import Storage, View, storages, views
from stacktree.util.pickles import SafeUnpickler, memory_limit
from stacktree.util.words import count

ZIP_MAGIC = b"PK\x03\x04"
LEGACY_MAGIC = b"\x8a\x0a" + (0x1950A86A20F9469CFC6C).to_bytes(10, "little")
_ZIP_END, _ZIP_END_SIZE = b"PK\x05\x06", 22
_HEADER_SIZE = 30
_USUAL_PICKLE = 64 << 20  # bounds the memory where the pickle's own size is unknown

Member = tuple[Window, int]  # data and its CRC-32; 0 if none was written


class Index:
    """What the pickle promises."""

    def __init__(self, file: IO[bytes], size: int, contents: Contents) -> None:
        unpickler = SafeUnpickler(file, contents.imports)
        with memory_limit(size):
            root = unpickler.load()
        self.views = views(root)
        self.storages = storages(unpickler.references)

    def verify(self, find: Callable[[str], Member | None]) -> list[Tensor]:
        users = defaultdict(list)
        for view in self.views:
            if view.storage is None and view.tensor.bytes:
                raise Broken("missing", f"has no data for {_name(view)}, which was saved from the meta device")
            users[view.storage].append(view)
        for storage in self.storages.values():
            _verify(storage, users[storage.name], find(storage.name))
        return [view.tensor for view in self.views]

    def cut_short(self, size: int, whole: Container[str]) -> Broken:
        lost = [view for view in self.views if view.storage is not None and view.storage not in whole]
        if not lost:
            return Broken("truncated", "is cut short: its tensors are there, but its end is not")
        needed = units.size(sum(storage.size for storage in self.storages.values()))
        share = f"{len(lost):,} of {count(len(self.views), 'tensor')} lost, from {_name(lost[0])}"
        return Broken("truncated", f"is cut short at {units.size(size)}, with {needed} of data to hold: {share}")


def _name(view: View) -> str:
    return view.tensor.key or "the tensor"


def _verify(storage: Storage, users: list[View], member: Member | None) -> None:
    """One pass for the checksum and the numbers. Only a storage with something non-finite is read again."""
    name = _name(users[0]) if users else f"storage {storage.name}"
    if member is None:
        raise Broken("missing", f"has no data for {name}")
    data, expected = member
    if data.size < max([storage.size, *(view.end() for view in users)]):
        raise Broken("damaged", f"has too little data for {name}")
    dtypes, checksum, suspect = {view.tensor.dtype for view in users}, 0, False
    for block in numbers.blocks(data):
        checksum = zlib.crc32(block, checksum) if expected else 0
        suspect = suspect or any(any(numbers.count_in_block(block, dtype)) for dtype in dtypes)
    if checksum != expected:
        raise Broken("damaged", f"is damaged: the data of {name} does not match its checksum")
    if suspect:
        for view in users:
            view.count_non_finite(data)


def read_zip(file: Window, contents: Contents) -> list[Tensor]:
    if not (ends_as_zip(file) or zipfile.is_zipfile(file)):  # which allows a comment or other bytes after the end
        raise _unfinished_zip(file, contents)
    archive = zipfile.ZipFile(file)
    members = {info.filename.partition("/")[2]: info for info in archive.infolist()}
    if "data.pkl" not in members:
        raise Broken("unknown-format", "is a zip file, but not one that torch.save wrote")

    def find(name: str) -> Member | None:
        return _member(file, archive, members[name]) if name in members else None

    if (order := find("byteorder")) and order[0].at(0, 3) == b"big":
        raise Broken("unknown-format", "was written on a big-endian machine, which this check cannot read")
    pickled = _member(file, archive, members["data.pkl"])
    _verify(Storage("data.pkl", "", 0), [], pickled)
    index = Index(io.BufferedReader(pickled[0]), pickled[0].size, contents)
    return index.verify(lambda name: find(f"data/{name}"))


def ends_as_zip(file: Window) -> bool:
    """A zip's directory is written last."""
    return file.at(file.size - _ZIP_END_SIZE, len(_ZIP_END)) == _ZIP_END


def _member(file: Window, archive: zipfile.ZipFile, info: zipfile.ZipInfo) -> Member:
    if info.compress_type != zipfile.ZIP_STORED:
        return file.over(archive.open(info), info.file_size), 0  # zipfile checks this one's checksum
    return file.part(_header(file, info.header_offset)[1], info.file_size), info.CRC


def _header(file: Window, start: int) -> tuple[str, int]:
    """A member's name, and where its data begins."""
    magic, name_size, extra_size = struct.unpack("<4s22xHH", file.at(start, _HEADER_SIZE))
    if magic != ZIP_MAGIC:
        raise Broken("damaged", f"is damaged at byte {start:,}")
    name = file.at(start + _HEADER_SIZE, name_size).decode(errors="replace")
    return name.partition("/")[2], start + _HEADER_SIZE + name_size + extra_size


def _unfinished_zip(file: Window, contents: Contents) -> Broken:
    """The pickle comes first, so it can tell what is lost."""
    with suppress(Exception):
        stream = io.BufferedReader(file.part(0, file.size))
        stream.seek(_header(file, 0)[1])
        index = Index(stream, min(file.size, _USUAL_PICKLE), contents)
        return index.cut_short(file.size, _whole_storages(file, stream.tell(), index.storages))
    return Broken("truncated", f"is cut short at {units.size(file.size)}")


def _whole_storages(file: Window, position: int, expected: dict[str, Storage]) -> set[str]:
    whole = set()
    with suppress(struct.error):
        while (gap := file.at(position, 256).find(ZIP_MAGIC)) >= 0:
            name, position = _header(file, position + gap)
            if storage := expected.get(name.removeprefix("data/")):
                position += storage.size
                whole |= {storage.name} if position <= file.size else set()
    return whole


def _short_pickle(stream: IO[bytes], contents: Contents) -> Any:
    with memory_limit(1 << 20):
        return SafeUnpickler(stream, contents.imports).load()


def read_legacy(file: Window, contents: Contents) -> list[Tensor]:
    stream = io.BufferedReader(file.part(0, file.size))
    try:
        for _ in ("magic number", "version", "platform"):
            _short_pickle(stream, contents)
        index = Index(stream, min(file.size, _USUAL_PICKLE), contents)
        order = _short_pickle(stream, contents)
    except Exception:
        if stream.read(1):
            raise
        raise Broken("truncated", f"is cut short at {units.size(file.size)}") from None
    position = stream.tell()
    members: dict[str, Member] = {}
    for storage in (index.storages[name] for name in order):
        start, position = position + 8, position + 8 + storage.size
        if position > file.size:
            raise index.cut_short(file.size, members)
        if int.from_bytes(file.at(start - 8, 8), "little") * numbers.item_size(storage.dtype) != storage.size:
            raise Broken("damaged", f"is damaged at byte {start - 8:,}")
        members[storage.name] = file.part(start, storage.size), 0
    return index.verify(members.get)
