"""A rank's descendants, and which of them to sample when there are too many."""

from __future__ import annotations

from collections.abc import Hashable

from stacktree.agent import proc
from stacktree.agent.discover.programs import Program
from stacktree.agent.sample import threads
from stacktree.agent.variety import most_varied

MAX_CHILDREN = 32  # of each rank


def descendants(
    table: proc.ProcessTable, programs: dict[int, Program], rank: Program, ranks: set[int]
) -> list[Program]:
    """Return the rank's descendants that are neither ranks, nor Ray's, nor our own."""

    def is_foreign(pid: int) -> bool:
        if pid in ranks or pid not in programs:
            return True
        program = programs[pid]
        return program.agent or program.front_end or program.ray is not None

    return [programs[pid] for pid in table.family(table.children[rank.pid], is_foreign)]


class Family:
    """One rank's descendants. It remembers which of them have run, and which were sampled before."""

    def __init__(self) -> None:
        self.members: list[Program] = []
        self._pulses: dict[int, threads.Pulse | None] = {}
        self._have_run: set[int] = set()
        self._kept: set[int] = set()

    def choose(self) -> tuple[Program, ...]:
        """Return the ones to sample now."""
        members = self.members
        if len(members) > MAX_CHILDREN:
            self._note_who_ran()
            behaviours = [self._behaviour(child) for child in members]
            earlier = [index for index, child in enumerate(members) if child.pid in self._kept]
            members = [members[index] for index in most_varied(behaviours, MAX_CHILDREN, earlier)]
        self._kept = {child.pid for child in members}
        return tuple(members)

    def _note_who_ran(self) -> None:
        """A child that is being sampled stays marked, so that its samples are not cut off when it rests."""
        earlier = self._pulses
        self._pulses = {child.pid: threads.pulse(child.pid, child.pid) for child in self.members}
        ran = {pid for pid, pulse in self._pulses.items() if earlier.get(pid, pulse) != pulse}
        self._have_run = ran | (self._have_run & self._kept)

    def _behaviour(self, child: Program) -> Hashable:
        now = threads.activity(child.pid, child.pid)
        if now is None:
            return None
        return child.label, now.pulse.state, now.wchan, child.pid in self._have_run
