"""What the suspects have in common: a host, a local rank, a stride."""

from __future__ import annotations

from collections import Counter
from itertools import pairwise
from typing import NamedTuple

from stacktree.analysis.explain.conclusion import Conclusion
from stacktree.model.ranks import RankSet
from stacktree.util.words import brief_hosts, fold_hosts

# The other kinds are about where a rank is in the program, which says nothing about its machine.
_KINDS_THAT_A_HOST_CAN_CAUSE = ("straggler", "dead-rank", "unreachable", "gpu-fault", "rendezvous")


class Common(NamedTuple):
    evidence: list[str]
    bad_hosts: str = ""  # only where the evidence points at the hosts themselves


def in_common(conclusion: Conclusion) -> Common:
    """Return what the suspects share, as sentences, and the hosts that are to blame."""
    job = conclusion.case.snapshot.job
    hosts = _whole_hosts(conclusion)
    if hosts and len(conclusion.blamed.ranks) > len(hosts):
        evidence = [f"All ranks on {brief_hosts(hosts)} are suspects. No other rank is."]
        if _a_host_may_be_the_cause(conclusion):
            return Common(evidence, fold_hosts(job.machines(hosts)))
        return Common(evidence)

    fault = conclusion.solution.fault
    if fault and fault.condemns_hosts:
        suspects_hosts = {member.host for member in conclusion.suspects}
        return Common([], fold_hosts(job.machines(suspects_hosts.union(conclusion.hosts))))
    return Common(_patterns_of_ranks(conclusion))


def _a_host_may_be_the_cause(conclusion: Conclusion) -> bool:
    is_sure = conclusion.confidence != "low" and conclusion.status != "stalled"
    return is_sure and conclusion.kind in _KINDS_THAT_A_HOST_CAN_CAUSE


def _patterns_of_ranks(conclusion: Conclusion) -> list[str]:
    case, ranks = conclusion.case, conclusion.blamed.ranks
    if len(ranks) < 2 or ranks == case.roll.found:
        return []
    world_size = case.snapshot.job.world_size or len(case.roll.found)
    pattern = _one_local_rank(conclusion) or _one_block(ranks, world_size) or _one_stride(ranks, world_size)
    return _one_host(conclusion) + pattern


def _whole_hosts(conclusion: Conclusion) -> list[str]:
    """Return the suspects' hosts, if each has no other rank and they are at most half of the job's."""
    suspects_on = Counter(member.host for member in conclusion.suspects)
    hosts = {*suspects_on, *conclusion.hosts}
    nodes = conclusion.case.snapshot.nodes
    if 2 * len(hosts) > len(nodes):
        return []
    for node in nodes:
        if node.host in hosts and suspects_on[node.host] != len(node.processes):
            return []
    return sorted(hosts)


def _one_host(conclusion: Conclusion) -> list[str]:
    if conclusion.absent or len(conclusion.case.snapshot.nodes) < 2:
        return []
    hosts = {member.host for member in conclusion.suspects}
    if len(hosts) != 1:
        return []
    return [f"The suspects are all on {hosts.pop()}. The other ranks of that host are not suspects."]


def _one_local_rank(conclusion: Conclusion) -> list[str]:
    if conclusion.absent:
        return []
    local_ranks = {member.process.local_rank for member in conclusion.suspects}
    if len(local_ranks) > 1 or None in local_ranks:
        return []
    return [f"Each suspect is local rank {local_ranks.pop()} of its host. Look at what only that rank does or uses."]


def _one_block(ranks: RankSet, world_size: int) -> list[str]:
    """Return a sentence if the job divides into three or more equal blocks, and the suspects are one of them."""
    if len(ranks.spans) > 1:
        return []
    first, size = ranks.spans[0][0], len(ranks)
    is_aligned = first % size == 0 and world_size % size == 0
    if not is_aligned or world_size <= 2 * size:
        return []
    return [f"The suspects are one block of {size} ranks, like a tensor-parallel group or a pipeline stage."]


def _one_stride(ranks: RankSet, world_size: int) -> list[str]:
    if len(ranks.spans) == 1:
        return []
    strides = {after - before for before, after in pairwise(ranks)}
    if len(strides) > 1:
        return []
    stride = strides.pop()
    # Any two ranks are some distance apart. That is a pattern only if they divide the job in halves.
    halves_the_job = world_size >= 4 and world_size == 2 * stride
    if len(ranks) == 2 and not halves_the_job:
        return []
    return [f"The suspects are {stride} ranks apart, like one data-parallel or pipeline group."]
