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
    for call in entry.calls:
        if call.p2p and not call.finished:
            return call.number
    return 0


def since(first: Ledger, last: Ledger) -> Ledger:
    """Return the last ledger, with `moved` counted from the first read of the first."""
    earlier = _by_group(first)
    entries = []
    for group, later in _by_group(last).items():
        entries += _moved(earlier[group], later, first.recorded)
    return replace(last, entries=tuple(entries))


def _by_group(ledger: Ledger) -> defaultdict[str, list[Entry]]:
    entries = defaultdict(list)
    for entry in ledger.entries:
        entries[entry.group].append(entry)
    return entries


def _moved(earlier: list[Entry], later: list[Entry], recorded: RankSet) -> list[Entry]:
    """Return the later entries of one group, with `moved` set."""
    if _rank_sets(earlier) == _rank_sets(later):
        return [replace(new, moved=_total(old, new)) for old, new in zip(earlier, later, strict=True)]
    before = {rank: entry for entry in earlier for rank in entry.ranks}
    parts = []
    for entry in later:
        parts += _split_by_distance(entry, before, recorded)
    return parts


def _rank_sets(entries: list[Entry]) -> list[RankSet]:
    return [entry.ranks for entry in entries]


def _split_by_distance(entry: Entry, before: dict[int, Entry], recorded: RankSet) -> list[Entry]:
    """Return one entry for each distance that its ranks have come."""
    ranks_by_distance = defaultdict(list)
    for rank in entry.ranks:
        was_read = rank in before or rank in recorded
        distance = _total(before.get(rank), entry) if was_read else entry.moved
        ranks_by_distance[distance].append(rank)
    return [replace(entry, ranks=RankSet(ranks), moved=moved) for moved, ranks in ranks_by_distance.items()]


def _total(earlier: Entry | None, later: Entry) -> int:
    already = (earlier.moved or 0) if earlier else 0
    return max(already + calls_between(earlier, later), later.moved or 0)
