"""Facts from Kubernetes: pods that are pending, evicted, killed or on a lost node."""

from __future__ import annotations

from collections import defaultdict

from stacktree.analysis.facts.certainty import HINT, PRESUMED, SHOWN, Certainty
from stacktree.analysis.facts.types import Facts, Fault
from stacktree.analysis.observe.case import Case
from stacktree.model.pods import Pod, PodState
from stacktree.model.ranks import Members, RankSet
from stacktree.model.report import Kind
from stacktree.model.steps import ShellCommand
from stacktree.util.words import count

_MAX_NAMED = 3
# A cause comes before what it may bring about: a lost node's pods are evicted, and their replacements are pending.
_KINDS: dict[PodState, Kind] = {
    PodState.LOST: "unreachable",
    PodState.OUT_OF_MEMORY: "out-of-memory",
    PodState.EVICTED: "dead-rank",
    PodState.FAILED: "dead-rank",
    PodState.PENDING: "rendezvous",
    PodState.SUCCEEDED: "dead-rank",
}


def facts(case: Case) -> Facts:
    running = [pod for pod in case.snapshot.job.pods if pod.state is PodState.RUNNING]
    restarted = [pod for pod in running if pod.restarts]
    remarks = [_restarts(pod) for pod in restarted[:_MAX_NAMED]]
    return Facts(faults=_faults(case), remarks=remarks)


def _faults(case: Case) -> list[Fault]:
    """Return a fault for each state that the pods without stacks are in."""
    job = case.snapshot.job
    # A failed pod stays listed after another has taken over its ranks.
    if job.world_size and len(case.roll.found) >= job.world_size:
        return []
    unseen = {node.host for node in case.roll.lost_nodes}
    by_state = defaultdict(list)
    for pod in job.pods:
        if pod.name in unseen:
            by_state[pod.state].append(pod)
    return [_fault(case, by_state[state]) for state in _KINDS if state in by_state]


def _fault(case: Case, pods: list[Pod]) -> Fault:
    """Return the fault of pods that are all in one state."""
    first = pods[0]
    reason = f"{_named(first)} {first.condition()}"
    if len(pods) > 1:
        reason += f"; the same is true of {count(len(pods) - 1, 'more pod')}"
    certainty = _certainty(case)
    may_recover = first.state in (PodState.PENDING, PodState.LOST)
    # Nothing tells which of the missing ranks is in which pod.
    ranks = case.roll.unreached if len(pods) == len(case.roll.lost_nodes) else RankSet()
    return Fault(
        kind=_KINDS[first.state],
        certainty=certainty,
        reason=reason,
        who=Members(ranks),
        hosts=[pod.name for pod in pods],
        stuck=min(certainty, PRESUMED) if may_recover else certainty,
        condemns_hosts=first.state is PodState.LOST,
        advice=[_advice(case, first)],
    )


def _certainty(case: Case) -> Certainty:
    if not case.having("waiting"):
        return HINT
    ranks_are_missing = case.roll.unreached or case.roll.not_asked
    return SHOWN if ranks_are_missing else PRESUMED


def _named(pod: Pod) -> str:
    return f"pod {pod.name} on node {pod.node}" if pod.node else f"pod {pod.name}"


def _restarts(pod: Pod) -> str:
    why = f" (last reason: {pod.reason})" if pod.reason else ""
    return f"Pod {pod.name} has restarted {count(pod.restarts, 'time')}{why}."


def _advice(case: Case, pod: Pod) -> str:
    if pod.state is PodState.LOST:
        return ShellCommand.of(["kubectl", "describe", "node", pod.node])
    target = case.snapshot.job.target
    namespace = ["-n", target.namespace] if target and target.namespace else []
    if pod.state in (PodState.FAILED, PodState.SUCCEEDED):
        return ShellCommand.of(["kubectl", "logs", *namespace, pod.name, "-c", pod.container])
    return ShellCommand.of(["kubectl", "describe", "pod", *namespace, pod.name])
