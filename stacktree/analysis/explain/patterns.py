"""What the suspects have in common: a host, a local rank, a stride."""

from __future__ import annotations

from collections import Counter
from itertools import pairwise
from typing import NamedTuple

from stacktree.analysis.explain.conclusion import Conclusion
from stacktree.analysis.observe.case import Case
from stacktree.model.ranks import RankSet
from stacktree.util.words import brief_hosts, fold_hosts


class Common(NamedTuple):
    evidence: list[str]
    bad_hosts: str  # only where the evidence points at the hosts themselves


def in_common(conclusion: Conclusion) -> Common:
    case = conclusion.case
    ranks = conclusion.blamed.ranks
    hosts = _whole_hosts(case, conclusion)
    # Where a rank is in the program says nothing about its machine.
    of_the_machine = conclusion.kind in ("straggler", "dead-rank", "unreachable", "gpu-fault", "rendezvous")
    sure = conclusion.confidence != "low" and conclusion.status != "stalled"
    if hosts and len(ranks) > len(hosts):
        evidence = [f"The suspects are all the ranks of {brief_hosts(hosts)}, and no others."]
        return Common(evidence, fold_hosts(hosts) if of_the_machine and sure else "")
    if conclusion.solution.fault and conclusion.solution.fault.condemns_hosts:
        return Common([], fold_hosts({*conclusion.hosts, *(member.host for member in conclusion.suspects)}))
    if len(ranks) < 2 or ranks == case.roll.found:
        return Common([], "")
    return Common([*_one_host(case, conclusion), *(_one_local_rank(conclusion) or _stride(ranks, case))], "")


def _whole_hosts(case: Case, conclusion: Conclusion) -> list[str]:
    """The suspects' hosts, if each has no other rank and they are a minority of the job's."""
    blamed = Counter(member.host for member in conclusion.suspects)
    blamed.update(dict.fromkeys(conclusion.hosts, 0))
    nodes = case.snapshot.nodes
    if not blamed or 2 * len(blamed) > len(nodes):
        return []
    whole = all(blamed[node.host] == len(node.processes) for node in nodes if node.host in blamed)
    return sorted(blamed) if whole else []


def _one_host(case: Case, conclusion: Conclusion) -> list[str]:
    hosts = {member.host for member in conclusion.suspects}
    several = len(case.snapshot.nodes) > 1 and not conclusion.absent
    return [f"The suspects are all on {min(hosts)}, but so are other ranks."] if several and len(hosts) == 1 else []


def _one_local_rank(conclusion: Conclusion) -> list[str]:
    local_ranks = {member.process.local_rank for member in conclusion.suspects}
    if len(local_ranks) > 1 or None in local_ranks or conclusion.absent:
        return []
    return [f"Each suspect is local rank {local_ranks.pop()} of its host: look at what only that rank does or uses."]


def _stride(ranks: RankSet, case: Case) -> list[str]:
    world = case.snapshot.job.world_size or len(case.roll.found)
    first, size = ranks.spans[0][0], len(ranks)
    if len(ranks.spans) == 1:
        aligned = first % size == 0 and world % size == 0 and world > 2 * size
        return [f"The suspects are one block of {size}, like a tensor-parallel group or a pipeline stage."] * aligned
    strides = {after - before for before, after in pairwise(ranks)}
    stride = strides.pop()
    if strides or (size < 3 and (world != size * stride or world < 4)):
        return []
    return [f"The suspects are {stride} ranks apart, like one data-parallel or pipeline group."]
