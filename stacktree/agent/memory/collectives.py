"""Where one rank stands in each of its groups: from the Flight Recorder, or else from the group's counters."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from stacktree.agent import proc
from stacktree.agent.memory import backends, groups, ring
from stacktree.agent.memory.backends import Backend
from stacktree.agent.memory.blocked import Blocked
from stacktree.agent.memory.calls import KEPT_CALLS, Call, Position, group_id
from stacktree.agent.memory.groups import Run, TorchGroup
from stacktree.agent.memory.interpreter import Interpreter
from stacktree.agent.memory.raw import Unreadable
from stacktree.agent.memory.recorder import History, Recorder

_MAX_SEARCHES = 3


class Communicator(NamedTuple):
    id: str
    description: str
    members: tuple[Run, ...]  # empty if unknown


class GroupPosition(NamedTuple):
    group: Communicator
    position: Position
    # When the rank's oldest unfinished call was made, in seconds since 1970. None unless that call is in this group.
    created: float | None = None


class Collectives(NamedTuple):
    entries: tuple[GroupPosition, ...] = ()
    whole: bool = False  # every unfinished call is in `entries`
    problem: str = ""  # why it is not whole, if the user should know


class CollectivesReader:
    """For one rank. Raises one of `raw.FAILURES` if a read was torn; trying again may help."""

    def __init__(self, pid: int) -> None:
        self._pid = pid
        self._groups: list[TorchGroup] = []
        self._backends: dict[TorchGroup, list[Backend] | str] = {}  # or why they cannot be read
        self._recorders: dict[str, Recorder] = {}
        self._searches: set[tuple[str, int]] = set()

    def read(self, python: Interpreter, blocked: Blocked | None) -> Collectives:
        self._groups = groups.groups(python, self._groups)
        self._backends = {group: self._backends.get(group) or _backends_of(python, group) for group in self._groups}
        problem = self._problem()
        counted = self._counted(python, blocked)
        entries = {entry.group.id: entry for _, entry in counted}
        for entry, cut in self._recorded(python, counted):
            if cut and _is_behind(entries.get(entry.group.id), entry):
                continue  # the counters know of unfinished calls that the recorder has overwritten
            entries[entry.group.id] = entry
        # `destroy_process_group` empties the tables before it blocks. Then only a recorder can tell.
        whole = not problem and bool(self._groups or entries)
        return Collectives(_with_one_oldest(list(entries.values())), whole, problem)

    def _problem(self) -> str:
        """Return why the first unreadable backend cannot be read, or nothing."""
        for known in self._backends.values():
            if isinstance(known, str):
                return known
        return ""

    def _counted(self, python: Interpreter, blocked: Blocked | None) -> list[tuple[str, GroupPosition]]:
        """Return an entry for each backend that has been used, with the backend's kind."""
        found = []
        for group, known in self._backends.items():
            if isinstance(known, str):
                continue
            for backend in known:
                position = backends.position(python.memory, backend)
                if blocked and blocked.group == group.address:
                    position = _with_details(position, blocked)
                if position.entered or position.calls:
                    communicator = Communicator(group_id(group.name, backend.kind), group.description, group.members)
                    found.append((backend.kind, GroupPosition(communicator, position)))
        return found

    def _recorded(
        self, python: Interpreter, counted: list[tuple[str, GroupPosition]]
    ) -> Iterator[tuple[GroupPosition, bool]]:
        """Yield the recorders' entries, each with whether older unfinished calls may have been overwritten."""
        members = {group.name: group.members for group in self._groups}
        for kind in ring.LIBRARIES:
            used = [entry.position for backend, entry in counted if backend == kind]
            self._search(python, kind, used)
            if kind not in self._recorders:
                continue
            for history in self._recorders[kind].read(python):
                if history.name in members or not members:  # a destroyed group stays in the recorder
                    yield _entry(kind, history, members.get(history.name, ())), history.cut

    def _search(self, python: Interpreter, kind: str, used: list[Position]) -> None:
        """Look for the recorder of this kind of backend, unless it was found before.

        It can be found only after its first call. A search is slow, so after a few calls we conclude that it is off.
        """
        if kind in self._recorders or not self._may_use(kind):
            return
        calls = sum(position.entered or 1 for position in used)
        attempt = kind, min(calls, _MAX_SEARCHES)
        if attempt in self._searches:
            return
        if address := ring.find(python.memory, proc.read(f"/proc/{self._pid}/maps"), kind):
            self._recorders[kind] = Recorder(address, kind)
        self._searches.add(attempt)

    def _may_use(self, kind: str) -> bool:
        """Return whether some group has this kind of backend, or we cannot tell."""
        for known in self._backends.values():
            if isinstance(known, str):
                return True
            if any(backend.kind == kind for backend in known):
                return True
        return not self._groups


def _is_behind(entry: GroupPosition | None, other: GroupPosition) -> bool:
    return entry is not None and entry.position.finished < other.position.finished


def _backends_of(python: Interpreter, group: TorchGroup) -> list[Backend] | str:
    try:
        return backends.of_group(python.memory, group.native)
    except Unreadable as error:
        return str(error)


def _with_details(position: Position, blocked: Blocked) -> Position:
    """Return the position with the blocked call's inputs and site on its last collective.

    That is the same call, because a thread that is blocked in a call has issued none after it.
    """

    def detailed(call: Call) -> Call:
        if call.p2p or call.number != position.entered:
            return call
        if blocked.inputs:
            call = call.with_inputs(blocked.inputs)
        return call._replace(site=blocked.site)

    return position._replace(calls=tuple(map(detailed, position.calls)))


def _entry(kind: str, history: History, members: tuple[Run, ...]) -> GroupPosition:
    calls = tuple(call._replace(peer=_global_rank(members, call.peer)) for call in history.position.calls)
    group = Communicator(group_id(history.name, kind), history.description, members)
    return GroupPosition(group, history.position._replace(calls=calls), history.created)


def _global_rank(members: tuple[Run, ...], index: int | None) -> int | None:
    if index is None:
        return None
    for first, step, count in members:
        if index < count:
            return first + step * index
        index -= count
    return None


def _with_one_oldest(entries: list[GroupPosition]) -> tuple[GroupPosition, ...]:
    """Return the entries with the mark `oldest` taken from the calls that are known to be younger than another.

    Each group has marked its own first unfinished call.
    """
    times = [entry.created for entry in entries if entry.created is not None]
    earliest = min(times, default=None)

    def corrected(entry: GroupPosition) -> GroupPosition:
        if entry.created in (None, earliest):
            return entry
        done, waiting = [], []
        for call in entry.position.calls:
            if call.finished:
                done.append(call)
            elif not call.p2p:
                waiting.append(call._replace(oldest=False))
        return GroupPosition(entry.group, entry.position._replace(calls=(*done, *waiting[:KEPT_CALLS])))

    return tuple(map(corrected, entries))
