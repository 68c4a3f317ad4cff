"""The stack that torch's watchdog takes from the Flight Recorder: where the call that failed was issued."""

from __future__ import annotations

import re

from stacktree.model.event_facts import EventFacts
from stacktree.model.stacks import Frame
from stacktree.readers.formats.tokens import Frames, Message, ThreadStart, Token

_HEADER = re.compile(r"Stack trace of the (?:failed|timedout) collective(?: operation)?:$")
_FRAME = re.compile(r"#(\d{1,9}) (\S+) from (.+\.py|<.+>):(\d{1,9})")


def parse(line: str) -> Token | None:
    if found := _FRAME.fullmatch(line):
        number, function, file, line_number = found.groups()
        return Frames("flight-recorder", (Frame(function, file, int(line_number)),), first=number == "0")
    if line.endswith(":") and _HEADER.search(line):
        return ThreadStart("flight-recorder", name="MainThread")
    return None


def call_site(frames: tuple[Frame, ...]) -> Message | None:
    """Return the innermost frame outside torch, as a message."""
    outside_torch = [frame for frame in frames if "/torch/" not in f"/{frame.file}"]
    if not outside_torch:
        return None
    site = outside_torch[0]
    facts = EventFacts(function=site.function, file=site.file, line=site.line)
    return Message("recorder", f"{site.function} from {site.file}:{site.line}", facts)
