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

_JOB_HEADING = "Job summary"
_SIGNS = re.compile(r"Job summary|Communicators\.\.\. |managed by process|managing GPU|launched up to operation")
_PREFIXES = re.compile(PREFIXES + r"[> ]*", re.MULTILINE)
_JOB_ROW = re.compile(r"(?:\d+(?:-\d+)? +){4}(\d{1,8})")
_GROUP_ROW = re.compile(r"(\d{1,8}) +\d+ +\d+ +\d+(?:-\d+)? +(\d{1,8}) +\d+ +[A-Z,]+ +[A-Z,]+")
_BLOCK = re.compile(r"#(\d{1,8})-\d+ \(([0-9a-f]+)\) (INCOMPLETE|ERROR|MISMATCH)|(INCOMPLETE|DEAD|TIMEOUT)")
_OPERATION = re.compile(r"Communicator ranks have different (\w+) operation counts")
_SIDE = re.compile(
    r"(?:(?P<size>\d{1,8}) ranks|Rank (?P<rank>\d{1,8})) (?:(?:has|have) (?:launched up to operation "
    r"(?P<launched>\d{1,18})|not launched any operations|status (?P<status>\w+))|reported (?P<error>.+?))"
    r"(?: -- .*)?"
)
_RANK = re.compile(r"Rank (\d{1,8})\b.* -- (?:.* process (\d{1,9}) on node (\S+)|\[.*)")
_PROCESS = re.compile(r"Process (?P<pid>\d{1,9}) on node (?P<host>\S+) managing GPU.*")
_MAX_SIDES = 10_000
_MAX_DESCRIBED_SIDES = 6

_Counts = tuple[tuple[str, int], ...]  # of the collectives launched, by operation


class _ListedProcess(NamedTuple):
    host: str
    pid: int | None


@dataclass
class _RasSide:
    """The ranks of one communicator that have one count, status or error."""

    size: int
    operation: str = ""
    launched: int = 0
    remark: str = ""
    listed: dict[int, _ListedProcess] = field(default_factory=dict)


@dataclass
class _ListedGroup:
    size_in_table: int = 0
    sides: list[_RasSide] = field(default_factory=list)
    missing: dict[int, _ListedProcess] = field(default_factory=dict)

    def size(self) -> int:
        """Return the number of its ranks. A paste may lack the table, but the sides of one count add up to it."""
        if self.size_in_table:
            return self.size_in_table
        for side in self.sides:
            if side.operation:
                return sum(other.size for other in self.sides_of(side.operation))
        return 0

    def sides_of(self, operation: str) -> list[_RasSide]:
        return [side for side in self.sides if side.operation == operation]


class _Report:
    """One answer of the service, read line by line."""

    def __init__(self) -> None:
        self.gpus = 0
        self.sizes: dict[str, int] = {}  # of the communicators, by their row in the table
        self.groups: dict[str, _ListedGroup] = {}  # by hash
        self.lost: dict[_ListedProcess, bool] = {}  # whether each is dead
        self._heading = ""
        self._group: _ListedGroup | None = None
        self._operation = ""

    @property
    def is_empty(self) -> bool:
        return not (self.sizes or self.groups or self.lost)

    def add(self, line: str) -> None:
        if line == _JOB_HEADING or line.startswith("Communicators..."):
            self._heading = line
            return
        job_row = _JOB_ROW.fullmatch(line) if self._heading == _JOB_HEADING else None
        if job_row:
            self.gpus = int(job_row[1])
        elif found := _GROUP_ROW.fullmatch(line):
            row, size = found.groups()
            self.sizes[row] = int(size)
        elif found := _BLOCK.fullmatch(line):
            self._start_block(found)
        elif found := _PROCESS.fullmatch(line):
            self._add_lost(_ListedProcess(found["host"], int(found["pid"])))
        elif self._group:
            self._add_to_group(self._group, line)

    def _start_block(self, found: re.Match[str]) -> None:
        row, group_hash, heading_of_group, heading_of_job = found.groups()
        self._heading = heading_of_group or heading_of_job
        self._group = None
        if group_hash:
            self._group = self.groups.setdefault(group_hash, _ListedGroup(self.sizes.get(row, 0)))

    def _add_lost(self, process: _ListedProcess) -> None:
        self.lost[process] = self.lost.get(process) or self._heading == "DEAD"

    def _add_to_group(self, group: _ListedGroup, line: str) -> None:
        if len(group.sides) >= _MAX_SIDES:
            return
        if found := _OPERATION.fullmatch(line):
            self._operation = operation_name(found[1])
        # A side of one rank matches both.
        if found := _SIDE.fullmatch(line):
            group.sides.append(self._side(found))
        if found := _RANK.fullmatch(line):
            self._add_rank(group, found)

    def _side(self, found: re.Match[str]) -> _RasSide:
        size = int(found["size"] or 1)
        if found["error"]:
            return _RasSide(size, remark=found["error"])
        if found["status"]:
            return _RasSide(size, remark=f"status {found['status']}")
        return _RasSide(size, self._operation or "collective", launched=int(found["launched"] or 0))

    def _add_rank(self, group: _ListedGroup, found: re.Match[str]) -> None:
        rank, pid, host = found.groups("")
        process = _ListedProcess(host, int(pid) if pid else None)
        if self._heading == "INCOMPLETE":
            group.missing[checked_rank(int(rank))] = process
        elif group.sides:
            group.sides[-1].listed[checked_rank(int(rank))] = process

    def world_size(self) -> int:
        """Return the number of GPUs, or failing that the size of the largest communicator. It is at least 1."""
        sizes = list(self.sizes.values())
        sizes += [group.size() for group in self.groups.values()]
        size = self.gpus or max(sizes, default=0)
        highest_rank = checked_rank(max(size - 1, 0))
        return highest_rank + 1


class Reports:
    """Picks the reports out of a log's blocks, and keeps the last two."""

    def __init__(self, origin: Origin) -> None:
        self._origin = origin
        self._reports: deque[_Report] = deque(maxlen=2)

    def read(self, block: str) -> None:
        if "ommunicator" not in block and " on node " not in block:  # the usual case, quickly
            return
        if not _SIGNS.search(block):
            return
        for line in block.split("\n"):
            prefixes = _PREFIXES.match(line)
            start = prefixes.end() if prefixes else 0
            text = line[start:].strip()[:500]
            if text == _JOB_HEADING or not self._reports:
                self._reports.append(_Report())
            self._reports[-1].add(text)

    def snapshot(self) -> Snapshot | None:
        """Return what the last report says. The one before it shows whether the counts move."""
        reports = [report for report in self._reports if not report.is_empty]
        if not reports:
            return None
        last = reports[-1]
        earlier_groups = reports[0].groups if len(reports) > 1 else {}
        world_size = last.world_size()
        ledger = _ledger(last, earlier_groups, world_size)
        job = Job(world_size=world_size if last.gpus else None)
        return Snapshot(job, events=self._events(last, ledger), ledger=ledger)

    def _events(self, report: _Report, ledger: Ledger) -> tuple[Event, ...]:
        if not report.groups and not report.lost:
            return (self._event("RAS reports no error, and the same counts on all ranks."),)
        in_ledger = {communicator.id for communicator in ledger.groups}
        events = []
        for name, group in report.groups.items():
            events += self._events_of_group(name, group, is_in_ledger=name in in_ledger)
        return tuple(events)

    def _events_of_group(self, name: str, group: _ListedGroup, is_in_ledger: bool) -> list[Event]:
        """Return what no entry can hold: remarks, and the counts of ranks whose global numbers are not known."""
        sides = group.sides
        if is_in_ledger:
            sides = [side for side in sides if side.remark]
        if not sides:
            return []
        described = "; ".join(map(_describe, sides[:_MAX_DESCRIBED_SIDES]))
        text = f"RAS reports for communicator {name}: {described}."
        events = []
        for side in sides:
            if _is_behind(side, group):
                events += [self._event(text, *process) for process in side.listed.values()]
        return events or [self._event(text)]

    def _event(self, text: str, host: str = "", pid: int | None = None) -> Event:
        return Event("ras", text, host=host, pid=pid, file=self._origin.name)


def _is_behind(side: _RasSide, group: _ListedGroup) -> bool:
    if side.remark:
        return side.remark == "status NOCOMM"  # it has not joined the communicator
    return any(other.operation == side.operation and other.launched > side.launched for other in group.sides)


def _describe(side: _RasSide) -> str:
    if side.remark:
        return f"{side.remark} on {count(side.size, 'rank')}"
    return f"{count(side.size, 'rank')} at {side.operation} #{side.launched}"


def _ledger(report: _Report, earlier_groups: dict[str, _ListedGroup], world_size: int) -> Ledger:
    """Return the counts of the communicators that span the job, and the lost processes."""
    communicators = []
    entries = []
    for name, group in report.groups.items():
        if group.size() != world_size:
            continue
        if group_entries := _entries(name, group, earlier_groups.get(name)):
            communicators.append(Communicator(name, "ras", name, RankSet.below(world_size)))
            entries += group_entries
    return Ledger(tuple(communicators), tuple(entries), lost=_lost(report, world_size))


def _entries(name: str, group: _ListedGroup, before: _ListedGroup | None) -> list[Entry]:
    earlier = _counts(before) if before else {}
    entries = []
    for ranks, counts in _counts(group).items():
        entered = sum(launched for _, launched in counts)
        moved = _least_progress(counts, earlier, ranks)
        entries.append(Entry(name, ranks, entered, moved=moved, counts=counts))
    return entries


def _least_progress(counts: _Counts, earlier: dict[RankSet, _Counts], ranks: RankSet) -> int | None:
    """Return the fewest collectives that one of these ranks launched since the earlier counts, if those have it."""
    if earlier.get(ranks) == counts:
        return 0
    now = dict(counts)
    steps = []
    for others, then in earlier.items():
        if others & ranks:
            changes = [abs(now[operation] - launched) for operation, launched in then if operation in now]
            steps.append(sum(changes))
    return min(steps, default=None)


def _counts(group: _ListedGroup) -> dict[RankSet, _Counts]:
    """Return the counts of the ranks that have the same ones, or nothing if some cannot be told."""
    present = RankSet.below(group.size()) - RankSet(group.missing)
    operations = sorted({side.operation for side in group.sides if side.operation})
    if not operations:
        return {}
    alike: dict[RankSet, _Counts] = {present: ()}
    for operation in operations:
        launched = _launched(group.sides_of(operation), present)
        alike = _split(alike, operation, launched)
    return alike


def _launched(sides: list[_RasSide], present: RankSet) -> dict[RankSet, int]:
    """Return how many calls of one operation the ranks have launched, or nothing if that cannot be told.

    The ranks of one side need not be listed, since they are all the rest.
    """
    launched = {}
    unlisted = []
    for side in sides:
        if len(side.listed) == side.size:
            launched[RankSet(side.listed)] = side.launched
        else:
            unlisted.append(side)
    if not unlisted:
        return launched
    rest = present - RankSet.union(launched)
    if len(unlisted) > 1 or unlisted[0].size != len(rest):
        return {}
    launched[rest] = unlisted[0].launched
    return launched


def _split(alike: dict[RankSet, _Counts], operation: str, launched: dict[RankSet, int]) -> dict[RankSet, _Counts]:
    """Return these sets of ranks, split further by their counts of one more operation."""
    parts = {}
    for ranks, counts in alike.items():
        for others, number in launched.items():
            if both := ranks & others:
                parts[both] = (*counts, (operation, number))
    return parts


def _lost(report: _Report, world_size: int) -> tuple[LostPeer, ...]:
    ranks: dict[_ListedProcess, int | None] = dict.fromkeys(report.lost)
    for group in report.groups.values():
        may_span_job = group.size() in (world_size, 0)
        for rank, process in group.missing.items():
            if may_span_job:
                ranks[process] = rank
            else:
                ranks.setdefault(process, None)
    return tuple(LostPeer(rank, *process, dead=report.lost.get(process, False)) for process, rank in ranks.items())
