"""The status report of NCCL's RAS service as text, which is what `ncclras` prints by default.

It lists only the ranks that stand out, by their numbers within each communicator. So the others can be numbered only
in a communicator that spans the job.
"""

from __future__ import annotations

import re
from collections import deque
from dataclasses import dataclass, field
from typing import NamedTuple

from stacktree.model.ranks import RankSet
from stacktree.model.recorders import Communicator, Entry, Event, Ledger, LostPeer
from stacktree.model.snapshot import Job, Snapshot
from stacktree.readers.formats.ras import operation_name
from stacktree.readers.identity.labels import PREFIXES, Origin
from stacktree.readers.limits import checked_rank
from stacktree.util.words import count

_SIGNS = re.compile(r"Job summary|Communicators\.\.\. |managed by process|managing GPU|launched up to operation")
_PREFIXES = re.compile(PREFIXES + r"[> ]*", re.MULTILINE)
_JOB_ROW = re.compile(r"(?:\d+(?:-\d+)? +){4}(\d{1,8})")
_GROUP_ROW = re.compile(r"(\d{1,8}) +\d+ +\d+ +\d+(?:-\d+)? +(\d{1,8}) +\d+ +[A-Z,]+ +[A-Z,]+")
_BLOCK = re.compile(r"#(\d{1,8})-\d+ \(([0-9a-f]+)\) (INCOMPLETE|ERROR|MISMATCH)|(INCOMPLETE|DEAD|TIMEOUT)")
_OPERATION = re.compile(r"Communicator ranks have different (\w+) operation counts")
_SIDE = re.compile(
    r"(?:(?P<size>\d{1,8}) ranks|Rank (?P<rank>\d{1,8})) (?:(?:has|have) (?:launched up to operation "
    r"(?P<launched>\d{1,18})|(?P<none>not) launched any operations|status (?P<status>\w+))|reported (?P<error>.+?))"
    r"(?: -- .*)?"
)
_RANK = re.compile(r"Rank (\d{1,8})\b.* -- (?:.* process (\d{1,9}) on node (\S+)|\[.*)")
_PROCESS = re.compile(r"Process (\d{1,9}) on node (\S+) managing GPU.*")
_MAX_SIDES = 10_000


class _Process(NamedTuple):
    host: str
    pid: int | None


@dataclass
class _Side:
    """The ranks of one communicator that have one count, status or error."""

    size: int
    operation: str = ""
    launched: int = 0
    remark: str = ""
    listed: dict[int, _Process] = field(default_factory=dict)


@dataclass
class _Group:
    size: int = 0
    sides: list[_Side] = field(default_factory=list)
    missing: dict[int, _Process] = field(default_factory=dict)

    def ranks(self) -> int:
        """Return its size. A paste may lack the table, but the sides of one count add up to it."""
        first = next((side.operation for side in self.sides if side.operation), "")
        return self.size or sum(side.size for side in self.sides if first and side.operation == first)


class _Query:
    """One answer of the service, read line by line."""

    def __init__(self) -> None:
        self.gpus = 0
        self.sizes: dict[str, int] = {}  # of the communicators, by their row in the table
        self.groups: dict[str, _Group] = {}  # by hash
        self.lost: dict[_Process, bool] = {}  # whether each is dead
        self._heading = ""
        self._group: _Group | None = None
        self._operation = ""

    def add(self, line: str) -> None:
        if line == "Job summary" or line.startswith("Communicators..."):
            self._heading = line[:3]
        elif self._heading == "Job" and (found := _JOB_ROW.fullmatch(line)):
            self.gpus = int(found[1])
        elif found := _GROUP_ROW.fullmatch(line):
            self.sizes[found[1]] = int(found[2])
        elif found := _BLOCK.fullmatch(line):
            self._start_block(found)
        elif found := _PROCESS.fullmatch(line):
            process = _Process(found[2], int(found[1]))
            self.lost[process] = self.lost.get(process) or self._heading == "DEAD"
        elif self._group and len(self._group.sides) < _MAX_SIDES:
            self._add_to_group(self._group, line)

    def _start_block(self, head: re.Match[str]) -> None:
        self._heading = head[3] or head[4]
        self._group = None
        if head[2]:
            self._group = self.groups.setdefault(head[2], _Group(self.sizes.get(head[1], 0)))

    def _add_to_group(self, group: _Group, line: str) -> None:
        if found := _OPERATION.fullmatch(line):
            self._operation = operation_name(found[1])
        if found := _SIDE.fullmatch(line):
            side = _Side(int(found["size"] or 1), remark=found["error"] or "")
            if found["status"]:
                side.remark = f"status {found['status']}"
            if found["launched"] or found["none"]:
                side.operation, side.launched = self._operation or "collective", int(found["launched"] or 0)
            group.sides.append(side)
        if found := _RANK.fullmatch(line):
            process = _Process(found[3] or "", int(found[2]) if found[2] else None)
            if self._heading == "INCOMPLETE":
                group.missing[checked_rank(int(found[1]))] = process
            elif group.sides:
                group.sides[-1].listed[checked_rank(int(found[1]))] = process

    def world(self) -> int:
        sizes = [*self.sizes.values(), *(group.ranks() for group in self.groups.values())]
        return self.gpus or max(sizes, default=0)


class Reports:
    """Picks the reports out of a log's blocks, and keeps the last two."""

    def __init__(self, origin: Origin) -> None:
        self._origin = origin
        self._queries: deque[_Query] = deque(maxlen=2)

    def read(self, block: str) -> None:
        if "ommunicator" not in block and " on node " not in block:  # the usual case, quickly
            return
        if not _SIGNS.search(block):
            return
        for line in block.split("\n"):
            prefixes = _PREFIXES.match(line)
            text = line[prefixes.end() if prefixes else 0 :].strip()[:500]
            if text == "Job summary" or not self._queries:
                self._queries.append(_Query())
            self._queries[-1].add(text)

    def snapshot(self) -> Snapshot | None:
        """Return what the last report says. The one before it shows whether the counts move."""
        queries = [query for query in self._queries if query.sizes or query.groups or query.lost]
        if not queries:
            return None
        last = queries[-1]
        world = checked_rank(max(last.world(), 1) - 1) + 1
        before = queries[0].groups if len(queries) > 1 else {}
        communicators, entries, events = [], [], []
        for name, group in last.groups.items():
            counted = _entries(name, group, before.get(name)) if group.ranks() == world else []
            if counted:
                communicators.append(Communicator(name, "ras", name, RankSet.below(world)))
                entries += counted
            events += self._events(name, group, is_counted=bool(counted))
        if not last.groups and not last.lost:
            events.append(self._event("RAS reports no error, and the same counts on all ranks."))
        ledger = Ledger(tuple(communicators), tuple(entries), lost=_lost(last, world))
        return Snapshot(Job(world_size=world if last.gpus else None), events=tuple(events), ledger=ledger)

    def _events(self, name: str, group: _Group, is_counted: bool) -> list[Event]:
        """Return what no entry can hold, since the ranks of the job are not known."""
        untold = [side for side in group.sides if side.remark or not is_counted]
        if not untold:
            return []
        text = f"RAS says of communicator {name}: {'; '.join(map(_describe, untold[:6]))}."
        behind = [process for side in untold if _is_behind(side, group) for process in side.listed.values()]
        return [self._event(text, process) for process in behind] or [self._event(text)]

    def _event(self, text: str, process: _Process | None = None) -> Event:
        host, pid = process or ("", None)
        return Event("ras", text, host=host, pid=pid, file=self._origin.name)


def _is_behind(side: _Side, group: _Group) -> bool:
    if side.remark:
        return side.remark == "status NOCOMM"  # it has not joined the communicator
    return any(other.operation == side.operation and other.launched > side.launched for other in group.sides)


def _describe(side: _Side) -> str:
    if side.remark:
        return f"{side.remark} on {count(side.size, 'rank')}"
    return f"{count(side.size, 'rank')} at {side.operation} #{side.launched}"


def _entries(name: str, group: _Group, before: _Group | None) -> list[Entry]:
    earlier = _counts(before) if before else {}
    entries = []
    for ranks, counts in _counts(group).items():
        entered = sum(launched for _, launched in counts)
        moved = None
        if before:
            moved = 0 if earlier.get(ranks) == counts else _least_progress(counts, earlier, ranks)
        entries.append(Entry(name, ranks, entered, moved=moved, counts=counts))
    return entries


_Counts = tuple[tuple[str, int], ...]


def _least_progress(counts: _Counts, earlier: dict[RankSet, _Counts], ranks: RankSet) -> int | None:
    now = dict(counts)
    steps = []
    for others, then in earlier.items():
        if others & ranks:
            steps.append(sum(abs(now[operation] - launched) for operation, launched in then if operation in now))
    return min(steps, default=None)


def _counts(group: _Group) -> dict[RankSet, _Counts]:
    """Return the counts of the ranks that have the same ones, or nothing if two sides of a count are not listed."""
    everyone = RankSet.below(group.ranks()) - RankSet(group.missing)
    alike: dict[RankSet, _Counts] = {everyone: ()}
    for operation in sorted({side.operation for side in group.sides} - {""}):
        sides = [side for side in group.sides if side.operation == operation]
        listed = {RankSet(side.listed): side.launched for side in sides if len(side.listed) == side.size}
        unlisted = [side for side in sides if len(side.listed) != side.size]
        rest = everyone - RankSet.union(listed)
        if unlisted:
            if len(unlisted) > 1 or unlisted[0].size != len(rest):
                return {}
            listed[rest] = unlisted[0].launched
        alike = {
            ranks & others: (*counts, (operation, launched))
            for ranks, counts in alike.items()
            for others, launched in listed.items()
            if ranks & others
        }
    return {ranks: counts for ranks, counts in alike.items() if counts}


def _lost(query: _Query, world: int) -> tuple[LostPeer, ...]:
    ranks: dict[_Process, int | None] = dict.fromkeys(query.lost)
    for group in query.groups.values():
        for rank, process in group.missing.items():
            ranks.setdefault(process, None)
            if group.ranks() in (world, 0):
                ranks[process] = rank
    return tuple(LostPeer(rank, *process, dead=query.lost.get(process, False)) for process, rank in ranks.items())
