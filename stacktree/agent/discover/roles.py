"""Telling ranks from their launchers, wrappers, workers and orphans, by their claims and their family."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import NamedTuple

from stacktree.agent.discover import claims, ray, standings
from stacktree.agent.discover.claims import Claim
from stacktree.agent.discover.programs import Program
from stacktree.agent.discover.search import lineage
from stacktree.agent.proc import Table
from stacktree.agent.sample.pyspy import Stack

MainStacks = Callable[[list[int]], dict[int, Stack]]


class Rank(NamedTuple):
    program: Program
    claim: Claim | None  # None: a top-level Python process of unknown rank


class Roles:
    def __init__(self, table: Table, programs: Mapping[int, Program], main_stacks: MainStacks) -> None:
        """`programs` covers the selection and the parents of its roots."""
        self._table = table
        self._programs = programs
        self._main_stacks = main_stacks
        self._claims = claims.from_outside(programs.values())
        self._around_ray = _with_ancestors([program for program in programs.values() if program.ray], programs)

    def ranks(self, roots: list[int]) -> list[Rank]:
        """torch's own numbers have the last word. Launchers' come first, since they also cover ranks without tables."""
        found = self._claimed(roots)
        selected = set(self._table.family(roots))
        true = standings.from_tables(
            {pid: self._programs[pid] for pid in self._programs.keys() & selected}, self._claims
        )
        numbers = {rank.program.pid: rank.claim.rank for rank in found if rank.claim}
        if any(numbers.get(pid) != claim.rank for pid, claim in true.items()):
            self._claims |= true
            found = self._claimed(roots)
        return [_with_world(rank, true.get(rank.program.pid)) for rank in found]

    def _claimed(self, roots: list[int]) -> list[Rank]:
        found = [rank for root in roots for rank in self._under(root)]
        if not any(rank.claim for rank in found):
            found = self._numbered(found, found[0].program.env if found else {}, None) or found
        return self._without_orphans(found) + self._in_ray(roots)

    def _in_ray(self, roots: list[int]) -> list[Rank]:
        """Return Ray's drivers, and its workers that have a rank, an actor or a task."""
        found = []
        for pid in self._table.family(roots):
            program, claim = self._programs[pid], self._claims.get(pid)
            if program.ray and program.ray.kind != "daemon" and (claim or program.actor != ray.IDLE):
                found.append(Rank(program, claim))
        return found

    def _under(self, pid: int) -> list[Rank]:
        """The ranks among a process and its descendants."""
        program = self._programs.get(pid)
        if program is None or program.agent or program.stat.dead or self._lost_its_parent(program):
            return []
        below = [rank for child in self._table.children[pid] for rank in self._under(child)]
        if program.helper or program.front_end:
            return below
        if program.launcher:
            return self._launched(program, below)
        me = Rank(program, self._claims.get(pid))
        if program.ray or (pid in self._around_ray and not program.standing):
            return self._started_beside_ray(program, below)
        others = [rank for rank in below if rank.claim and rank.claim.departs_from(me.claim)]
        heirs = [rank for rank in below if rank not in others and rank.program.python and not rank.program.loader]
        if others and not _only_helps(others, program):
            return others + self._beside(me, others, heirs)
        return self._workers(me, heirs) or self._doing_the_work(me, heirs)

    def _started_beside_ray(self, parent: Program, below: list[Rank]) -> list[Rank]:
        """Ray's processes and their wrappers are no ranks of this kind, but may start some, as with torchrun."""
        inherited = self._claims.get(parent.pid)
        return [rank for rank in below if rank.claim and _is_own(rank.claim, inherited)]

    def _launched(self, launcher: Program, below: list[Rank]) -> list[Rank]:
        """A launcher that has started nothing yet is all there is to see, but its claim is no rank."""
        inherited = self._claims.get(launcher.pid)
        ranks = [rank for rank in below if rank.program.python or (rank.claim and rank.claim.departs_from(inherited))]
        return ranks if ranks or launcher.pid in self._around_ray else [Rank(launcher, None)]

    def _beside(self, me: Rank, others: list[Rank], heirs: list[Rank]) -> list[Rank]:
        """Who else counts, when a process has started ranks."""
        peers = [rank.claim for rank in others if rank.claim]
        twins = [heir for heir in heirs if any(_born_alike(heir.program, rank.program) for rank in others)]
        if me.claim is None or (me.claim.source, me.claim.world) != (peers[0].source, peers[0].world):
            return [Rank(twin.program, None) for twin in twins]
        if any(peer.rank == me.claim.rank for peer in peers):
            return []
        if not me.program.python:
            return _likeliest(heirs)
        return _likeliest(twins) or [me]  # as with Lightning, where rank 0 starts the others

    def _workers(self, me: Rank, heirs: list[Rank]) -> list[Rank]:
        """Children that were told their rank as an argument, unless a launcher has given out the ranks already."""
        if me.claim and (me.claim.run or me.claim.local_rank or len(me.claim.started) > 1):
            return []
        found = self._numbered(heirs, me.program.env, me.claim) if me.program.python else []
        return found if len(found) > 1 else []

    def _numbered(self, siblings: list[Rank], env: Mapping[str, str], parent: Claim | None) -> list[Rank]:
        stacks = self._main_stacks([rank.program.pid for rank in siblings if not rank.program.launcher])
        found = claims.from_frames(stacks, env, parent)
        return [Rank(rank.program, found.get(rank.program.pid)) for rank in siblings] if found else []

    def _doing_the_work(self, me: Rank, heirs: list[Rank]) -> list[Rank]:
        """The process itself, unless it is only a wrapper."""
        if me.program.python:
            heirs = [] if me.program.communicates else [heir for heir in heirs if _does_own_work(heir.program)]
        if heirs:
            return _likeliest(heirs) if me.claim and all(heir.claim for heir in heirs) else heirs
        return [me] if me.program.python or me.claim else []

    def _lost_its_parent(self, program: Program) -> bool:
        """A Python worker whose parent cannot have started it was adopted when its own parent died."""
        if not (program.python and (program.stat.forked or program.spawned) and program.pid in self._claims):
            return False
        parent = self._programs.get(program.stat.parent)
        return parent is None or not parent.python or parent.front_end or (parent.launcher and program.stat.forked)

    def _without_orphans(self, found: list[Rank]) -> list[Rank]:
        """What a dead rank of torchrun had started keeps its claim, but no longer descends from torchrun."""
        launchers = [pid for pid, program in self._programs.items() if program.launcher]
        launched = set(self._table.family(launchers))
        runs = {rank.claim.run for rank in found if rank.claim and rank.program.pid in launched} - {""}
        return [rank for rank in found if rank.program.pid in launched or not (rank.claim and rank.claim.run in runs)]


def _with_ancestors(some: list[Program], programs: Mapping[int, Program]) -> set[int]:
    return {ancestor.pid for program in some for ancestor in lineage(program, programs)}


def _is_own(claim: Claim, inherited: Claim | None) -> bool:
    """Slurm's number under Ray is that of the node."""
    return claim.source != claims.Source.SLURM and claim.departs_from(inherited)


def _with_world(rank: Rank, true: Claim | None) -> Rank:
    if true and rank.claim and rank.claim.rank == true.rank:
        return Rank(rank.program, rank.claim._replace(world=true.world))
    return rank


def _born_alike(one: Program, other: Program) -> bool:
    def birth(program: Program) -> tuple[int, bool, bool, str]:
        return program.stat.parent, program.stat.forked, program.spawned, program.script

    return birth(one) == birth(other)


def _does_own_work(program: Program) -> bool:
    return program.communicates and not program.stat.forked and not program.spawned


def _only_helps(claimants: list[Rank], parent: Program) -> bool:
    """A worker's subprocesses can show the rank that we cannot see in the worker itself."""
    worker = parent.python and (parent.spawned or parent.stat.forked)
    one_rank = len({rank.claim.rank for rank in claimants if rank.claim}) == 1
    return worker and one_rank and not any(_does_own_work(rank.program) for rank in claimants)


def _likeliest(rivals: list[Rank]) -> list[Rank]:
    """Of processes with one claim, such as a trainer and a monitor under one shell."""
    return sorted(rivals, key=lambda rank: (rank.program.communicates, rank.program.stat.resident))[-1:]


def dead_siblings(table: Table, ranks: list[Rank], started: set[int]) -> list[Rank]:
    """Zombies beside the ranks of one job. They have lost their environment, so they get the ranks left over."""
    known = [rank.claim for rank in ranks if rank.claim]
    if not known:
        return []
    parents = sorted({rank.program.stat.parent for rank in ranks})
    zombies = [table.stats[pid] for parent in parents for pid in table.children[parent] if table.stats[pid].dead]
    expected = started or set(range(len(known) + len(zombies)))
    taken = {claim.rank for claim in known}
    if not started and (not taken <= expected or known[0].world not in (None, len(expected))):
        return []
    spare = sorted(expected - taken)
    if len(spare) != len(zombies):
        return [Rank(Program(zombie), None) for zombie in zombies] if spare else []
    if not started and known[0].world is None and any(rank > max(taken) for rank in spare):
        return [Rank(Program(zombie), None) for zombie in zombies if zombie.exit_status]  # perhaps only helpers
    # Launchers start their ranks in order.
    deduced = (known[0]._replace(rank=rank, local_rank=sorted(expected).index(rank)) for rank in spare)
    return [Rank(Program(zombie), claim) for zombie, claim in zip(zombies, deduced)]
