"""How far ranks have moved between two reads of a ledger."""

from __future__ import annotations

from collections import defaultdict

from msgspec.structs import replace

from stacktree.model.ranks import RankSet
from stacktree.model.recorders import Entry, Ledger


def calls_between(earlier: Entry | None, later: Entry) -> int:
    """Return how many calls were issued or finished in between. `earlier` is None if the group had not been used."""
    if earlier is None:
        return max(later.entered + _oldest_transfer(later), 1)
    collectives = max(abs(later.entered - earlier.entered), abs(later.finished - earlier.finished))
    before, after = _oldest_transfer(earlier), _oldest_transfer(later)
    transfers = abs(after - before) if before and after else int(before != after)
    return collectives + transfers


def _oldest_transfer(entry: Entry) -> int:
    """Return the number of the first unfinished send or receive, or 0."""
    return next((call.number for call in entry.calls if call.p2p and not call.finished), 0)


def since(first: Ledger, last: Ledger) -> Ledger:
    """Return the last ledger, with `moved` counted from the first read of the first."""
    earlier = defaultdict(list)
    for entry in first.entries:
        earlier[entry.group].append(entry)
    later = defaultdict(list)
    for entry in last.entries:
        later[entry.group].append(entry)
    entries = [entry for group in later for entry in _moved(earlier[group], later[group], first.recorded)]
    return replace(last, entries=tuple(entries))


def _moved(earlier: list[Entry], later: list[Entry], recorded: RankSet) -> list[Entry]:
    """For the entries of one group. An entry is split if its ranks have come different ways."""
    if [entry.ranks for entry in earlier] == [entry.ranks for entry in later]:
        return [replace(new, moved=_total(old, new)) for old, new in zip(earlier, later, strict=True)]
    before = {rank: entry for entry in earlier for rank in entry.ranks}
    found = []
    for entry in later:
        by_distance = defaultdict(list)
        for rank in entry.ranks:
            was_read = rank in before or rank in recorded
            by_distance[_total(before.get(rank), entry) if was_read else entry.moved].append(rank)
        found += [replace(entry, ranks=RankSet(ranks), moved=moved) for moved, ranks in by_distance.items()]
    return found


def _total(earlier: Entry | None, later: Entry) -> int:
    already = (earlier.moved or 0) if earlier else 0
    return max(already + calls_between(earlier, later), later.moved or 0)
