"""What the GPUs add: one that is lost, one that idles among busy ones, a driver that does not answer."""

from __future__ import annotations

from collections.abc import Iterator
from statistics import median
from typing import NamedTuple

from stacktree.analysis.observe.case import Case, Finding, located
from stacktree.analysis.observe.cohorts import Group, Member, members_of, who
from stacktree.analysis.observe.gpus import load
from stacktree.analysis.steps.straggler import straggler
from stacktree.model.gpus import Gpu
from stacktree.model.report import Confidence
from stacktree.util.words import brief_hosts, listing, sentence, subject

_IDLE_PERCENT, _BUSY_PERCENT = 5, 50  # a kernel that waits for a peer spins, and shows as 100
_READ_THE_LOG = "Have the administrator read the kernel log of {hosts} for Xid errors (dmesg | grep Xid)."


class Outliers(NamedTuple):
    """Ranks whose GPUs do not do what the others' do."""

    members: list[Member]
    what: str  # after "rank 1 has"
    evidence: str


def lost(case: Case) -> Finding | None:
    suspects = _without_healthy_gpu(case, {host for host, _ in _faults(case)})
    if not suspects:
        return None
    hosts = {member.host for member in suspects}
    faults = [(host, gpu) for host, gpu in _faults(case) if host in hosts]
    certain = len(suspects) <= len(faults)
    if not certain and _stacks_point_elsewhere(case, hosts):
        return None
    held = case.having("waiting")
    return Finding(
        kind="gpu-fault",
        status=case.hung_if(not any(group.motion == "moving" for group in case.groups) or bool(held)),
        confidence="high" if certain else "medium",
        summary=sentence(f"the driver has lost {listing([f'{gpu.label} on {host}' for host, gpu in faults])}"),
        suspects=suspects,
        hosts=sorted(hosts),
        evidence=[*_fault_lines(faults), *["nvidia-smi no longer says which rank used it."] * (not certain)],
        advice=[_READ_THE_LOG.format(hosts=brief_hosts(hosts))],
    )


def _faults(case: Case) -> list[tuple[str, Gpu]]:
    found = [(node.host, gpu) for node, state in case.gpus.nodes for gpu in state.gpus if gpu.fault]
    return sorted(found, key=lambda each: (each[0], each[1].label))


def _fault_lines(faults: list[tuple[str, Gpu]]) -> list[str]:
    return [sentence(f"for {gpu.label} on {host}, nvidia-smi says: {gpu.fault}") for host, gpu in faults[:3]]


def _without_healthy_gpu(case: Case, hosts: set[str]) -> list[Member]:
    """On a shared node, the GPU that is in trouble may be another job's."""
    there = [member for member in members_of(case.groups) if member.host in hosts] if hosts else []
    members = (member for member in there if case.gpus.in_use or member.process.gpu_runtime is not False)
    return [member for member in members if (gpu := case.gpus.of(member)) is None or gpu.fault]


def _stacks_point_elsewhere(case: Case, hosts: set[str]) -> bool:
    found = straggler(case)
    return found is not None and found.confidence == "high" and hosts.isdisjoint(each.host for each in found.suspects)


def silent_driver(case: Case) -> Finding | None:
    suspects = _without_healthy_gpu(case, _silent_hosts(case))
    if not suspects or _stacks_tell(case):
        return None
    hosts, held = brief_hosts(member.host for member in suspects), case.having("waiting")
    return Finding(
        kind="gpu-fault",
        status=case.hung_if(False),
        confidence="medium" if held else "low",
        summary=f"The GPU driver of {hosts} does not answer" + (f"; {case.describe(held)}." if held else "."),
        suspects=suspects,
        advice=[_READ_THE_LOG.format(hosts=hosts)],
    )


def _silent_hosts(case: Case) -> set[str]:
    """A few hosts where nvidia-smi hangs, if it is quick elsewhere: on some sites it is slow everywhere."""
    silent = {node.host: state.seconds for node, state in case.gpus.nodes if state.hung}
    others = [state.seconds for _, state in case.gpus.nodes if state.gpus and not state.hung]
    if not silent or len(silent) > len(others) or 3 * median(others) > min(silent.values()):
        return set()
    return set(silent)


def _stacks_tell(case: Case) -> bool:
    found = straggler(case)
    return found is not None and found.confidence != "low"


def idle(case: Case) -> Finding | None:
    return accuse(case, _idle_ranks(case))


def _idle_ranks(case: Case) -> Outliers | None:
    if not case.gpus.in_use:
        return None
    members = members_of(case.having("waiting", "unsure", "elsewhere"))
    read = [(member, gpu) for member in members if (gpu := case.gpus.of(member)) and gpu.utilization]
    still = [(member, gpu) for member, gpu in read if max(gpu.utilization) <= _IDLE_PERCENT]
    busy = [gpu for _, gpu in read if min(gpu.utilization) >= _BUSY_PERCENT]
    if not still or len(busy) < len(still) or len(still) + len(busy) < len(read):
        return None
    odd = [member for member, _ in still]
    whose = f"The GPU of {subject(who(odd))} is" if len(odd) == 1 else f"The GPUs of {subject(who(odd))} are"
    evidence = f"{whose} idle while the others are {load(busy)}, as they are when a kernel waits for a peer."
    return Outliers(odd, "an idle GPU" if len(odd) == 1 else "idle GPUs", evidence)


def accuse(case: Case, odd: Outliers | None) -> Finding | None:
    """For when the stacks alone give a hint at most."""
    if odd is None or _stacks_tell(case):
        return None
    accused = {id(member.process) for member in odd.members}
    theirs = [group for group in case.groups if any(id(member.process) in accused for member in group.members)]
    others = [group for group in case.groups if any(id(member.process) not in accused for member in group.members)]
    has = "has" if len(odd.members) == 1 else "have"
    return Finding(
        kind="straggler",
        status=case.hung_if(False),
        confidence=_confidence(theirs, others),
        summary=sentence(f"{located(odd.members)} {has} {odd.what}, unlike the others; {case.describe(case.groups)}"),
        suspects=odd.members,
        evidence=[odd.evidence],
    )


def _confidence(theirs: list[Group], others: list[Group]) -> Confidence:
    """A rank that has finished its step waits with an idle GPU too, in a call that the busy ones have not reached."""

    def in_call(groups: list[Group]) -> bool:
        return any(group.activity.role == "peers" for group in groups)

    return "low" if in_call(theirs) and not in_call(others) else "medium"


def remarks(case: Case, finding: Finding) -> Iterator[str]:
    """Whichever step gave the verdict."""
    yield from _fault_lines(_faults(case))
    if finding.status == "progressing":
        return
    if hosts := _silent_hosts(case):
        yield f"nvidia-smi hangs on {brief_hosts(hosts)}, and answers at once elsewhere."
    if odd := _idle_ranks(case):
        yield odd.evidence
