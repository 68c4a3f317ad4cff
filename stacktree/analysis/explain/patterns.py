"""What the suspects have in common: a host, a local rank, a stride."""

from __future__ import annotations

from collections import Counter
from itertools import pairwise
from typing import NamedTuple

from stacktree.analysis.observe.case import Case, Finding
from stacktree.model.ranks import RankSet
from stacktree.util.words import brief_hosts, fold_hosts


class Common(NamedTuple):
    evidence: list[str]
    bad_hosts: str  # only where the evidence points at the hosts themselves


def in_common(case: Case, finding: Finding) -> Common:
    ranks = finding.blamed.ranks
    hosts = _whole_hosts(case, finding)
    # Where a rank is in the program says nothing about its machine.
    of_the_machine = finding.kind in ("straggler", "dead-rank", "unreachable", "gpu-fault", "rendezvous")
    bad_hosts = (
        fold_hosts(hosts) if of_the_machine and finding.confidence != "low" and finding.status != "stalled" else ""
    )
    if hosts and len(ranks) > len(hosts):
        return Common([f"The suspects are all the ranks of {brief_hosts(hosts)}, and no others."], bad_hosts)
    if finding.kind in ("unreachable", "gpu-fault"):
        return Common([], fold_hosts({*finding.hosts, *hosts}) if finding.confidence != "low" else "")
    if len(ranks) < 2 or ranks == case.roll.found:
        return Common([], "")
    return Common([*_one_host(case, finding), *(_one_local_rank(finding) or _stride(ranks, case))], "")


def _whole_hosts(case: Case, finding: Finding) -> list[str]:
    """The suspects' hosts, if each has no other rank and they are a minority of the job's."""
    blamed = Counter(member.host for member in finding.suspects)
    blamed.update(dict.fromkeys(finding.hosts, 0))
    nodes = case.snapshot.nodes
    if not blamed or 2 * len(blamed) > len(nodes):
        return []
    whole = all(blamed[node.host] == len(node.processes) for node in nodes if node.host in blamed)
    return sorted(blamed) if whole else []


def _one_host(case: Case, finding: Finding) -> list[str]:
    hosts = {member.host for member in finding.suspects}
    several = len(case.snapshot.nodes) > 1 and not finding.absent
    return [f"The suspects are all on {min(hosts)}, but so are other ranks."] if several and len(hosts) == 1 else []


def _one_local_rank(finding: Finding) -> list[str]:
    local_ranks = {member.process.local_rank for member in finding.suspects}
    if len(local_ranks) > 1 or None in local_ranks or finding.absent:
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
