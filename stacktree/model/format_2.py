"""Converts the events of formats 1 and 2, which kept their facts as pairs of a name and a text."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import msgspec
from msgspec.structs import replace

from stacktree.model.event_facts import parse_facts
from stacktree.model.recorders import Event
from stacktree.model.snapshot import Snapshot

DecodeHook = Callable[[type, Any], Any]


def decode(text: bytes | msgspec.Raw, hook: DecodeHook) -> Snapshot:
    """Return the snapshot in today's form. Raises `msgspec.DecodeError` if it is damaged."""
    fields = msgspec.json.decode(text, type=dict[str, msgspec.Raw])
    events = msgspec.json.decode(fields.pop("events", b"[]"), type=list[dict[str, Any]])
    unchanged = msgspec.json.decode(msgspec.json.encode(fields), type=Snapshot, dec_hook=hook)
    return replace(unchanged, events=tuple(map(_event, events)))


def _event(fields: dict[str, Any]) -> Event:
    pairs = msgspec.convert(fields.pop("facts", []), list[tuple[str, str]])
    event = msgspec.convert(fields, Event)
    return replace(event, facts=parse_facts(dict(pairs)))
