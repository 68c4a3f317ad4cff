"""Logs that are stored as one JSON object a line, turned back into the text that the job wrote."""

from __future__ import annotations

import json
import re
from typing import Any

from stacktree.readers.identity.labels import ISO_TIME, PREFIXES
from stacktree.readers.logs.text import plain

_RECORD = re.compile(rf'^({PREFIXES})(\{{ ?".*\}}),?[ \t]*$', re.MULTILINE)
# Where each store keeps a field: Docker, Fluent Bit, journald, Google Cloud, Loki, Ray, loguru and Rust's tracing.
_TEXT = ("log", "message", "msg", "MESSAGE", "textPayload", "line", "text", "fields.message", "jsonPayload.message")
_TIME = ("time", "timestamp", "@timestamp", "asctime")
_HOST = ("kubernetes.pod_name", "resource.labels.pod_name", "labels.pod", "_HOSTNAME", "hostname", "host")
_RANK = ("global_rank", "rank")


def unpacked(block: str) -> str:
    """Return the block with each record replaced by its text. Its time, host and rank become prefixes."""
    if '{"' not in block and '{ "' not in block:
        return block
    return _RECORD.sub(_as_text, block)


def _as_text(line: re.Match[str]) -> str:
    try:
        record = json.loads(line[2])
    except (ValueError, RecursionError):
        return line[0]
    text = _field(record, _TEXT, r"(?s).*")
    if text is None:
        return line[0]
    text = plain(text.encode(errors="replace").decode())  # JSON can hold half of a surrogate pair
    prefix = line[1] + _prefixes(record, text)
    return prefix + f"\n{prefix}".join(text.splitlines())


def _prefixes(record: dict[str, Any], text: str) -> str:
    """Return the record's time, host and rank as the prefixes that a plain log would have."""
    prefixes = ""
    if time := _field(record, _TIME, ISO_TIME):
        prefixes += f"{time} "
    if host := _field(record, _HOST, r"[\w.-]{1,253}"):
        prefixes += f"[pod/{host}/main] "
    rank = _field(record, _RANK, r"\d{1,7}")
    if rank and "[rank" not in text:
        prefixes += f"[rank{rank}]: "
    return prefixes


def _field(record: dict[str, Any], paths: tuple[str, ...], form: str) -> str | None:
    """Return the first of these fields that has the right form."""
    for path in paths:
        value: object = record
        for key in path.split("."):
            value = value.get(key) if isinstance(value, dict) else None
        if isinstance(value, str | int) and re.fullmatch(form, str(value), re.ASCII):
            return str(value)
    return None
