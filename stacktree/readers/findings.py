"""What has been found in the files so far. It grows with the number of processes, not with the size of the input."""

from __future__ import annotations

from collections import deque
from typing import NamedTuple

from stacktree.model.event_facts import EventFacts
from stacktree.model.recorders import Event
from stacktree.model.snapshot import Sources
from stacktree.model.stacks import Frame
from stacktree.readers.dumps import Dump
from stacktree.readers.formats.tokens import Message
from stacktree.readers.identity.labels import Label, Origin, time_in
from stacktree.readers.limits import KEPT_SAMPLES, KEPT_UNNAMED, MAX_PROCESSES, Refusal
from stacktree.readers.runs import Period

_FIRST_EVENTS, _LAST_EVENTS = 4, 2  # of one kind and one writer
_MAX_STATEMENTS = 50_000


class Labelled(NamedTuple):
    label: Label
    event: Event


class Findings:
    """The finds in one file. Their labels are as written; identities.py turns those into ranks."""

    def __init__(self, origin: Origin) -> None:
        self.origin = origin
        self.prefix, self.offset = "", 0  # of the line that is being read
        self.labels: set[Label] = set()
        self.notes: set[str] = set()
        self.sources: Sources = {}
        self.period: Period | None = None  # of a recorder's dump
        self._named: dict[object, list[Dump]] = {}
        self._unnamed: dict[object, list[Dump]] = {}
        self._first: dict[object, list[Labelled]] = {}
        self._last: dict[object, deque[Labelled]] = {}
        self._offsets: dict[object, int] = {}  # of the last dump of each named series
        self._statements = 0

    def series(self) -> list[list[Dump]]:
        """The dumps of each process by each tool, oldest first."""
        return [*self._named.values(), *self._unnamed.values()]

    def events(self) -> list[Labelled]:
        return [each for some in (*self._first.values(), *self._last.values()) for each in some]

    def forget_until(self, time: float) -> None:
        """Drop all up to the last line that was logged before this time."""
        offsets = [event.offset for _, event in self.events() if event.time and event.time < time]
        end = max(offsets, default=-1)
        for key in self._first:
            self._first[key] = [found for found in self._first[key] if found.event.offset > end]
        for key in self._last:
            self._last[key] = deque(found for found in self._last[key] if found.event.offset > end)
        self._named = {key: series for key, series in self._named.items() if self._offsets[key] > end}

    def saw(self, label: Label) -> None:
        self.labels.add(label)
        _check_count(len(self.labels))

    def note(self, text: str) -> None:
        self.notes.add(f"{self.origin.name} {text}")

    def source(self, frame: Frame, statement: str) -> None:
        if self._statements < _MAX_STATEMENTS and frame.line not in self.sources.get(frame.file, ()):
            self.sources.setdefault(frame.file, {})[frame.line] = statement[:200]
            self._statements += 1

    def dump(self, dump: Dump) -> None:
        named = bool(dump.label or dump.pid or self.origin.label)
        identity = dump.pid or dump.main_thread or (None if named else object())
        table = self._named if named else self._unnamed
        key = dump.label, dump.tool, identity
        series = table.setdefault(key, [])
        if named:
            self._offsets[key] = self.offset
        if not (series and dump in series and time_in(dump.prefix) is not None):  # or it is one line logged twice
            series.append(dump)
        del series[: -KEPT_SAMPLES if dump.is_a_look else -1]
        _check_count(len(self._named))
        if len(self._unnamed) > KEPT_UNNAMED:
            del self._unnamed[next(iter(self._unnamed))]
            self.note(f"has over {KEPT_UNNAMED:,} stacks with no rank or pid; only the last ones are used.")

    def event(self, label: Label, message: Message) -> None:
        key = label, message.kind, _subject(message.facts)
        first = self._first.setdefault(key, [])
        _check_count(len(self._first))
        if len(first) < _FIRST_EVENTS:
            first.append(self._labelled(label, message))
        else:
            self._last.setdefault(key, deque(maxlen=_LAST_EVENTS)).append(self._labelled(label, message))

    def _labelled(self, label: Label, message: Message) -> Labelled:
        time = time_in(f"{message.text[:60]} {self.prefix}")
        event = Event(message.kind, message.text, message.facts, file=self.origin.name, offset=self.offset, time=time)
        return Labelled(label, event)


def _subject(facts: EventFacts) -> tuple[object, ...]:
    """Return the facts that say whom a line is from or about, where its label does not."""
    return facts.group_rank, facts.host, facts.pid, facts.peer, facts.absent, facts.tasks, facts.xid, facts.off


def _check_count(writers: int) -> None:
    if writers > MAX_PROCESSES:
        raise Refusal(f"has lines of over {MAX_PROCESSES:,} processes.", "Keep the part about one job.")
