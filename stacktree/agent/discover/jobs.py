"""Which ranks of this node belong together. A node can hold several jobs, each with a rank 0."""

from __future__ import annotations

import zlib
from typing import NamedTuple

from stacktree.agent.discover.claims import Source
from stacktree.agent.discover.programs import Program
from stacktree.agent.discover.roles import Rank
from stacktree.agent.discover.search import lineage


class Group(NamedTuple):
    step: str
    rendezvous: str  # `kind/part/...`, the same on every node of a job; a part that we cannot see is empty
    world: int | None
    copy: int = 0  # tells apart groups that differ in nothing else
    master: int = 0  # a checksum of MASTER_ADDR, which nodes may spell apart
    ray_job: str = ""
    actor: str = ""  # the class of Ray's workers; empty for its driver


def groups_of(ranks: list[Rank], steps: dict[int, str], known: dict[int, Program]) -> list[Group]:
    groups = []
    taken: set[tuple[Group, int]] = set()
    for program, claim in ranks:
        rendezvous = _rendezvous(Rank(program, claim), known)
        master = program.env.get("MASTER_ADDR", "") if rendezvous.startswith("torch/") else ""
        world = (claim.world or None) if claim else None
        group = Group(steps[program.pid], rendezvous, world, master=zlib.crc32(master.encode()))
        if program.ray:
            group = group._replace(ray_job=program.ray.job, actor=program.actor)
        while claim and (group, claim.rank) in taken:
            group = group._replace(copy=group.copy + 1)
        taken.update([(group, claim.rank)] if claim else [])
        groups.append(group)
    return groups


def _rendezvous(rank: Rank, known: dict[int, Program]) -> str:
    program, claim = rank
    if program.launcher:
        return "torch//"
    if claim is None or claim.source == Source.SLURM:
        return ""
    if claim.source == Source.MPI:
        return f"mpi/{_mpi_job(program, known)[:80]}"
    return f"torch/{program.env.get('MASTER_PORT', '')[:8]}/{claim.run}"


def _mpi_job(rank: Program, known: dict[int, Program]) -> str:
    """Hydra tells its ranks nothing that is the job's alone, but its proxies all call one port."""
    for each in lineage(rank, known):
        if "--control-port" in each.argv[:-1]:
            return each.argv[each.argv.index("--control-port") + 1].rpartition(":")[2]
    return rank.env.get("PMIX_NAMESPACE") or rank.env.get("PALS_APID", "")


def set_apart(ranks: list[Rank], groups: list[Group]) -> list[Group]:
    """On a host that was searched, a process of unknown rank may be anything, such as a notebook server.

    It joins the ranks that it is a sibling of. Otherwise it forms a job with those that run the same program.
    """
    by_parent = {rank.program.stat.parent: group for rank, group in zip(ranks, groups) if rank.claim}
    scripts = {rank.program.stat.parent: rank.program.script for rank in ranks if rank.claim}

    def place(program: Program, group: Group) -> Group:
        if group.ray_job:
            return group
        if scripts.get(program.stat.parent) == program.script:
            return by_parent[program.stat.parent]
        return group._replace(rendezvous=f"program/{program.script or program.label}")

    return [group if rank.claim or group.step else place(rank.program, group) for rank, group in zip(ranks, groups)]
