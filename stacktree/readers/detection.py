"""Tells the format of a file by its first bytes, and has it read."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import NamedTuple

from stacktree.model import snapshot_file
from stacktree.model.snapshot import Snapshot
from stacktree.readers import inputs
from stacktree.readers.documents import DOCUMENTS, Document
from stacktree.readers.findings import Findings
from stacktree.readers.limits import MAX_DOCUMENT, Refusal, checked_rank
from stacktree.readers.logs import text
from stacktree.readers.logs.lines import LineReader
from stacktree.readers.logs.walk import Log
from stacktree.readers.runs import Period
from stacktree.util.text import encoding_of

_HEAD = 4096
_NEVER_RANKS = ("host", "role", "pid")  # kinds of the parts of a label
_FENCE = re.compile(r"\A\s*(?:`{3,}\w*)?\s*")
_SNAPSHOT = re.compile(rb'\{\s*"(?:format"\s*:\s*"%s|format_version|tables|snapshot)"' % snapshot_file.FORMAT.encode())
_ARCHIVE = re.compile(rb"PK\x03\x04|\xfd7zXZ|BZh\d1AY|\x28\xb5\x2f\xfd|.{257}ustar", re.DOTALL)


class FileContents(NamedTuple):
    findings: Findings
    parts: list[Snapshot]  # evidence other than stacks and events
    saved: Snapshot | None = None


def read_file(source: inputs.Input, lines: LineReader) -> FileContents:
    """Return what one file holds. Raises `Refusal`, or another `StacktreeError` that names the file itself."""
    chunks = inputs.chunks(source.path)
    first = next(chunks)
    head = first[:_HEAD]
    all_chunks = chain([first], chunks)
    if document := _document(head):
        contents = _read_document(document, _whole(all_chunks, MAX_DOCUMENT), source)
    elif _ARCHIVE.match(head):
        raise Refusal("is an archive.", "Unpack it, and give the folder.")
    else:
        contents = _read_text(head, all_chunks, source, lines)
    _check_ranks(contents.findings)
    return contents


def _read_text(head: bytes, chunks: Iterable[bytes], source: inputs.Input, lines: LineReader) -> FileContents:
    """Return what a text holds: a log, or JSON that may have another encoding or a Markdown fence around it."""
    encoding = encoding_of(head)
    if text.is_binary(head.decode(encoding, errors="replace")):
        raise Refusal("is neither text nor a Flight Recorder dump.")
    head = _as_utf8(head, encoding)
    if _SNAPSHOT.match(head):
        data = _as_utf8(_whole(chunks, snapshot_file.MAX_BYTES), encoding)
        return FileContents(Findings(source.origin), [], saved=snapshot_file.decode(data, source.shown))
    if document := _document(head):
        data = _as_utf8(_whole(chunks, MAX_DOCUMENT), encoding)
        return _read_document(document, data, source)
    findings = Findings(source.origin)
    blocks = text.blocks(_until_the_cut(chunks, findings), encoding)
    return FileContents(findings, Log(findings, lines).read(blocks))


def _document(head: bytes) -> Document | None:
    for document in DOCUMENTS:
        if document.recognises(head):
            return document
    return None


def _read_document(document: Document, data: bytes, source: inputs.Input) -> FileContents:
    findings = Findings(source.origin)
    found = document.read(data, source.origin)
    if isinstance(found, Snapshot):
        return FileContents(findings, [found])
    parts = []
    for item in found:
        if isinstance(item, Snapshot):
            parts.append(item)
        elif isinstance(item, Period):
            findings.period = item
        else:
            findings.dump(item)
    return FileContents(findings, parts)


def _whole(chunks: Iterable[bytes], limit: int) -> bytes:
    pieces = []
    size = 0
    for chunk in chunks:
        pieces.append(chunk)
        size += len(chunk)
        if size > limit:
            raise Refusal(f"holds over {limit >> 20:,} MiB, more than any file of its format.")
    return b"".join(pieces)


def _as_utf8(data: bytes, encoding: str) -> bytes:
    """Return the text in UTF-8, without a Markdown fence around it."""
    if encoding == "utf_8" and data.startswith((b"{", b"[")):
        return data
    decoded = data.decode(encoding, errors="replace").removeprefix("\ufeff")
    return _FENCE.sub("", decoded).rstrip().rstrip("`").encode()


def _until_the_cut(chunks: Iterable[bytes], findings: Findings) -> Iterator[bytes]:
    try:
        yield from chunks
    except inputs.CutShort:
        findings.note("is cut short or damaged. Only the part before the damage is used.")


def _check_ranks(findings: Findings) -> None:
    """Refuse a rank above the limit. Only labels of evidence count: other output may begin with any number."""
    labels = [series[-1].label for series in findings.series()]
    highest = 0
    for label, event in findings.events():
        labels.append(label)
        highest = max(highest, event.facts.group_rank or 0)
    if not labels:
        return
    for kind, value in chain(findings.origin.label, *labels):
        if kind not in _NEVER_RANKS:
            highest = max(highest, int(value))
    checked_rank(highest)
