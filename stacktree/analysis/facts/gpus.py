"""Facts from the GPUs: one that is lost, a driver that does not answer, one that idles or runs no NCCL kernel."""

from __future__ import annotations

from statistics import median

from stacktree.analysis.facts import certainty
from stacktree.analysis.facts.certainty import HINT, PRESUMED, SHOWN
from stacktree.analysis.facts.types import Elsewhere, Facts, Fault
from stacktree.analysis.observe.case import Case
from stacktree.analysis.observe.cohorts import PlacedProcess, members_of, who, who_in
from stacktree.analysis.observe.gpus import load
from stacktree.model.gpus import Gpu
from stacktree.model.ranks import Members
from stacktree.util.words import brief_hosts, listing, says, sentence, subject

_IDLE_PERCENT = 5
_BUSY_PERCENT = 50  # a kernel that waits for a peer spins, and shows as 100
_TIMES_SLOWER = 3  # than on the other hosts, before an nvidia-smi that hangs counts
_MAX_REMARKS = 3
_READ_THE_LOG = "Ask the administrator to check the kernel log of {hosts} for Xid errors (dmesg | grep Xid)."


def facts(case: Case) -> Facts:
    found = Facts()
    for source in (_lost, _silent_driver, _no_nccl_kernel, _idle):
        found.add(source(case))
    return found


def _lost(case: Case) -> Facts:
    lost = _lost_gpus(case)
    remarks = [
        sentence(f"for {gpu.label} on {host}, nvidia-smi says: {gpu.fault}") for host, gpu in lost[:_MAX_REMARKS]
    ]
    suspects = _without_healthy_gpu(case, {host for host, _ in lost})
    if not suspects:
        return Facts(remarks=remarks)
    hosts = {member.host for member in suspects}
    ours = [f"{gpu.label} on {host}" for host, gpu in lost if host in hosts]
    if len(suspects) <= len(ours):
        sure = SHOWN
        evidence = []
    else:
        sure = PRESUMED
        evidence = ["nvidia-smi no longer shows which rank used the lost GPU."]
    fault = Fault(
        kind="gpu-fault",
        certainty=sure,
        reason=f"the driver has lost {listing(ours)}",
        who=who(suspects),
        stuck=sure,
        condemns_hosts=True,
        evidence=evidence,
        advice=[_READ_THE_LOG.format(hosts=brief_hosts(hosts))],
    )
    return Facts(faults=[fault], remarks=remarks)


def _lost_gpus(case: Case) -> list[tuple[str, Gpu]]:
    """Return each GPU that the driver has lost, with its host."""
    lost = []
    for node, state in case.gpus.nodes:
        lost += [(node.host, gpu) for gpu in state.gpus if gpu.fault]
    return sorted(lost, key=lambda pair: (pair[0], pair[1].label))


def _silent_driver(case: Case) -> Facts:
    silent = _silent_hosts(case)
    if not silent:
        return Facts()
    remarks = [f"nvidia-smi hangs on {brief_hosts(silent)}, but answers quickly on the other hosts."]
    suspects = _without_healthy_gpu(case, silent)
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


def _silent_hosts(case: Case) -> set[str]:
    """Return the few hosts where nvidia-smi hangs, if it is quick elsewhere. On some sites it is slow everywhere."""
    hung_seconds = {}
    answer_seconds = []
    for node, state in case.gpus.nodes:
        if state.hung:
            hung_seconds[node.host] = state.seconds
        elif state.gpus:
            answer_seconds.append(state.seconds)
    if not hung_seconds or len(hung_seconds) > len(answer_seconds):
        return set()
    if min(hung_seconds.values()) < _TIMES_SLOWER * median(answer_seconds):
        return set()
    return set(hung_seconds)


def _without_healthy_gpu(case: Case, hosts: set[str]) -> list[PlacedProcess]:
    """Return the ranks on these hosts that use a GPU, and are not known to have a healthy one.

    On a shared node, the GPU that is in trouble may be another job's.
    """
    if not hosts:
        return []
    found = []
    for member in members_of(case.cohorts):
        uses_gpu = case.gpus.in_use or member.process.gpu_runtime is not False
        if member.host in hosts and uses_gpu:
            gpu = case.gpus.of(member)
            if gpu is None or gpu.fault:
                found.append(member)
    return found


def _idle(case: Case) -> Facts:
    """Return the ranks with an idle GPU, if they are at most half and all other GPUs are busy."""
    if not case.gpus.in_use:
        return Facts()
    idle = []
    busy_gpus = []
    for member in members_of(case.having("waiting", "unsure", "elsewhere")):
        gpu = case.gpus.of(member)
        if not gpu or not gpu.utilization:
            continue
        if max(gpu.utilization) <= _IDLE_PERCENT:
            idle.append(member)
        elif min(gpu.utilization) >= _BUSY_PERCENT:
            busy_gpus.append(gpu)
        else:
            return Facts()
    if not idle or len(busy_gpus) < len(idle):
        return Facts()
    remark = _idle_remark(idle, busy_gpus)
    return Facts(elsewhere=_off_the_device(case, idle, "leaving the GPU idle"), remarks=[remark])


def _idle_remark(idle: list[PlacedProcess], busy_gpus: list[Gpu]) -> str:
    ranks = subject(who(idle))
    whose = f"The GPU of {ranks} is" if len(idle) == 1 else f"The GPUs of {ranks} are"
    return f"{whose} idle while the others are {load(busy_gpus)}. A GPU that waits for a peer shows as busy."


def _no_nccl_kernel(case: Case) -> Facts:
    """Return the ranks on whose GPU the debugger saw no NCCL kernel, if it saw one on others."""
    if not case.deep_looks:
        return Facts()
    with_kernel = []
    without_kernel = []
    unread_places = set()
    places_without_kernel = set()
    for cohort in case.cohorts:
        for member in cohort.members:
            look = case.deep_looks.look(member)
            if not look or look.kernels is None:
                unread_places.add(cohort.place)
            elif any(kernel.startswith("nccl") for kernel in look.kernels):
                with_kernel.append(member)
            else:
                without_kernel.append(member)
                places_without_kernel.add(cohort.place)
    if not with_kernel or not without_kernel:
        return Facts()
    they_run = says(who(without_kernel), "runs", "run")
    remark = f"{they_run} no NCCL kernel, while one is running on {subject(who(with_kernel))}"
    found = Facts(remarks=[sentence(remark)])
    # If other ranks at the same place were not read, they may have no kernel either.
    if places_without_kernel.isdisjoint(unread_places):
        found.elsewhere = _off_the_device(case, without_kernel, "running no NCCL kernel")
    return found


def _off_the_device(case: Case, members: list[PlacedProcess], doing: str) -> list[Elsewhere]:
    """Return a fact about those of them whose stacks do not already show that they are not waiting."""
    ranks = who(members).ranks - who_in(case.having("elsewhere")).ranks
    if not ranks:
        return []
    in_call = who_in(cohort for cohort in case.cohorts if cohort.activity.role == "peers").ranks
    nobody_else_in_call = in_call and in_call <= ranks
    caveat = certainty.IDLE_GPU_IN_CALL if nobody_else_in_call else certainty.IDLE_GPU
    return [Elsewhere(Members(ranks), caveats=(caveat,), doing=doing)]
