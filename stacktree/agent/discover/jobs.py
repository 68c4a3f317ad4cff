"""Which ranks of this node belong together. A node can hold several jobs, each with a rank 0."""

from __future__ import annotations

import zlib
from typing import NamedTuple

from stacktree.agent.discover.claims import Source
from stacktree.agent.discover.programs import Program
from stacktree.agent.discover.roles import Rank
from stacktree.agent.discover.search import lineage


class JobKey(NamedTuple):
    """What the ranks of one job have in common. It is no process group."""

    step: str
    rendezvous: str  # `kind/part/...`, the same on every node of a job; a part that we cannot see is empty
    world: int | None
    copy: int = 0  # tells apart groups that differ in nothing else
    master: int = 0  # a checksum of MASTER_ADDR, which nodes may spell differently
    ray_job: str = ""
    actor: str = ""  # the class of Ray's workers; empty for its driver


def groups_of(ranks: list[Rank], steps: dict[int, str], programs: dict[int, Program]) -> list[JobKey]:
    """Return each rank's group. No group has the same rank twice."""
    groups = []
    taken: set[tuple[JobKey, int]] = set()
    for rank in ranks:
        group = _group_of(rank, steps[rank.program.pid], programs)
        if rank.claim:
            while (group, rank.claim.rank) in taken:
                group = group._replace(copy=group.copy + 1)
            taken.add((group, rank.claim.rank))
        groups.append(group)
    return groups


def _group_of(rank: Rank, step: str, programs: dict[int, Program]) -> JobKey:
    program, claim = rank
    rendezvous = _rendezvous(rank, programs)
    master = program.env.get("MASTER_ADDR", "") if rendezvous.startswith("torch/") else ""
    world = claim.world if claim else None
    group = JobKey(step, rendezvous, world or None, master=zlib.crc32(master.encode()))
    if program.ray:
        return group._replace(ray_job=program.ray.job, actor=program.actor)
    return group


def _rendezvous(rank: Rank, programs: dict[int, Program]) -> str:
    program, claim = rank
    if program.launcher:
        return "torch//"
    if claim is None or claim.source == Source.SLURM:
        return ""
    if claim.source == Source.MPI:
        return f"mpi/{_mpi_job(program, programs)[:80]}"
    return f"torch/{program.env.get('MASTER_PORT', '')[:8]}/{claim.run}"


def _mpi_job(rank: Program, programs: dict[int, Program]) -> str:
    """Return what identifies the rank's MPI job.

    Hydra tells its ranks nothing that is the job's alone, but its proxies all call one port.
    """
    for ancestor in lineage(rank, programs):
        if "--control-port" in ancestor.argv[:-1]:
            address = ancestor.argv[ancestor.argv.index("--control-port") + 1]
            return address.rpartition(":")[2]
    return rank.env.get("PMIX_NAMESPACE") or rank.env.get("PALS_APID", "")


def regroup_unranked(ranks: list[Rank], groups: list[JobKey]) -> list[JobKey]:
    """Return the groups for a host that was searched, where a process of unknown rank may be anything.

    It may be a notebook server, for example. It joins the ranks that it is a sibling of. Otherwise it forms a job with
    those that run the same program.
    """
    by_parent = {}
    for (program, claim), group in zip(ranks, groups):
        if claim:
            by_parent[program.stat.parent] = program.script, group

    def regroup(rank: Rank, group: JobKey) -> JobKey:
        program = rank.program
        has_job = rank.claim or group.step or group.ray_job
        if has_job:
            return group
        script, siblings = by_parent.get(program.stat.parent, (None, group))
        if script == program.script:
            return siblings
        return group._replace(rendezvous=f"program/{program.script or program.label}")

    return list(map(regroup, ranks, groups))
