"""The formats that are read whole. Any other text is a log."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import NamedTuple

from stacktree.model.snapshot import Snapshot
from stacktree.readers.dumps import ProcessDump
from stacktree.readers.formats import flight_recorder, pyspy_json, ras
from stacktree.readers.identity.labels import Origin
from stacktree.readers.runs import Period


class Document(NamedTuple):
    """A format. Text reaches both its functions as UTF-8, without Markdown fences or leading space."""

    recognises: Callable[[bytes], bool]  # by the first 4 KiB
    read: Callable[[bytes, Origin], Snapshot | Iterable[Snapshot | ProcessDump | Period]]  # raises `Refusal`


DOCUMENTS = (
    Document(pyspy_json.recognises, pyspy_json.read),
    Document(flight_recorder.recognises, flight_recorder.read),
    Document(ras.recognises, ras.read),
)
