"""Telling ranks from their launchers, wrappers, workers and orphans, by their claims and their family."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import NamedTuple

from stacktree.agent.discover import arguments, claims, ray, standings
from stacktree.agent.discover.claims import Claim
from stacktree.agent.discover.programs import Program
from stacktree.agent.discover.search import lineage
from stacktree.agent.proc import ProcessTable
from stacktree.agent.sample.pyspy import Stack

MainStacks = Callable[[list[int]], dict[int, Stack]]


class Rank(NamedTuple):
    program: Program
    claim: Claim | None  # None: a top-level Python process of unknown rank


class Roles:
    def __init__(self, table: ProcessTable, programs: Mapping[int, Program], main_stacks: MainStacks) -> None:
        """`programs` covers the selection and the parents of its roots."""
        self._table = table
        self._programs = programs
        self._main_stacks = main_stacks
        self._claims = claims.from_outside(programs.values())
        self._ray_and_ancestors: set[int] = set()
        for program in programs.values():
            if program.ray:
                self._ray_and_ancestors.update(ancestor.pid for ancestor in lineage(program, programs))

    def ranks(self, roots: list[int]) -> list[Rank]:
        """Return the ranks among the roots and their descendants.

        torch's own numbers have the last word. Launchers' come first, since they also cover ranks without tables.
        """
        found = self._by_claims(roots)
        selected = self._programs.keys() & self._table.family(roots)
        from_tables = standings.from_tables({pid: self._programs[pid] for pid in selected}, self._claims)
        numbers = {rank.program.pid: rank.claim.rank for rank in found if rank.claim}
        if any(numbers.get(pid) != claim.rank for pid, claim in from_tables.items()):
            self._claims |= from_tables
            found = self._by_claims(roots)
        return [_with_world(rank, from_tables.get(rank.program.pid)) for rank in found]

    def _by_claims(self, roots: list[int]) -> list[Rank]:
        found = self._under_all(roots)
        if not claims_of(found):
            env = found[0].program.env if found else {}
            found = self._numbered_by_frames(found, env, None) or found
        return self._without_orphans(found) + self._in_ray(roots)

    def _in_ray(self, roots: list[int]) -> list[Rank]:
        """Return Ray's drivers, and its workers that have a rank, an actor or a task."""
        found = []
        for pid in self._table.family(roots):
            program = self._programs[pid]
            if program.ray is None or program.ray.kind == "daemon":
                continue
            claim = self._claims.get(pid)
            if claim or program.actor != ray.IDLE:
                found.append(Rank(program, claim))
        return found

    def _under_all(self, pids: list[int]) -> list[Rank]:
        return [rank for pid in pids for rank in self._under(pid)]

    def _under(self, pid: int) -> list[Rank]:
        """Return the ranks among a process and its descendants."""
        program = self._programs.get(pid)
        if program is None or self._is_ignored(program):
            return []
        below = self._under_all(self._table.children[pid])
        if program.helper or program.front_end:
            return below
        process = Rank(program, self._claims.get(pid))
        if program.launcher:
            return self._under_launcher(process, below)
        if program.ray or self._only_wraps_ray(program):
            return _started_beside_ray(process, below)
        return self._under_ordinary(process, below)

    def _is_ignored(self, program: Program) -> bool:
        return program.agent or program.stat.dead or self._lost_its_parent(program)

    def _only_wraps_ray(self, program: Program) -> bool:
        return program.pid in self._ray_and_ancestors and not program.standing

    def _under_launcher(self, launcher: Rank, below: list[Rank]) -> list[Rank]:
        """Return the ranks that it has started. While it has none it stands in for them, without its own claim."""

        def is_rank(rank: Rank) -> bool:
            return rank.program.python or _has_own_claim(rank, launcher)

        started = list(filter(is_rank, below))
        if started or launcher.program.pid in self._ray_and_ancestors:
            return started
        return [Rank(launcher.program, None)]

    def _under_ordinary(self, parent: Rank, below: list[Rank]) -> list[Rank]:
        """Return the ranks for a process that may be a rank, or may have started ranks, or both."""
        started = []  # with a claim of their own
        heirs = []  # Python processes that have inherited their claim, or have none
        for rank in below:
            if _has_own_claim(rank, parent):
                started.append(rank)
            elif rank.program.python and not rank.program.loader:
                heirs.append(rank)
        if started and not _only_help(started, parent.program):
            return started + _peers_of_started(parent, started, heirs)
        return self._spawned_workers(parent, heirs) or _doing_the_work(parent, heirs)

    def _spawned_workers(self, parent: Rank, heirs: list[Rank]) -> list[Rank]:
        """Return the children that were told their rank as an argument."""
        if not parent.program.python or _launcher_gave_out_ranks(parent.claim):
            return []
        found = self._numbered_by_frames(heirs, parent.program.env, parent.claim)
        return found if len(found) > 1 else []

    def _numbered_by_frames(self, siblings: list[Rank], env: Mapping[str, str], parent: Claim | None) -> list[Rank]:
        stacks = self._main_stacks([rank.program.pid for rank in siblings if not rank.program.launcher])
        found = arguments.from_frames(stacks, env, parent)
        if not found:
            return []
        return [Rank(rank.program, found.get(rank.program.pid)) for rank in siblings]

    def _lost_its_parent(self, program: Program) -> bool:
        """Return whether it is a worker whose parent cannot have started it. It was adopted when its own died."""
        if not _is_worker(program) or program.pid not in self._claims:
            return False
        parent = self._programs.get(program.stat.parent)
        if parent is None or not parent.python:
            return True
        return parent.front_end or (parent.launcher and program.stat.forked)

    def _without_orphans(self, found: list[Rank]) -> list[Rank]:
        """Drop what a dead rank of torchrun had started. It keeps its claim, but no longer descends from torchrun."""
        launchers = [pid for pid, program in self._programs.items() if program.launcher]
        launched = set(self._table.family(launchers))
        runs = {_run_of(rank) for rank in found if rank.program.pid in launched} - {""}

        def is_orphan(rank: Rank) -> bool:
            return rank.program.pid not in launched and _run_of(rank) in runs

        return [rank for rank in found if not is_orphan(rank)]


def _started_beside_ray(parent: Rank, below: list[Rank]) -> list[Rank]:
    """Return the ranks that one of Ray's processes or their wrappers has started, as with torchrun.

    The parent itself is no rank of this kind.
    """

    def is_rank(rank: Rank) -> bool:
        if rank.claim and rank.claim.source == claims.Source.SLURM:  # under Ray that is the number of the node
            return False
        return _has_own_claim(rank, parent)

    return list(filter(is_rank, below))


def _peers_of_started(parent: Rank, started: list[Rank], heirs: list[Rank]) -> list[Rank]:
    """Return which of a process and its heirs are ranks too, when it has started ranks."""
    peers = claims_of(started)
    twins = _started_alike(heirs, started)
    claim = parent.claim
    if claim is None or (claim.source, claim.world) != (peers[0].source, peers[0].world):
        return [Rank(twin.program, None) for twin in twins]
    if any(peer.rank == claim.rank for peer in peers):
        return []
    if not parent.program.python:
        return _likeliest(heirs)
    return _likeliest(twins) or [parent]  # as with Lightning, where rank 0 starts the others


def _doing_the_work(parent: Rank, heirs: list[Rank]) -> list[Rank]:
    """Return the process itself or, if it is only a wrapper, the heirs that it wraps."""
    if parent.program.python:
        wrapped = [heir for heir in heirs if _does_own_work(heir.program)]
        if parent.program.communicates or not wrapped:
            return [parent]
        return _one_per_claim(parent, wrapped)
    if heirs:
        return _one_per_claim(parent, heirs)
    return [parent] if parent.claim else []


def _one_per_claim(wrapper: Rank, heirs: list[Rank]) -> list[Rank]:
    """Return the likeliest heir if they all have their wrapper's claim, and otherwise all of them."""
    all_have_claims = all(heir.claim for heir in heirs)
    return _likeliest(heirs) if wrapper.claim and all_have_claims else heirs


def claims_of(ranks: list[Rank]) -> list[Claim]:
    return [rank.claim for rank in ranks if rank.claim]


def _run_of(rank: Rank) -> str:
    return rank.claim.run if rank.claim else ""


def _has_own_claim(rank: Rank, parent: Rank) -> bool:
    return rank.claim is not None and rank.claim.departs_from(parent.claim)


def _launcher_gave_out_ranks(claim: Claim | None) -> bool:
    if claim is None:
        return False
    return bool(claim.run or claim.local_rank or len(claim.started) > 1)


def _with_world(rank: Rank, from_tables: Claim | None) -> Rank:
    """Return the rank with the world size from torch's tables, if those agree on its number."""
    if from_tables is None or rank.claim is None:
        return rank
    if rank.claim.rank != from_tables.rank:
        return rank
    return Rank(rank.program, rank.claim._replace(world=from_tables.world))


def _started_alike(candidates: list[Rank], models: list[Rank]) -> list[Rank]:
    origins = {_origin(rank.program) for rank in models}
    return [rank for rank in candidates if _origin(rank.program) in origins]


def _origin(program: Program) -> tuple[int, bool, bool, str]:
    """Return what processes share if they were started in the same way."""
    return program.stat.parent, program.stat.forked, program.spawned, program.script


def _is_worker(program: Program) -> bool:
    return program.python and (program.stat.forked or program.spawned)


def _does_own_work(program: Program) -> bool:
    return program.communicates and not program.stat.forked and not program.spawned


def _only_help(started: list[Rank], parent: Program) -> bool:
    """Return whether they are mere subprocesses of a worker. Those can show the rank that we cannot see in it."""
    numbers = {claim.rank for claim in claims_of(started)}
    if not _is_worker(parent) or len(numbers) != 1:
        return False
    return not any(_does_own_work(rank.program) for rank in started)


def _likeliest(rivals: list[Rank]) -> list[Rank]:
    """Return the one rank, if any, among processes with one claim, such as a trainer and a monitor under one shell."""
    return sorted(rivals, key=lambda rank: (rank.program.communicates, rank.program.stat.resident))[-1:]
