"""What has been found in the files so far. It grows with the number of processes, not with the size of the input."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable
from itertools import chain
from typing import NamedTuple

from stacktree.model.event_facts import EventFacts
from stacktree.model.recorders import Event
from stacktree.model.snapshot import Sources
from stacktree.model.stacks import Frame
from stacktree.readers.dumps import ProcessDump
from stacktree.readers.formats.tokens import Message
from stacktree.readers.identity.labels import Label, Origin, time_in
from stacktree.readers.limits import KEPT_SAMPLES, KEPT_UNNAMED, MAX_PROCESSES, Refusal
from stacktree.readers.runs import Period

# Of the events of one kind and one writer, only the first few and the last few are kept.
_FIRST_EVENTS = 4
_LAST_EVENTS = 2
_MAX_STATEMENTS = 50_000
_STATEMENT_LENGTH = 200


class LabelledEvent(NamedTuple):
    label: Label
    event: Event


class Findings:
    """The dumps and events in one file. Their labels are as written; identities.py turns those into ranks."""

    def __init__(self, origin: Origin) -> None:
        self.origin = origin
        self.prefix = ""  # of the line that is being read
        self.offset = 0  # of that line
        self.labels: set[Label] = set()
        self.notes: set[str] = set()
        self.sources: Sources = {}
        self.period: Period | None = None  # of a recorder's dump
        self._named_series: dict[object, list[ProcessDump]] = {}
        self._unnamed_series: dict[object, list[ProcessDump]] = {}
        self._first_events: dict[object, list[LabelledEvent]] = {}
        self._last_events: dict[object, deque[LabelledEvent]] = {}
        self._offsets: dict[object, int] = {}  # of the last dump of each named series
        self._statements = 0

    def series(self) -> list[list[ProcessDump]]:
        """Return the dumps of each process by each tool, oldest first."""
        return [*self._named_series.values(), *self._unnamed_series.values()]

    def events(self) -> list[LabelledEvent]:
        return list(chain(*self._first_events.values(), *self._last_events.values()))

    def forget_until(self, time: float) -> None:
        """Drop all up to the last line that was logged before this time."""
        end = self._last_offset_before(time)
        for key, first in self._first_events.items():
            self._first_events[key] = _events_after(first, end)
        for key, last in self._last_events.items():
            self._last_events[key] = deque(_events_after(last, end))
        self._named_series = {key: series for key, series in self._named_series.items() if self._offsets[key] > end}

    def _last_offset_before(self, time: float) -> int:
        offset = -1
        for _, event in self.events():
            if event.time and event.time < time:
                offset = max(offset, event.offset)
        return offset

    def saw(self, label: Label) -> None:
        self.labels.add(label)
        _check_count(len(self.labels))

    def note(self, text: str) -> None:
        self.notes.add(f"{self.origin.name} {text}")

    def source(self, frame: Frame, statement: str) -> None:
        is_known = frame.line in self.sources.get(frame.file, ())
        if is_known or self._statements >= _MAX_STATEMENTS:
            return
        self.sources.setdefault(frame.file, {})[frame.line] = statement[:_STATEMENT_LENGTH]
        self._statements += 1

    def dump(self, dump: ProcessDump) -> None:
        is_named = dump.label or dump.pid or self.origin.label
        series = self._named_series_of(dump) if is_named else self._unnamed_series_of(dump)
        is_logged_twice = dump in series and time_in(dump.prefix) is not None
        if not is_logged_twice:
            series.append(dump)
        kept = KEPT_SAMPLES if dump.can_be_a_sample else 1
        del series[:-kept]

    def _named_series_of(self, dump: ProcessDump) -> list[ProcessDump]:
        key = dump.label, dump.tool, dump.pid or dump.main_thread
        series = self._named_series.setdefault(key, [])
        self._offsets[key] = self.offset
        _check_count(len(self._named_series))
        return series

    def _unnamed_series_of(self, dump: ProcessDump) -> list[ProcessDump]:
        """Return the series of a dump with no label and no pid. Without a thread id too, it begins a new one."""
        key = dump.tool, dump.main_thread or object()
        series = self._unnamed_series.setdefault(key, [])
        if len(self._unnamed_series) > KEPT_UNNAMED:
            oldest = next(iter(self._unnamed_series))
            del self._unnamed_series[oldest]
            self.note(f"has over {KEPT_UNNAMED:,} stacks with no rank or pid; only the last ones are used.")
        return series

    def event(self, label: Label, message: Message) -> None:
        key = label, message.kind, _subject(message.facts)
        first = self._first_events.setdefault(key, [])
        _check_count(len(self._first_events))
        if len(first) < _FIRST_EVENTS:
            first.append(self._labelled(label, message))
        else:
            self._last_events.setdefault(key, deque(maxlen=_LAST_EVENTS)).append(self._labelled(label, message))

    def _labelled(self, label: Label, message: Message) -> LabelledEvent:
        time = time_in(f"{message.text[:60]} {self.prefix}")
        event = Event(message.kind, message.text, message.facts, file=self.origin.name, offset=self.offset, time=time)
        return LabelledEvent(label, event)


def _events_after(events: Iterable[LabelledEvent], offset: int) -> list[LabelledEvent]:
    return [labelled for labelled in events if labelled.event.offset > offset]


def _subject(facts: EventFacts) -> tuple[object, ...]:
    """Return the facts that say whom a line is from or about, where its label does not."""
    return facts.group_rank, facts.host, facts.pid, facts.peer, facts.absent, facts.tasks, facts.xid, facts.off


def _check_count(writers: int) -> None:
    if writers > MAX_PROCESSES:
        raise Refusal(f"has lines of over {MAX_PROCESSES:,} processes.", "Keep the part about one job.")
