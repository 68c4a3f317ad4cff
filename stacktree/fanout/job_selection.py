"""Which of the groups of ranks that the nodes found make up one job.

Each Slurm step has its own rank 0, yet several steps can be one job: one srun per node, or mpirun's own node and
its daemons' nodes.
"""

from __future__ import annotations

from dataclasses import dataclass, field

from stacktree.fanout.wire import Group
from stacktree.model.ranks import RankSet


@dataclass
class Tally:
    """What all nodes together found of one group."""

    ranks: list[int] = field(default_factory=list)
    hosts: list[str] = field(default_factory=list)
    pythons: int = 0
    example: tuple[str, int, str] = ("", 0, "")  # a host, a pid and its label
    asked: bool = False  # some of it is what the user named
    in_task: bool = False  # some of its Ray actors are


@dataclass
class Candidate:
    groups: dict[Group, Tally]
    ranks: RankSet
    example: tuple[str, int, str]
    pythons: int
    unnumbered: set[Group] = field(default_factory=set)  # their numbers are not this job's ranks
    companions: dict[Group, Tally] = field(default_factory=dict)  # the rest of its Ray job
    siblings: list[Candidate] = field(default_factory=list)  # those of the companions that have ranks of their own

    @property
    def steps(self) -> list[str]:
        return sorted({group.step for group in self.groups | self.companions}, key=lambda step: (len(step), step))

    @property
    def numbered(self) -> list[Group]:
        return [group for group in self.groups if group not in self.unnumbered]

    @property
    def world(self) -> int | None:
        worlds = [group.world for group in self.groups if group.world and group not in self.unnumbered]
        return worlds[0] if worlds and (not self.ranks or self.ranks.spans[-1][1] < worlds[0]) else None

    def absorb(self, group: Group, tally: Tally, ranks: RankSet) -> bool:
        # The step of an actor is that of its node's raylet, which all groups of actors share.
        same_step = group.step in self.steps and not any(each.actor for each in (group, *self.groups))
        if not (same_step and group.step) and any(_rivals(group, tally, *each) for each in self.groups.items()):
            return False
        same_rendezvous = bool(group.rendezvous) and any(group.rendezvous == each.rendezvous for each in self.groups)
        fits = not (ranks & self.ranks) and (None in (group.world, self.world) or group.world == self.world)
        # Beside launchers that have started no rank yet, a task's number is not a rank.
        early = bool(ranks) and not self.ranks and not group.rendezvous and any(each.rendezvous for each in self.groups)
        if fits and not early and (same_step or same_rendezvous):
            self.ranks |= ranks
        elif same_step and not group.rendezvous and not group.copy:
            self.unnumbered.add(group)  # a task that has not started its ranks yet
        else:
            return False
        self.groups[group] = tally
        self.pythons += tally.pythons
        return True


def _rivals(one: Group, ones: Tally, other: Group, others: Tally) -> bool:
    """They meet in different places. Hosts may spell their master's address apart, but one job on one host does not."""
    parts = zip(one.rendezvous.split("/"), other.rendezvous.split("/"), strict=False)
    if any(mine and theirs and mine != theirs for mine, theirs in parts):
        return True
    if (one.actor or other.actor) and one.ray_job != other.ray_job:
        return True
    both_known = bool(one.master and other.master)
    return both_known and one.master != other.master and not set(ones.hosts).isdisjoint(others.hosts)


def candidates(tallies: dict[Group, Tally]) -> list[Candidate]:
    """Return the sets of groups that have Python processes and whose ranks fit together."""

    def order(group: Group) -> tuple[bool, str, int, str]:
        return not group.rendezvous, group.actor, -len(tallies[group].ranks), repr(group)

    found: list[Candidate] = []
    for group in sorted(tallies, key=order):
        tally = tallies[group]
        ranks = RankSet(tally.ranks)
        if not any(candidate.absorb(group, tally, ranks) for candidate in found):
            found.append(Candidate({group: tally}, ranks, tally.example, tally.pythons))
            if len(ranks) < len(tally.ranks):  # each node counts from 0, so these are not global ranks
                found[-1].unnumbered.add(group)
                found[-1].ranks = RankSet()
    return [each for each in found if each.pythons]


def likelihood(candidate: Candidate) -> tuple[int, int, int]:
    """Return what is greatest for the job that the user means: the most ranks, then the newest step."""
    newest = max((int(step) for step in candidate.steps if step.isdigit()), default=-1)
    # A step of one task, such as a monitor or a shell, has a rank 0 too.
    return len(candidate.ranks) if len(candidate.ranks) > 1 else 0, candidate.pythons, newest
