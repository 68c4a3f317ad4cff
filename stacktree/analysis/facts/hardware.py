"""Facts from the lines about GPUs and hosts: errors of CUDA and ROCm, Xids, and tasks that the kernel found blocked."""

from __future__ import annotations

from stacktree.analysis.facts.certainty import HINT, PRESUMED, SHOWN, Certainty
from stacktree.analysis.facts.log import (
    comes_before,
    earliest,
    events_of,
    hosts_of,
    is_rank_or_python,
    not_after_timeouts,
    on_hosts,
    quote,
    ranked,
    ranks_of,
    timeouts_of,
    with_ranks,
    writers,
)
from stacktree.analysis.facts.progress import anyone_works
from stacktree.analysis.facts.types import Facts, Fault
from stacktree.analysis.observe.case import Case
from stacktree.model.event_facts import Cause
from stacktree.model.ranks import Members
from stacktree.model.recorders import Event
from stacktree.util.words import sentence, subject

_ADVICE: dict[Cause | None, str] = {
    "hardware": "Ask the administrator to check that GPU (dmesg | grep -i -e xid -e amdgpu). Run without its host.",
    "code": "This is usually a bug in the code or its input. To find the line, run with CUDA_LAUNCH_BLOCKING=1.",
    None: "Read that host's kernel log (dmesg | grep -i -e xid -e amdgpu). If the same GPU fails again, replace it.",
}
_CHECK_BLOCKED = (
    "Read the call trace below that line of the kernel log. It shows whether a file system or a driver blocks the "
    "process."
)


def facts(case: Case) -> Facts:
    found = _gpu_errors(case)
    found.add(_blocked_tasks(case))
    return found


def _gpu_errors(case: Case) -> Facts:
    events = with_ranks(case, events_of(case, "gpu-error"))
    if not events:
        return Facts()
    firsts = _first_errors(case, events)
    if not firsts:
        late_error = sentence(f"after the timeouts, {_reason(events[:1], [])}")
        return Facts(remarks=[f"{late_error} The abort that follows a timeout can cause such an error."])
    first = firsts[0]
    ranks = ranks_of(firsts)
    hosts = hosts_of(case, firsts)
    fault = Fault(
        kind="gpu-fault",
        certainty=_certainty(firsts, is_alone=ranks_of(events) <= ranks),
        reason=_reason(firsts, hosts),
        who=Members(ranks),
        hosts=hosts,
        condemns_hosts=bool(hosts) and first.facts.cause == "hardware",
        evidence=_evidence(case, firsts, events),
        advice=[_ADVICE[first.facts.cause]],
        logged=first,
    )
    return Facts(faults=[fault])


def _first_errors(case: Case, events: list[Event]) -> list[Event]:
    """Return the errors that came first. One of the hardware counts above all others, and even after a timeout."""
    early = not_after_timeouts(case, events)
    of_hardware = [event for event in events if event.facts.cause == "hardware"]
    candidates = of_hardware or early
    # A rank's own line tells more than the kernel's, which may be about any process.
    if of_ranks := ranked(candidates):
        return earliest(of_ranks)
    firsts = earliest(candidates)
    if of_hardware:
        firsts += _victims_on(firsts, early)
    return firsts


def _evidence(case: Case, firsts: list[Event], events: list[Event]) -> list[str]:
    ranks = ranks_of(firsts)
    evidence = [quote(firsts[0])]
    xids = [event for event in events if event.facts.xid is not None]
    if xids:
        evidence.append(quote(xids[0]))
    if later := ranks_of(events) - ranks:
        evidence.append(sentence(f"{subject(later)} logged a GPU error later"))
    if waiting := ranks_of(_timeouts_after(case, firsts[0])) - ranks:
        evidence.append(sentence(f"{subject(waiting)} timed out because of that GPU error"))
    return evidence


def _victims_on(kernel_lines: list[Event], errors: list[Event]) -> list[Event]:
    """Return the first error of a rank that may be on the host of these lines."""
    hosts = {event.host for event in kernel_lines} | {""}
    return earliest([event for event in ranked(errors) if event.host in hosts])


def _timeouts_after(case: Case, error: Event) -> list[Event]:
    timeouts = timeouts_of(case)
    return [timeout for timeout in timeouts if comes_before(error, timeout)]


def _certainty(firsts: list[Event], is_alone: bool) -> Certainty:
    """Return how sure the blame is. `is_alone` says that no other rank logged a GPU error."""
    if firsts[0].facts.cause == "hardware":
        is_one_rank = is_alone and len(ranks_of(firsts)) == 1
        return SHOWN if is_one_rank else PRESUMED
    # A kernel log tells of every process of its host, and goes back for months.
    return HINT if _only_the_kernel_tells(firsts) else PRESUMED


def _only_the_kernel_tells(firsts: list[Event]) -> bool:
    return firsts[0].facts.writer == "kernel" and not ranks_of(firsts)


def _reason(firsts: list[Event], hosts: list[str]) -> str:
    first = firsts[0]
    if _only_the_kernel_tells(firsts):
        gpu = f"GPU {first.facts.bus}" if first.facts.bus else "a GPU"
        what = f"the kernel{on_hosts(hosts)} logged an error of {gpu}"
    else:
        what = f"{writers(firsts)}{on_hosts(hosts)} had a GPU error"
    details = []
    if first.facts.xid is not None:
        details.append(f"Xid {first.facts.xid}")
    if first.facts.error:
        details.append(first.facts.error)
    return f"{what}: {', '.join(details)}" if details else what


def _blocked_tasks(case: Case) -> Facts:
    events = with_ranks(case, events_of(case, "blocked-task"))
    if not events:
        return Facts()
    ours = list(filter(is_rank_or_python, events))
    if not ours:
        reason = _blocked_reason(events, hosts_of(case, events))
        return Facts(remarks=[sentence(f"{reason}. It may not belong to this job")])
    ranks = ranks_of(ours)
    hosts = hosts_of(case, ours)
    fault = Fault(
        kind="straggler",
        certainty=PRESUMED if ranks else HINT,
        reason=_blocked_reason(ours, hosts),
        who=Members(ranks),
        hosts=hosts,
        evidence=[quote(ours[-1])],
        advice=[_CHECK_BLOCKED],
        logged=ours[-1],
    )
    return Facts(faults=[fault], timed_out=not anyone_works(case))


def _blocked_reason(events: list[Event], hosts: list[str]) -> str:
    last = events[-1]
    who = subject(ranks_of(events)) or f"pid {last.pid} ({last.facts.program})"
    reason = f"the kernel{on_hosts(hosts)} found {who} blocked"
    if last.facts.seconds is not None:
        reason += f" for more than {last.facts.seconds} s"
    return reason
