"""Which of the groups of ranks that the nodes found make up one job.

Each Slurm step has its own rank 0, yet several steps can be one job: one srun per node, or mpirun's own node and
its daemons' nodes.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

from stacktree.fanout.wire import JobKey
from stacktree.model.ranks import RankSet


class Example(NamedTuple):
    """One process of a group, by which the user can recognise the group."""

    host: str = ""
    pid: int = 0
    label: str = ""


@dataclass
class Tally:
    """What all nodes together found of one group."""

    ranks: list[int] = field(default_factory=list)
    hosts: list[str] = field(default_factory=list)
    pythons: int = 0  # how many of its processes are Python
    example: Example = field(default_factory=Example)
    asked: bool = False  # the user's target selects some of its processes
    in_task: bool = False  # some of its Ray actors are running a task


@dataclass
class Candidate:
    """Groups that make up one job, which may be the one that the user means."""

    groups: dict[JobKey, Tally]
    ranks: RankSet
    example: Example
    pythons: int
    unnumbered: set[JobKey] = field(default_factory=set)  # their numbers are not this job's ranks
    companions: dict[JobKey, Tally] = field(default_factory=dict)  # the rest of its Ray job
    siblings: list[Candidate] = field(default_factory=list)  # those of the companions that have ranks of their own

    @property
    def steps(self) -> list[str]:
        steps = {group.step for group in self.groups | self.companions}
        return sorted(steps, key=lambda step: (len(step), step))

    @property
    def numbered(self) -> list[JobKey]:
        return [group for group in self.groups if group not in self.unnumbered]

    @property
    def world(self) -> int | None:
        """The world size that its groups state. None if they state none, or if a rank lies beyond it."""
        worlds = [group.world for group in self.numbered if group.world]
        if not worlds:
            return None
        if self.ranks and self.ranks.spans[-1][1] >= worlds[0]:
            return None
        return worlds[0]

    def absorb(self, group: JobKey, tally: Tally, ranks: RankSet) -> bool:
        """Add the group if it belongs to this job, and return whether it does."""
        same_step = self._shares_step(group)
        same_slurm_step = same_step and bool(group.step)
        if not same_slurm_step and self._conflicts_with(group, tally):
            return False
        related = same_step or self._shares_rendezvous(group)
        if related and self._has_room_for(group, ranks):
            self.ranks |= ranks
        elif same_step and _may_be_starting(group):
            self.unnumbered.add(group)
        else:
            return False
        self.groups[group] = tally
        self.pythons += tally.pythons
        return True

    def _shares_step(self, group: JobKey) -> bool:
        # The step of an actor is that of its node's raylet, which all groups of actors share.
        has_actors = any(own.actor for own in self.groups)
        if has_actors or group.actor:
            return False
        return group.step in self.steps

    def _shares_rendezvous(self, group: JobKey) -> bool:
        if not group.rendezvous:
            return False
        return any(own.rendezvous == group.rendezvous for own in self.groups)

    def _conflicts_with(self, group: JobKey, tally: Tally) -> bool:
        return any(_are_different_jobs(group, tally, own, own_tally) for own, own_tally in self.groups.items())

    def _has_room_for(self, group: JobKey, ranks: RankSet) -> bool:
        """Return whether the group's numbers can be ranks of this job."""
        if ranks & self.ranks:
            return False
        both_known = None not in (group.world, self.world)
        if both_known and group.world != self.world:
            return False
        # Beside launchers that have started no rank yet, a task's number is not a rank.
        has_task_numbers = bool(ranks) and not group.rendezvous
        return not (has_task_numbers and self._has_only_launchers())

    def _has_only_launchers(self) -> bool:
        return not self.ranks and any(own.rendezvous for own in self.groups)


def _may_be_starting(group: JobKey) -> bool:
    """Return whether these may be tasks that have not started their ranks yet."""
    return not group.rendezvous and not group.copy


def _are_different_jobs(one: JobKey, one_tally: Tally, other: JobKey, other_tally: Tally) -> bool:
    if _rendezvous_differ(one.rendezvous, other.rendezvous):
        return True
    has_actors = one.actor or other.actor
    if has_actors and one.ray_job != other.ray_job:
        return True
    both_known = one.master and other.master
    if not both_known or one.master == other.master:
        return False
    # Two hosts may spell their master's address differently, but one job on one host does not.
    return not set(one_tally.hosts).isdisjoint(other_tally.hosts)


def _rendezvous_differ(one: str, other: str) -> bool:
    """Return whether they differ in a part that both know. A part that an agent cannot see is empty."""
    for one_part, other_part in zip(one.split("/"), other.split("/"), strict=False):
        both_known = one_part and other_part
        if both_known and one_part != other_part:
            return True
    return False


def candidates(tallies: dict[JobKey, Tally]) -> list[Candidate]:
    """Return the sets of groups that have Python processes and whose ranks fit together."""

    def order(group: JobKey) -> tuple[bool, str, int, str]:
        return not group.rendezvous, group.actor, -len(tallies[group].ranks), repr(group)

    found: list[Candidate] = []
    for group in sorted(tallies, key=order):
        tally = tallies[group]
        ranks = RankSet(tally.ranks)
        if not any(candidate.absorb(group, tally, ranks) for candidate in found):
            found.append(_new_candidate(group, tally, ranks))
    return [candidate for candidate in found if candidate.pythons]


def _new_candidate(group: JobKey, tally: Tally, ranks: RankSet) -> Candidate:
    numbers_repeat = len(ranks) < len(tally.ranks)
    if numbers_repeat:  # each node counts from 0, so these are not global ranks
        return Candidate({group: tally}, RankSet(), tally.example, tally.pythons, unnumbered={group})
    return Candidate({group: tally}, ranks, tally.example, tally.pythons)


def likelihood(candidate: Candidate) -> tuple[int, int, int]:
    """Return a key that is greatest for the job that the user means: most ranks, most processes, newest step."""
    # A step of one task, such as a monitor or a shell, has a rank 0 too.
    rank_count = len(candidate.ranks) if len(candidate.ranks) > 1 else 0
    step_numbers = [int(step) for step in candidate.steps if step.isdigit()]
    return rank_count, candidate.pythons, max(step_numbers, default=-1)
