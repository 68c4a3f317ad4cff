"""From the nodes' shares of the ledger to the job's. This runs for each group on each node, so it must stay lean."""

from __future__ import annotations

import zlib
from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import chain

import msgspec

from stacktree.fanout.wire import MAX_RECORD_BYTES, JobKey, Sampled
from stacktree.model import progress
from stacktree.model.ranks import MAX_RANK, Rank, RankSet
from stacktree.model.recorders import Call, Communicator, Entry, Ledger, merge_ledgers
from stacktree.model.stacks import Frame
from stacktree.model.tables import Index
from stacktree.util.words import subject

_NO_RANKS = RankSet()
# The fields of `Call`, in order.
_CallRow = tuple[int, str, bool, str, int, str, bool, Rank | None, Frame | None, bool, bool]
_PositionRow = tuple[int, int, list[_CallRow], bool]  # entered, finished, calls, rough


class _Share(msgspec.Struct, array_like=True, gc=False):
    """What one node has of one group of its roster."""

    group: Index
    positions: msgspec.Raw  # most nodes have the same
    # The communicator as `FIRST:STEP:COUNT,... ID NAME`, a position, its ranks, and the time of their oldest call.
    rows: list[tuple[str, Index, list[Rank], float | None]]
    recorded: list[Rank]
    unread: dict[str, list[Rank]]  # by reason


class _SharedEntry:
    """An entry without its group and ranks. Equal ones are mostly one object, which compares at no cost."""

    __slots__ = ("entry",)

    def __init__(self, entry: Entry) -> None:
        self.entry = entry


class _RanksAtPosition:
    __slots__ = ("age", "ranks")

    def __init__(self, ranks: list[int], age: float | None) -> None:
        self.ranks = array("I", ranks)
        self.age = age


class _Reads:
    """What one read of each rank showed, for one group of the rosters."""

    def __init__(self) -> None:
        self.alike: dict[tuple[str, _SharedEntry], _RanksAtPosition] = {}  # by communicator and position
        self.recorded: list[int] = []
        self.unread: dict[str, list[int]] = defaultdict(list)

    def is_empty(self) -> bool:
        return not self.alike and not self.recorded

    def add(self, share: _Share, time: float, moved: int | None) -> None:
        positions = _positions(bytes(share.positions), moved)
        alike = self.alike
        for communicator, position, ranks, issued in share.rows:
            key = communicator, positions[position]
            age = None if issued is None else time - issued
            known = alike.get(key)
            if known is None:
                alike[key] = _RanksAtPosition(ranks, age)
                continue
            known.ranks.fromlist(ranks)
            if age is None:
                continue
            if known.age is None or age < known.age:
                known.age = age
        self.recorded += share.recorded
        for reason, ranks in share.unread.items():
            self.unread[reason] += ranks


_decode_shares = msgspec.json.Decoder(list[_Share]).decode


def _unpack(packed: bytes) -> list[_Share]:
    """Return a node's shares. A damaged one counts as not read."""
    if not packed:
        return []
    try:
        return _decode_shares(zlib.decompressobj().decompress(packed, MAX_RECORD_BYTES))
    except (zlib.error, msgspec.DecodeError):
        return []


class Ledgers:
    def __init__(self) -> None:
        self._unchanged: dict[JobKey, _Reads] = defaultdict(_Reads)
        # Of the nodes on which something has changed.
        self._first: dict[JobKey, _Reads] = defaultdict(_Reads)
        self._last: dict[JobKey, _Reads] = defaultdict(_Reads)

    def add(self, sampled: list[Sampled]) -> None:
        """Take in one node's samples."""
        first, last = sampled[0], sampled[-1]
        if first.ledgers == last.ledgers:
            _add(self._unchanged, last, moved=None if first is last else 0)
        else:
            _add(self._first, first, moved=None)
            _add(self._last, last, moved=None)

    def of(self, groups: list[JobKey]) -> Ledger:
        """Return the ledger of the job that these groups make up."""
        unchanged = [self._unchanged[group] for group in groups]
        first = [self._first[group] for group in groups]
        last = [self._last[group] for group in groups]
        communicators = _communicators(_communicator_texts(unchanged + first + last))
        ledger = _ledger(unchanged, communicators)
        if all(reads.is_empty() for reads in last):
            return ledger
        changed = progress.since(_ledger(first, communicators), _ledger(last, communicators))
        return merge_ledgers([ledger, changed])

    def notes(self, groups: list[JobKey]) -> Iterator[str]:
        unread: dict[str, list[int]] = defaultdict(list)
        for group in groups:
            for reason, ranks in chain(self._unchanged[group].unread.items(), self._last[group].unread.items()):
                unread[reason] += ranks
        for reason, ranks in sorted(unread.items()):
            yield f"Collectives were not read from the memory of {subject(RankSet(ranks))}: {reason}."


def _add(reads: dict[JobKey, _Reads], sampled: Sampled, moved: int | None) -> None:
    for share in _unpack(sampled.ledgers):
        reads[sampled.roster.groups[share.group]].add(share, sampled.time, moved)


@lru_cache(maxsize=1024)
def _positions(table: bytes, moved: int | None) -> list[_SharedEntry]:
    positions = []
    for entered, finished, call_rows, rough in msgspec.json.decode(table, type=list[_PositionRow]):
        calls = tuple(Call(*row) for row in call_rows)
        positions.append(_shared(Entry("", _NO_RANKS, entered, finished, calls, rough, moved)))
    return positions


_shared = lru_cache(maxsize=4096)(_SharedEntry)


def _communicator_texts(all_reads: list[_Reads]) -> Iterator[str]:
    for reads in all_reads:
        for text, _ in reads.alike:
            yield text


def _communicators(texts: Iterable[str]) -> dict[str, Communicator]:
    """Return the communicator that each text stands for."""
    by_id: dict[str, dict[str, Communicator]] = defaultdict(dict)
    for text in dict.fromkeys(texts):
        members, name, description = text.split(" ", 2)
        by_id[name][text] = Communicator(name, "flight-recorder", description, _members(members))
    found: dict[str, Communicator] = {}
    for same_id in by_id.values():
        found |= _resolve_shared_id(same_id) if len(same_id) > 1 else same_id
    return found


def _resolve_shared_id(same_id: dict[str, Communicator]) -> dict[str, Communicator]:
    """Return the communicator for each of the texts that have one id.

    If they have no rank in common, they are several groups: each rank has made only its own. Otherwise they are one.
    """
    versions = {group.members for group in same_id.values() if group.members}
    everyone = RankSet.union(versions)
    if len(versions) > 1 and len(everyone) == sum(map(len, versions)):
        return {text: _named_by_first_member(group) for text, group in same_id.items()}
    named = max(same_id.values(), key=lambda group: group.name)
    return dict.fromkeys(same_id, msgspec.structs.replace(named, members=everyone))


def _named_by_first_member(group: Communicator) -> Communicator:
    if not group.members:
        return group
    name, colon, backend = group.id.partition(":")
    return msgspec.structs.replace(group, id=f"{name}@{group.members.spans[0][0]}{colon}{backend}")


@lru_cache(maxsize=16)  # the world is the members of several groups
def _members(text: str) -> RankSet:
    """Return the ranks of `FIRST:STEP:COUNT,...`, or none if the text is damaged."""
    runs = []
    for run in filter(None, text.split(",")):
        first, step, count = map(int, run.split(":"))
        last = first + step * (count - 1)
        in_range = min(first, last) >= 0 and max(first, last) <= MAX_RANK
        if not in_range or step == 0:
            return _NO_RANKS
        runs.append(range(first, last + step, step))
    return RankSet(chain.from_iterable(runs))


def _ledger(parts: list[_Reads], communicators: dict[str, Communicator]) -> Ledger:
    groups, entries = {}, []
    for reads in parts:
        for (text, position), found in reads.alike.items():
            group = communicators[text]
            groups[group.id] = group
            # Most entries hold a whole group, whose set can serve again.
            ranks = group.members if len(found.ranks) == len(group.members) else RankSet(found.ranks)
            age = None if found.age is None else round(max(found.age, 0), 1)
            entries.append(msgspec.structs.replace(position.entry, group=group.id, ranks=ranks, age=age))
    entries.sort(key=lambda entry: (entry.group, entry.ranks.spans[:1]))
    recorded = RankSet(chain.from_iterable(reads.recorded for reads in parts))
    return Ledger(tuple(groups[name] for name in sorted(groups)), tuple(entries), recorded)
