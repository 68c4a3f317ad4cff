"""`snapshot.json.gz`. docs/architecture.md describes the layout; every released version must keep opening."""

from __future__ import annotations

import gzip
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path

import msgspec

from stacktree.model import format_1, format_2
from stacktree.model.errors import StacktreeError
from stacktree.model.ranks import RankSet
from stacktree.model.snapshot import Snapshot
from stacktree.model.stacks import View
from stacktree.model.tables import Tables
from stacktree.util.bulk import without_cycle_collection
from stacktree.util.files import atomic_write

FORMAT = "stacktree-snapshot"
FORMAT_VERSION = 3
FILE_NAME = "snapshot.json.gz"
MAX_BYTES = 1 << 30  # unpacked; a million ranks take about a fifth of this
_LARGEST_JOB = 1 << 20  # in ranks. A larger claim would only make the analysis run for minutes
_NODES_AT_ONCE = 512
_GZIP_MAGIC = b"\x1f\x8b"
_COPY_AGAIN = "Copy it again, in binary mode, from where it was saved."


class _Envelope(msgspec.Struct):
    format: str = ""
    format_version: int = 0
    tables: msgspec.Raw = msgspec.Raw(b"null")
    snapshot: msgspec.Raw = msgspec.Raw(b"null")


def save(snapshot: Snapshot, path: Path) -> None:
    with atomic_write(path) as file, gzip.GzipFile("", "wb", compresslevel=1, fileobj=file, mtime=0) as packed:
        packed.writelines(_pieces(snapshot))


def load(path: Path) -> Snapshot:
    try:
        with path.open("rb") as file:
            is_packed = file.peek(2).startswith(_GZIP_MAGIC)
            unpacked = gzip.GzipFile(fileobj=file) if is_packed else file
            data = unpacked.read(MAX_BYTES + 1)
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise StacktreeError(f"{path} is cut short or damaged.", _COPY_AGAIN) from error
    except OSError as error:
        raise StacktreeError(f"Cannot read {path}: {error.strerror}.", "Check the path.") from error
    return decode(data, str(path))


def encode(snapshot: Snapshot) -> bytes:
    return b"".join(_pieces(snapshot))


def _pieces(snapshot: Snapshot) -> Iterator[bytes]:
    """Yield the JSON text in pieces, so that the text of a large job is never in memory as a whole."""
    views: dict[View, int] = {}
    index_by_id: dict[int, int] = {}  # an object's identity is quicker than a view's own hash

    def to_json(value: object) -> int | str:
        """Return a view's index in the tables, or the text of a rank set."""
        index = index_by_id.get(id(value))
        if index is not None:
            return index
        if not isinstance(value, View):
            return str(value)
        index = index_by_id[id(value)] = views.setdefault(value, len(views))
        return index

    def without_brackets(value: object) -> bytes:
        return msgspec.json.encode(value, enc_hook=to_json)[1:-1]

    yield b'{"format":"%s","format_version":%d,"snapshot":{"nodes":[' % (FORMAT.encode(), FORMAT_VERSION)
    for first in range(0, len(snapshot.nodes), _NODES_AT_ONCE):
        if first:
            yield b","
        yield without_brackets(snapshot.nodes[first : first + _NODES_AT_ONCE])
    yield b"]"
    if other_fields := without_brackets(msgspec.structs.replace(snapshot, nodes=())):
        yield b"," + other_fields
    yield b'},"tables":%s}' % msgspec.json.encode(Tables.of(views))


@without_cycle_collection()
def decode(data: bytes, name: str) -> Snapshot:
    """Return the snapshot in this JSON text, of any released format. `name` is the file's, for messages."""
    envelope = _open_envelope(data, name)
    try:
        views = msgspec.json.decode(envelope.tables, type=Tables).unpack()
        hook = _decode_hook(views, most_ranks=max(_LARGEST_JOB, len(data)))
        if envelope.format_version == 1:
            return format_1.decode(envelope.snapshot, hook)
        if envelope.format_version == 2:
            return format_2.decode(envelope.snapshot, hook)
        return msgspec.json.decode(envelope.snapshot, type=Snapshot, dec_hook=hook)
    except (msgspec.DecodeError, IndexError, RecursionError, UnicodeDecodeError) as error:
        raise StacktreeError(f"{name} is a damaged snapshot ({error}).", _COPY_AGAIN) from error


def _decode_hook(views: Sequence[View], most_ranks: int) -> format_2.DecodeHook:
    """Return the function that turns an index into its view, and a text into its rank set."""

    def from_json(kind: type, value: object) -> View | RankSet:
        if kind is View and isinstance(value, int):
            if value < 0:  # Python would count from the end
                raise ValueError("not a valid View")
            return views[value]
        if kind is RankSet and isinstance(value, str):
            ranks = RankSet.parse(value)
            if len(ranks) > most_ranks:
                raise ValueError(f"it claims {len(ranks):,} ranks, but the file is too small for such a job")
            return ranks
        raise ValueError(f"not a valid {kind.__name__}")

    return from_json


def _open_envelope(data: bytes, name: str) -> _Envelope:
    if len(data) > MAX_BYTES:
        raise StacktreeError(f"{name} unpacks to over {MAX_BYTES >> 30} GiB.", "No snapshot is that large.")
    try:
        envelope = msgspec.json.decode(data, type=_Envelope)
    except (msgspec.DecodeError, RecursionError, UnicodeDecodeError) as error:
        if FORMAT.encode() in data[:100]:
            raise StacktreeError(f"{name} is cut short or damaged.", _COPY_AGAIN) from error
        envelope = _Envelope()
    if envelope.format != FORMAT or envelope.format_version < 1:
        raise StacktreeError(f"{name} is not a stacktree snapshot.", f"Give the {FILE_NAME} that `attach` saved.")
    if envelope.format_version > FORMAT_VERSION:
        raise StacktreeError(
            f"{name} has snapshot format {envelope.format_version}; this stacktree reads up to {FORMAT_VERSION}.",
            "Upgrade stacktree.",
        )
    return envelope
