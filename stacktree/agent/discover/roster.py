"""The processes to sample, kept up to date as the job's processes come and go."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from typing import NamedTuple

from stacktree.agent import proc
from stacktree.agent.discover import programs, ray_jobs, selection
from stacktree.agent.discover.children import Family, descendants
from stacktree.agent.discover.jobs import Group, groups_of, set_apart
from stacktree.agent.discover.programs import Program
from stacktree.agent.discover.roles import MainStacks, Rank, Roles, dead_siblings
from stacktree.agent.parallel import gather
from stacktree.agent.proc import Table


class Member(NamedTuple):
    rank: Rank
    group: Group
    children: tuple[Program, ...] = ()


class Scope(NamedTuple):
    select: Callable[[Table], dict[int, str]]  # the roots of the selection, each with its Slurm step
    searched: bool = False  # nobody has said that they are one job
    # The processes, with their steps, among which the rest of a selected process's Ray job is looked for.
    around: Callable[[Table], dict[int, str]] | None = None
    by_pattern: bool = False  # then a step may be selected in part, and a driver that matches may be on another node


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
        self.others: list[proc.Stat] = []  # neither ranks, nor their descendants, nor Ray's daemons, nor our own
        self.started: dict[Group, set[int]] = defaultdict(set)
        self.unasked: set[Group] = set()  # outside the selection, but perhaps of the same Ray job

    def refresh(self, doubted: frozenset[int] = frozenset()) -> None:
        """`doubted`: the pids whose rank may be wrong. Each is looked into once."""
        table = Table()
        roots = self._scope.select(table)
        asked = set(table.family(roots))
        if self._scope.around and ray_jobs.runs_here(table):
            roots |= self._rest_of_ray_jobs(table, asked, self._scope.around(table))
            roots = {pid: roots[pid] for pid in selection.by_pid(table, list(roots))}
        steps = selection.with_descendants(table, roots)
        stats = [table.stats[pid] for pid in steps]
        population = {(stat.pid, stat.born, stat.name, stat.dead) for stat in stats}
        # A Ray worker's title changes with each task.
        settled = all(member.rank.claim and not member.group.actor for member in self.members)
        if population != self._population or not settled or not doubted <= self._doubted:
            self._population, self._doubted = population, doubted
            self._rebuild(table, list(roots), steps)
            self._note_unasked(asked, steps)
        self.members = [self._with_children(member) for member in self.members]
        self.others = [table.stats[pid] for pid in self._other_pids]

    def children_left_out(self, member: Member) -> int:
        return len(self._families[member.rank.program.pid].members) - len(member.children)

    def _with_children(self, member: Member) -> Member:
        return member._replace(children=self._families[member.rank.program.pid].choose())

    def _rest_of_ray_jobs(self, table: Table, asked: set[int], steps: dict[int, str]) -> dict[int, str]:
        """Return the drivers and workers that may be of one job with the selected processes, each with its step."""
        jobs = ray_jobs.jobs_of(table, steps, self._patience / 2)
        wanted = {jobs[pid] for pid in asked & jobs.keys()}
        if self._scope.by_pattern and not asked:
            wanted = set(jobs.values())
        return {pid: steps[pid] for pid in jobs.keys() - asked if jobs[pid] in wanted}

    def _note_unasked(self, asked: set[int], present: dict[int, str]) -> None:
        added = present.keys() - asked
        self.unasked = {member.group for member in self.members}
        self.unasked -= {member.group for member in self.members if member.rank.program.pid not in added}

    def _rebuild(self, table: Table, roots: list[int], steps: dict[int, str]) -> None:
        found = self._inspect(table, [*steps, *(table.stats[root].parent for root in roots)])
        found = ray_jobs.without_inherited_ranks(found)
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
        self._other_pids = [pid for pid in outside if not (found[pid].front_end or found[pid].ray)]

    def _inspect(self, table: Table, pids: list[int]) -> dict[int, Program]:
        stats = [table.stats[pid] for pid in pids if pid in table.stats]
        found = gather(lambda stat: programs.inspect(stat, self._read_tables), stats, self._patience / 2)
        return {stat.pid: found.get(stat) or programs.guess(stat) for stat in stats}

    def _note_started(self, members: list[Member], steps: dict[int, str]) -> None:
        """Only a launcher inside the selection vouches for its ranks: the user may have named just a few."""
        for (program, claim), group, _ in members:
            if claim and ((group.step and not self._scope.by_pattern) or program.stat.parent in steps):
                self.started[group].update(claim.started)

    def _departed(self, present: list[Member]) -> list[Member]:
        """Ranks that we saw earlier stay, dead or gone, until another process takes their place.

        A Ray job outlives its groups of actors, so those stay only while one of the group lives.
        """
        groups = {member.group for member in present}
        pids = {member.rank.program.pid for member in present}
        places = {(each.group.step, each.rank.claim.rank) for each in present if each.rank.claim}
        return [
            member
            for member in self.members
            if member.rank.program.pid not in pids
            and (member.group in groups or not member.group.actor)
            and not _still_runs(member.rank.program)
            and ((member.group.step, member.rank.claim.rank) not in places if member.rank.claim else not present)
        ]

    def _zombies(self, table: Table, members: list[Member], steps: dict[int, str]) -> list[Member]:
        known = {member.rank.program.pid for member in members}
        return [
            Member(zombie, group)
            for group in dict.fromkeys(member.group for member in members if not member.group.actor)
            for zombie in dead_siblings(
                table, [each.rank for each in members if each.group == group], self.started[group]
            )
            if zombie.program.pid not in known and zombie.program.pid in steps
        ]


def _still_runs(program: Program) -> bool:
    now = proc.stat(program.pid)
    return now is not None and now.born == program.stat.born and not now.dead
