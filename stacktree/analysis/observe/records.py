"""What the ledger says of each rank as a whole."""

from __future__ import annotations

from typing import NamedTuple

from stacktree.model.recorders import Ledger


class Record(NamedTuple):
    idle: bool = False  # it is known to have no unfinished call
    moved: bool = False  # it finished calls between the first and the last read
    steady: bool = False  # it was read twice, and finished none


class Records:
    def __init__(self, ledger: Ledger) -> None:
        self.recorded = set(ledger.recorded)
        self.moving: set[int] = set()
        self.read_twice: set[int] = set()
        busy: set[int] = set()
        for entry in ledger.entries:
            if entry.moved:
                self.moving.update(entry.ranks)
            if entry.moved is not None:
                self.read_twice.update(entry.ranks)
            if any(call.oldest for call in entry.calls):
                busy.update(entry.ranks)
        self.idle = self.recorded - busy

    def of(self, rank: int | None) -> Record:
        moved = rank in self.moving
        return _RECORDS[rank in self.idle, moved, rank in self.read_twice and not moved]


_BOTH = (False, True)
_RECORDS = {(idle, moved, steady): Record(idle, moved, steady) for idle in _BOTH for moved in _BOTH for steady in _BOTH}
