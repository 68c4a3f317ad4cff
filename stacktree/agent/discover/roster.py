"""The processes to sample, kept up to date as the job's processes come and go."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import NamedTuple

from stacktree.agent import proc
from stacktree.agent.discover import programs, ray_jobs, selection
from stacktree.agent.discover.children import Family, descendants
from stacktree.agent.discover.jobs import JobKey, groups_of, regroup_unranked
from stacktree.agent.discover.programs import Program
from stacktree.agent.discover.roles import MainStacks, Rank, Roles
from stacktree.agent.discover.zombies import dead_siblings
from stacktree.agent.parallel import gather
from stacktree.agent.proc import ProcessTable

_Population = set[tuple[int, int, str, bool]]


class RosterEntry(NamedTuple):
    """A rank, its job, and those of its descendants that are sampled."""

    rank: Rank
    group: JobKey
    children: tuple[Program, ...] = ()

    @property
    def pid(self) -> int:
        return self.rank.program.pid


class Scope(NamedTuple):
    """Which processes the user has asked for."""

    select: Callable[[ProcessTable], dict[int, str]]  # the roots of the selection, each with its Slurm step
    searched: bool = False  # nobody has said that they are one job
    # The processes, with their steps, among which the rest of a selected process's Ray job is looked for.
    around: Callable[[ProcessTable], dict[int, str]] | None = None
    by_pattern: bool = False  # then a step may be selected in part, and a driver that matches may be on another node


class Roster:
    def __init__(self, scope: Scope, main_stacks: MainStacks, patience: float, read_tables: bool = False) -> None:
        self._scope = scope
        self._main_stacks = main_stacks
        self._patience = patience
        self._read_tables = read_tables
        self._doubted: frozenset[int] = frozenset()
        self._population: _Population = set()
        self._families: dict[int, Family] = {}  # by the rank's pid
        self._other_pids: list[int] = []
        self.members: list[RosterEntry] = []
        self.others: list[proc.Stat] = []  # neither ranks, nor their descendants, nor Ray's daemons, nor our own
        self.started: dict[JobKey, set[int]] = defaultdict(set)
        self.unasked: set[JobKey] = set()  # outside the selection, but perhaps of the same Ray job

    def refresh(self, doubted: frozenset[int] = frozenset()) -> None:
        """Bring the members up to date. `doubted`: the pids whose rank may be wrong. Each is looked into once."""
        table = ProcessTable()
        roots = self._scope.select(table)
        asked = set(table.family(roots))
        if self._scope.around and ray_jobs.runs_here(table):
            roots |= self._rest_of_ray_jobs(table, asked, self._scope.around(table))
            roots = {pid: roots[pid] for pid in selection.by_pid(table, list(roots))}
        steps = selection.with_descendants(table, roots)
        population = _population(table, steps)
        if self._is_outdated(population, doubted):
            self._population = population
            self._doubted = doubted
            self._rebuild(table, list(roots), steps)
            self._note_unasked(steps.keys() - asked)
        self.members = [self._with_children(member) for member in self.members]
        self.others = [table.stats[pid] for pid in self._other_pids]

    def _is_outdated(self, population: _Population, doubted: frozenset[int]) -> bool:
        if population != self._population or doubted - self._doubted:
            return True
        # A process may learn its rank later, and a Ray worker's title changes with each task.
        return any(member.rank.claim is None or member.group.actor for member in self.members)

    def children_left_out(self, member: RosterEntry) -> int:
        return len(self._families[member.pid].members) - len(member.children)

    def _with_children(self, member: RosterEntry) -> RosterEntry:
        return member._replace(children=self._families[member.pid].choose())

    def _rest_of_ray_jobs(self, table: ProcessTable, asked: set[int], steps: dict[int, str]) -> dict[int, str]:
        """Return the drivers and workers that may be of one job with the selected processes, each with its step."""
        jobs = ray_jobs.jobs_of(table, steps, self._patience / 2)
        wanted = {jobs[pid] for pid in asked & jobs.keys()}
        if self._scope.by_pattern and not asked:
            wanted = set(jobs.values())
        return {pid: steps[pid] for pid in jobs.keys() - asked if jobs[pid] in wanted}

    def _note_unasked(self, added: set[int]) -> None:
        """`added`: the pids that are here only because they may be of the selection's Ray job."""
        asked = {member.group for member in self.members if member.pid not in added}
        self.unasked = {member.group for member in self.members} - asked

    def _rebuild(self, table: ProcessTable, roots: list[int], steps: dict[int, str]) -> None:
        parents = [table.stats[root].parent for root in roots]
        found = ray_jobs.without_inherited_ranks(self._inspect(table, [*steps, *parents]))
        ranks = Roles(table, found, self._main_stacks).ranks(roots) or _dead_roots(roots, found, steps)
        groups = groups_of(ranks, steps, found)
        if self._scope.searched:
            groups = regroup_unranked(ranks, groups)
        members = list(map(RosterEntry, ranks, groups))
        self._note_started(members, steps)
        members += self._departed(members)
        members += self._zombies(table, members, steps)
        self.members = members
        self._note_non_ranks(table, roots, found)

    def _note_non_ranks(self, table: ProcessTable, roots: list[int], found: dict[int, Program]) -> None:
        """Sort the processes that are no ranks into the ranks' families and the others."""
        pids = {member.pid for member in self.members}
        self._families = {pid: self._families.get(pid) or Family() for pid in pids}
        for member in self.members:
            self._families[member.pid].members = descendants(table, found, member.rank.program, pids)
        self._other_pids = []
        for pid in table.family(roots, skip=lambda pid: pid in pids or found[pid].agent):
            if not found[pid].front_end and not found[pid].ray:
                self._other_pids.append(pid)

    def _inspect(self, table: ProcessTable, pids: list[int]) -> dict[int, Program]:
        stats = [table.stats[pid] for pid in pids if pid in table.stats]
        found = gather(lambda stat: programs.inspect(stat, self._read_tables), stats, self._patience / 2)
        return {stat.pid: found.get(stat) or programs.guess(stat) for stat in stats}

    def _note_started(self, members: list[RosterEntry], steps: dict[int, str]) -> None:
        """Only a launcher inside the selection vouches for its ranks: the user may have named just a few."""
        for (program, claim), group, _ in members:
            whole_step = group.step and not self._scope.by_pattern
            launcher_is_selected = whole_step or program.stat.parent in steps
            if claim and launcher_is_selected:
                self.started[group].update(claim.started)

    def _departed(self, present: list[RosterEntry]) -> list[RosterEntry]:
        """Return the ranks that we saw earlier and that are dead or gone, until another process takes their place."""
        groups = {member.group for member in present}
        pids = {member.pid for member in present}
        places = {_place(member) for member in present}

        def has_departed(member: RosterEntry) -> bool:
            if member.pid in pids or _still_runs(member.rank.program):
                return False
            # A Ray job outlives its groups of actors, so those stay only while one of the group lives.
            if member.group.actor and member.group not in groups:
                return False
            if member.rank.claim is None:
                return not present
            return _place(member) not in places

        return list(filter(has_departed, self.members))

    def _zombies(self, table: ProcessTable, members: list[RosterEntry], steps: dict[int, str]) -> list[RosterEntry]:
        """Return the selected ranks that died before we first saw them."""
        ranks_by_group = defaultdict(list)
        for member in members:
            if not member.group.actor:
                ranks_by_group[member.group].append(member.rank)
        unknown = steps.keys() - {member.pid for member in members}
        found = []
        for group, ranks in ranks_by_group.items():
            zombies = dead_siblings(table, ranks, self.started[group])
            found += [RosterEntry(zombie, group) for zombie in zombies if zombie.program.pid in unknown]
        return found


def _population(table: ProcessTable, pids: Iterable[int]) -> _Population:
    """Return a value that changes when one of the processes starts, ends or runs another program."""
    stats = [table.stats[pid] for pid in pids]
    return {(stat.pid, stat.born, stat.name, stat.dead) for stat in stats}


def _dead_roots(roots: list[int], found: dict[int, Program], steps: dict[int, str]) -> list[Rank]:
    outside_slurm = [found[root] for root in roots if not steps[root]]
    return [Rank(program, None) for program in outside_slurm if program.stat.dead]


def _place(member: RosterEntry) -> tuple[str, int] | None:
    """Return its Slurm step and its rank, if that is known."""
    claim = member.rank.claim
    return (member.group.step, claim.rank) if claim else None


def _still_runs(program: Program) -> bool:
    now = proc.stat(program.pid)
    return now is not None and now.born == program.stat.born and not now.dead
