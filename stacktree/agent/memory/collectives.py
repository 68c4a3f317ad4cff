"""Where one rank stands in each of its groups: from the Flight Recorder, or else from the group's counters."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from stacktree.agent import proc
from stacktree.agent.memory import backends, groups, recorder
from stacktree.agent.memory.backends import Backend
from stacktree.agent.memory.blocked import Blocked
from stacktree.agent.memory.calls import KEPT_CALLS, Call, Position, group_id
from stacktree.agent.memory.groups import Group, Run
from stacktree.agent.memory.interpreter import Interpreter
from stacktree.agent.memory.raw import Unreadable
from stacktree.agent.memory.recorder import History, Recorder

_MAX_SEARCHES = 3


class Communicator(NamedTuple):
    id: str
    description: str
    members: tuple[Run, ...]  # empty if unknown


class Entry(NamedTuple):
    group: Communicator
    position: Position
    created: float | None = None  # of the rank's oldest unfinished call, if that is in this group; since 1970


class Collectives(NamedTuple):
    entries: tuple[Entry, ...] = ()
    whole: bool = False  # every unfinished call is in `entries`
    problem: str = ""  # why not, where the user should know


class CollectivesReader:
    """For one rank. Raises one of `raw.FAILURES` if a read was torn; trying again may help."""

    def __init__(self, pid: int) -> None:
        self._pid = pid
        self._groups: list[Group] = []
        self._backends: dict[Group, list[Backend] | str] = {}  # or why they cannot be read
        self._recorders: dict[str, Recorder] = {}
        self._searches: set[tuple[str, int]] = set()

    def read(self, python: Interpreter, blocked: Blocked | None) -> Collectives:
        self._groups = groups.groups(python, self._groups)
        self._backends = {group: self._backends.get(group) or _backends_of(python, group) for group in self._groups}
        problem = next((found for found in self._backends.values() if isinstance(found, str)), "")
        counted = self._counted(python, blocked)
        entries = {entry.group.id: entry for _, entry in counted}
        for entry, cut in self._recorded(python, counted):
            rival = entries.get(entry.group.id)
            if not (cut and rival and rival.position.finished < entry.position.finished):
                entries[entry.group.id] = entry
        # `destroy_process_group` empties the tables before it blocks. Then only a recorder can tell.
        whole = not problem and bool(self._groups or entries)
        return Collectives(_with_one_oldest(list(entries.values())), whole, problem)

    def _counted(self, python: Interpreter, blocked: Blocked | None) -> list[tuple[str, Entry]]:
        """Return an entry for each backend that has been used, with the backend's kind."""
        found = []
        for group, known in self._backends.items():
            if isinstance(known, str):
                continue
            for backend in known:
                position = backends.position(python.memory, backend)
                if blocked and blocked.group == group.address:
                    position = _completed_by(blocked, position)
                if position.entered or position.calls:
                    communicator = Communicator(group_id(group.name, backend.kind), group.description, group.members)
                    found.append((backend.kind, Entry(communicator, position)))
        return found

    def _recorded(self, python: Interpreter, counted: list[tuple[str, Entry]]) -> Iterator[tuple[Entry, bool]]:
        """Yield the recorders' entries, each with whether older unfinished calls may have been overwritten."""
        members = {group.name: group.members for group in self._groups}
        for kind in recorder.LIBRARIES:
            self._search(python, kind, [entry.position for backend, entry in counted if backend == kind])
            if kind not in self._recorders:
                continue
            for history in self._recorders[kind].read(python):
                if history.name in members or not members:  # a destroyed group stays in the recorder
                    yield _entry(kind, history, members.get(history.name, ())), history.cut

    def _search(self, python: Interpreter, kind: str, used: list[Position]) -> None:
        """A recorder shows with its first call. A search is slow, so we soon conclude that it is off."""
        may_have_one = not self._groups or any(
            isinstance(known, str) or kind in {backend.kind for backend in known} for known in self._backends.values()
        )
        calls = sum(position.entered or 1 for position in used)
        attempt = kind, min(calls, _MAX_SEARCHES)
        if kind not in self._recorders and may_have_one and attempt not in self._searches:
            if address := recorder.find(python.memory, proc.read(f"/proc/{self._pid}/maps"), kind):
                self._recorders[kind] = Recorder(address, kind)
            self._searches.add(attempt)


def _backends_of(python: Interpreter, group: Group) -> list[Backend] | str:
    try:
        return backends.of_group(python.memory, group.native)
    except Unreadable as error:
        return str(error)


def _completed_by(blocked: Blocked, position: Position) -> Position:
    """A thread that is blocked in a call has issued none after it."""

    def completed(call: Call) -> Call:
        if call.p2p or call.number != position.entered:
            return call
        return (call.with_inputs(blocked.inputs) if blocked.inputs else call)._replace(site=blocked.site)

    return position._replace(calls=tuple(map(completed, position.calls)))


def _entry(kind: str, history: History, members: tuple[Run, ...]) -> Entry:
    calls = tuple(call._replace(peer=_global_rank(members, call.peer)) for call in history.position.calls)
    group = Communicator(group_id(history.name, kind), history.description, members)
    return Entry(group, history.position._replace(calls=calls), history.created)


def _global_rank(members: tuple[Run, ...], index: int | None) -> int | None:
    if index is None:
        return None
    for first, step, count in members:
        if index < count:
            return first + step * index
        index -= count
    return None


def _with_one_oldest(entries: list[Entry]) -> tuple[Entry, ...]:
    """Each group has marked its first unfinished call. Take the mark from those that are known to be younger."""
    earliest = min((entry.created for entry in entries if entry.created is not None), default=None)

    def corrected(entry: Entry) -> Entry:
        if entry.created in (None, earliest):
            return entry
        done = [call for call in entry.position.calls if call.finished]
        waiting = [call._replace(oldest=False) for call in entry.position.calls if not (call.finished or call.p2p)]
        return Entry(entry.group, entry.position._replace(calls=(*done, *waiting[:KEPT_CALLS])))

    return tuple(map(corrected, entries))
