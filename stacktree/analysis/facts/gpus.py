"""Facts from the GPUs: one that is lost, a driver that does not answer, one that idles or runs no NCCL kernel."""

from __future__ import annotations

from statistics import median

from stacktree.analysis.facts import certainty
from stacktree.analysis.facts.certainty import HINT, PRESUMED, SHOWN
from stacktree.analysis.facts.types import Elsewhere, Facts, Fault
from stacktree.analysis.observe.case import Case
from stacktree.analysis.observe.cohorts import Member, members_of, who, who_in
from stacktree.analysis.observe.gpus import load
from stacktree.model.ranks import Members
from stacktree.util.words import brief_hosts, listing, says, sentence, subject

_IDLE_PERCENT, _BUSY_PERCENT = 5, 50  # a kernel that waits for a peer spins, and shows as 100
_READ_THE_LOG = "Have the administrator read the kernel log of {hosts} for Xid errors (dmesg | grep Xid)."


def facts(case: Case) -> Facts:
    found = Facts()
    for source in (_lost, _silent_driver, _no_nccl_kernel, _idle):
        found.add(source(case))
    return found


def _lost(case: Case) -> Facts:
    lost = [(node.host, gpu) for node, state in case.gpus.nodes for gpu in state.gpus if gpu.fault]
    lost.sort(key=lambda pair: (pair[0], pair[1].label))
    remarks = [sentence(f"for {gpu.label} on {host}, nvidia-smi says: {gpu.fault}") for host, gpu in lost[:3]]
    suspects = _without_healthy_gpu(case, {host for host, _ in lost})
    if not suspects:
        return Facts(remarks=remarks)
    hosts = {member.host for member in suspects}
    ours = [f"{gpu.label} on {host}" for host, gpu in lost if host in hosts]
    certain = len(suspects) <= len(ours)
    fault = Fault(
        kind="gpu-fault",
        certainty=SHOWN if certain else PRESUMED,
        reason=f"the driver has lost {listing(ours)}",
        who=who(suspects),
        stuck=SHOWN if certain else PRESUMED,
        condemns_hosts=True,
        evidence=[] if certain else ["nvidia-smi no longer says which rank used it."],
        advice=[_READ_THE_LOG.format(hosts=brief_hosts(hosts))],
    )
    return Facts(faults=[fault], remarks=remarks)


def _silent_driver(case: Case) -> Facts:
    """A few hosts where nvidia-smi hangs count only if it is quick elsewhere: on some sites it is slow everywhere."""
    silent = {node.host: state.seconds for node, state in case.gpus.nodes if state.hung}
    others = [state.seconds for _, state in case.gpus.nodes if state.gpus and not state.hung]
    if not silent or len(silent) > len(others) or 3 * median(others) > min(silent.values()):
        return Facts()
    remarks = [f"nvidia-smi hangs on {brief_hosts(silent)}, and answers at once elsewhere."]
    suspects = _without_healthy_gpu(case, set(silent))
    if not suspects:
        return Facts(remarks=remarks)
    hosts = brief_hosts(member.host for member in suspects)
    others_wait = bool(case.having("waiting"))
    fault = Fault(
        kind="gpu-fault",
        certainty=PRESUMED if others_wait else HINT,
        reason=f"the GPU driver of {hosts} does not answer",
        who=who(suspects),
        condemns_hosts=others_wait,
        advice=[_READ_THE_LOG.format(hosts=hosts)],
    )
    return Facts(faults=[fault], remarks=remarks)


def _without_healthy_gpu(case: Case, hosts: set[str]) -> list[Member]:
    """On a shared node, the GPU that is in trouble may be another job's."""
    if not hosts:
        return []
    found = []
    for member in members_of(case.cohorts):
        uses_gpu = case.gpus.in_use or member.process.gpu_runtime is not False
        gpu = case.gpus.of(member)
        if member.host in hosts and uses_gpu and (gpu is None or gpu.fault):
            found.append(member)
    return found


def _idle(case: Case) -> Facts:
    if not case.gpus.in_use:
        return Facts()
    members = members_of(case.having("waiting", "unsure", "elsewhere"))
    read = [(member, gpu) for member in members if (gpu := case.gpus.of(member)) and gpu.utilization]
    idle = [member for member, gpu in read if max(gpu.utilization) <= _IDLE_PERCENT]
    busy = [gpu for _, gpu in read if min(gpu.utilization) >= _BUSY_PERCENT]
    if not idle or len(busy) < len(idle) or len(idle) + len(busy) < len(read):
        return Facts()
    whose = f"The GPU of {subject(who(idle))} is" if len(idle) == 1 else f"The GPUs of {subject(who(idle))} are"
    remark = f"{whose} idle while the others are {load(busy)}, as they are when a kernel waits for a peer."
    return Facts(elsewhere=_off_the_device(case, idle, "leaving the GPU idle"), remarks=[remark])


def _no_nccl_kernel(case: Case) -> Facts:
    if not case.depths:
        return Facts()
    inside, outside, partly_read = [], [], set()
    for cohort in case.cohorts:
        for member in cohort.members:
            look = case.depths.look(member)
            if not look or look.kernels is None:
                partly_read.add(cohort.place)
            elif any(kernel.startswith("nccl") for kernel in look.kernels):
                inside.append(member)
            else:
                outside.append((cohort, member))
    if not inside or not outside:
        return Facts()
    odd = [member for _, member in outside]
    remark = f"{says(who(odd), 'runs', 'run')} no NCCL kernel, while one is running on {subject(who(inside))}"
    found = Facts(remarks=[sentence(remark)])
    # A rank that stands for a class of others is not odd for having been chosen.
    if not any(cohort.place in partly_read for cohort, _ in outside):
        found.elsewhere = _off_the_device(case, odd, "running no NCCL kernel")
    return found


def _off_the_device(case: Case, members: list[Member], doing: str) -> list[Elsewhere]:
    """Return a fact about those of them whose stacks do not already show that they are not waiting."""
    ranks = who(members).ranks - who_in(case.having("elsewhere")).ranks
    in_call = who_in(cohort for cohort in case.cohorts if cohort.activity.role == "peers").ranks
    caveat = certainty.IDLE_GPU_IN_CALL if in_call and in_call <= ranks else certainty.IDLE_GPU
    return [Elsewhere(Members(ranks), caveats=(caveat,), doing=doing)] if ranks else []
