"""The processes to sample, kept up to date as the job's processes come and go."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from typing import NamedTuple

from stacktree.agent import proc
from stacktree.agent.discover import programs
from stacktree.agent.discover.children import Family, descendants
from stacktree.agent.discover.jobs import Group, groups_of, set_apart
from stacktree.agent.discover.programs import Program
from stacktree.agent.discover.roles import MainStacks, Rank, Roles, dead_siblings
from stacktree.agent.limits import gather
from stacktree.agent.proc import Table


class Member(NamedTuple):
    rank: Rank
    group: Group
    children: tuple[Program, ...] = ()


class Scope(NamedTuple):
    select: Callable[[Table], dict[int, str]]  # the roots of the selection, each with its Slurm step
    searched: bool = False  # nobody has said that they are one job
    whole_steps: bool = True


class Roster:
    def __init__(self, scope: Scope, main_stacks: MainStacks, patience: float, read_tables: bool = False) -> None:
        self._scope = scope
        self._main_stacks = main_stacks
        self._patience = patience
        self._read_tables = read_tables
        self._doubted: frozenset[int] = frozenset()
        self._population: set[tuple[int, int, str, bool]] = set()
        self._families: dict[int, Family] = {}  # by the rank's pid
        self._other_pids: list[int] = []
        self.members: list[Member] = []
        self.others: list[proc.Stat] = []  # neither ranks, nor their descendants, nor our own
        self.started: dict[Group, set[int]] = defaultdict(set)

    def refresh(self, doubted: frozenset[int] = frozenset()) -> None:
        """`doubted`: the pids whose rank may be wrong. Each is looked into once."""
        table = Table()
        roots = self._scope.select(table)
        steps = {pid: step for root, step in roots.items() for pid in table.family([root])}
        stats = [table.stats[pid] for pid in steps]
        population = {(stat.pid, stat.born, stat.name, stat.dead) for stat in stats}
        all_numbered = all(member.rank.claim for member in self.members)
        if population != self._population or not all_numbered or not doubted <= self._doubted:
            self._population, self._doubted = population, doubted
            self._rebuild(table, list(roots), steps)
        self.members = [self._with_children(member) for member in self.members]
        self.others = [table.stats[pid] for pid in self._other_pids]

    def children_left_out(self, member: Member) -> int:
        return len(self._families[member.rank.program.pid].members) - len(member.children)

    def _with_children(self, member: Member) -> Member:
        return member._replace(children=self._families[member.rank.program.pid].choose())

    def _rebuild(self, table: Table, roots: list[int], steps: dict[int, str]) -> None:
        found = self._inspect(table, [*steps, *(table.stats[root].parent for root in roots)])
        ranks = Roles(table, found, self._main_stacks).ranks(roots)
        ranks = ranks or [Rank(found[root], None) for root in roots if found[root].stat.dead and not steps[root]]
        groups = groups_of(ranks, steps, found)
        members = list(map(Member, ranks, set_apart(ranks, groups) if self._scope.searched else groups))
        self._note_started(members, steps)
        members += self._departed(members)
        members += self._zombies(table, members, steps)
        pids = {member.rank.program.pid for member in members}
        self.members = members
        self._families = {pid: self._families.get(pid) or Family() for pid in pids}
        for member in members:
            program = member.rank.program
            self._families[program.pid].members = descendants(table, found, program, pids)
        outside = table.family(roots, lambda pid: pid in pids or found[pid].agent)
        self._other_pids = [pid for pid in outside if not found[pid].front_end]

    def _inspect(self, table: Table, pids: list[int]) -> dict[int, Program]:
        stats = [table.stats[pid] for pid in pids if pid in table.stats]
        found = gather(lambda stat: programs.inspect(stat, self._read_tables), stats, self._patience / 2)
        return {stat.pid: found.get(stat) or programs.guess(stat) for stat in stats}

    def _note_started(self, members: list[Member], steps: dict[int, str]) -> None:
        """Only a launcher inside the selection vouches for its ranks: the user may have named just a few."""
        for (program, claim), group, _ in members:
            if claim and ((group.step and self._scope.whole_steps) or program.stat.parent in steps):
                self.started[group].update(claim.started)

    def _departed(self, present: list[Member]) -> list[Member]:
        """Ranks that we saw earlier stay, dead or gone, until another process takes their place."""
        pids = {member.rank.program.pid for member in present}
        places = {(each.group.step, each.rank.claim.rank) for each in present if each.rank.claim}
        return [
            member
            for member in self.members
            if member.rank.program.pid not in pids
            and not _still_runs(member.rank.program)
            and ((member.group.step, member.rank.claim.rank) not in places if member.rank.claim else not present)
        ]

    def _zombies(self, table: Table, members: list[Member], steps: dict[int, str]) -> list[Member]:
        known = {member.rank.program.pid for member in members}
        return [
            Member(zombie, group)
            for group in dict.fromkeys(member.group for member in members)
            for zombie in dead_siblings(
                table, [each.rank for each in members if each.group == group], self.started[group]
            )
            if zombie.program.pid not in known and zombie.program.pid in steps
        ]


def _still_runs(program: Program) -> bool:
    now = proc.stat(program.pid)
    return now is not None and now.born == program.stat.born and not now.dead
