"""What the Flight Recorder and RAS say of each rank as a whole."""

from __future__ import annotations

from itertools import product
from typing import NamedTuple

from stacktree.model.recorders import Ledger


class CallStatus(NamedTuple):
    """How one rank's calls stand. All is False for a rank that has no record."""

    idle: bool = False  # it is known to have no unfinished call
    moved: bool = False  # it finished calls between the first and the last read
    steady: bool = False  # it was read twice, and finished none

    @property
    def stuck_in_call(self) -> bool:
        """Whether it had a call to finish, and finished none between the reads."""
        return self.steady and not self.idle


# Made once, since `of` runs for every rank.
_STATUSES = {flags: CallStatus(*flags) for flags in product((False, True), repeat=len(CallStatus._fields))}


class CallStatuses:
    """The ranks of a ledger, by how their calls stand."""

    def __init__(self, ledger: Ledger) -> None:
        self.recorded = set(ledger.recorded)
        self.moving: set[int] = set()
        self.read_twice: set[int] = set()
        in_a_call: set[int] = set()
        for entry in ledger.entries:
            if entry.moved:
                self.moving.update(entry.ranks)
            if entry.moved is not None:
                self.read_twice.update(entry.ranks)
            if any(call.oldest for call in entry.calls):
                in_a_call.update(entry.ranks)
        self.idle = self.recorded - in_a_call

    def of(self, rank: int | None) -> CallStatus:
        idle = rank in self.idle
        moved = rank in self.moving
        steady = rank in self.read_twice and not moved
        return _STATUSES[idle, moved, steady]
