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
_NAMES = ("host", "role", "pid")  # the parts of a label that are never ranks
_FENCE = re.compile(r"\A\s*(?:`{3,}\w*)?\s*")
_SNAPSHOT = re.compile(rb'\{\s*"(?:format"\s*:\s*"%s|format_version|tables|snapshot)"' % snapshot_file.FORMAT.encode())
_ARCHIVE = re.compile(rb"PK\x03\x04|\xfd7zXZ|BZh\d1AY|\x28\xb5\x2f\xfd|.{257}ustar", re.DOTALL)


class Contents(NamedTuple):
    findings: Findings
    parts: list[Snapshot]  # evidence other than stacks and events
    saved: Snapshot | None = None


def read_file(source: inputs.Input, lines: LineReader) -> Contents:
    """Raises `Refusal`, or another `StacktreeError` that names the file itself."""
    contents, rest = Contents(Findings(source.origin), []), inputs.chunks(source.path)
    first = next(rest)
    chunks, head = chain([first], rest), first[:_HEAD]
    if document := _document(head):
        _read_document(document, _whole(chunks, MAX_DOCUMENT), contents)
    elif _ARCHIVE.match(head):
        raise Refusal("is an archive.", "Unpack it, and give the folder.")
    elif text.is_binary(head.decode(encoding := encoding_of(head), errors="replace")):
        raise Refusal("is neither text nor a Flight Recorder dump.")
    elif _SNAPSHOT.match(head := _as_utf8(head, encoding)):
        data = _as_utf8(_whole(chunks, snapshot_file.MAX_BYTES), encoding)
        return contents._replace(saved=snapshot_file.decode(data, source.shown))
    elif document := _document(head):
        _read_document(document, _as_utf8(_whole(chunks, MAX_DOCUMENT), encoding), contents)
    else:
        blocks = text.blocks(_until_the_cut(chunks, contents.findings), encoding)
        contents.parts.extend(Log(contents.findings, lines).read(blocks))
    _check_ranks(contents.findings)
    return contents


def _document(head: bytes) -> Document | None:
    return next((document for document in DOCUMENTS if document.recognises(head)), None)


def _read_document(document: Document, data: bytes, contents: Contents) -> None:
    found = document.read(data, contents.findings.origin)
    for each in [found] if isinstance(found, Snapshot) else found:
        if isinstance(each, Snapshot):
            contents.parts.append(each)
        elif isinstance(each, Period):
            contents.findings.period = each
        else:
            contents.findings.dump(each)


def _whole(chunks: Iterable[bytes], limit: int) -> bytes:
    pieces, size = [], 0
    for chunk in chunks:
        pieces.append(chunk)
        if (size := size + len(chunk)) > limit:
            raise Refusal(f"holds over {limit >> 20:,} MiB, more than any file of its format.")
    return b"".join(pieces)


def _as_utf8(data: bytes, encoding: str) -> bytes:
    if encoding == "utf_8" and data.startswith((b"{", b"[")):
        return data
    decoded = data.decode(encoding, errors="replace").removeprefix("\ufeff")
    return _FENCE.sub("", decoded).rstrip().rstrip("`").encode()


def _until_the_cut(chunks: Iterable[bytes], findings: Findings) -> Iterator[bytes]:
    try:
        yield from chunks
    except inputs.CutShort:
        findings.note("is cut short or damaged; what comes before that is used.")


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
        if kind not in _NAMES:
            highest = max(highest, int(value))
    checked_rank(highest)
