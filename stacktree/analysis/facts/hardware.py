"""Facts from the lines about GPUs and hosts: errors of CUDA and ROCm, Xids, and tasks that the kernel found blocked."""

from __future__ import annotations

import re

from stacktree.analysis.facts.certainty import HINT, PRESUMED, SHOWN, Certainty
from stacktree.analysis.facts.log import (
    after_timeouts,
    comes_before,
    earliest,
    events_of,
    hosts_of,
    on_hosts,
    quote,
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

PYTHON_PROGRAM = re.compile(r"python|pt_|ray::|VLLM|sglang|torch")  # as the kernel names processes
_ADVICE: dict[Cause | None, str] = {
    "hardware": "Have the administrator check that GPU (dmesg | grep -i -e xid -e amdgpu), and run without its host.",
    "code": "This is usually a bug in the code or its input. To find the line, run with CUDA_LAUNCH_BLOCKING=1.",
    None: "Read that host's kernel log (dmesg | grep -i -e xid -e amdgpu). If the same GPU fails again, replace it.",
}
_CHECK_BLOCKED = "Read the call trace below that line. It shows whether a file system or a driver holds the process."


def facts(case: Case) -> Facts:
    found = _gpu_errors(case)
    found.add(_blocked_tasks(case))
    return found


def _gpu_errors(case: Case) -> Facts:
    events = with_ranks(case, events_of(case, "gpu-error"))
    late = after_timeouts(case, events)
    broken = [event for event in events if event.facts.cause == "hardware"]
    early = [event for event in events if event not in late]
    if not broken and not early:
        if not events:
            return Facts()
        return Facts(remarks=[sentence(f"after the timeouts, {_reason(events[:1], [])}. An abort can cause that")])
    candidates = broken or early
    # A rank's own line tells more than the kernel's, which may be about any process.
    firsts = earliest([event for event in candidates if event.rank is not None] or candidates)
    if not ranks_of(firsts) and broken:
        firsts = [*firsts, *_victims_on(firsts, early)]
    ranks = ranks_of(firsts)
    hosts = hosts_of(case, firsts)
    evidence = [quote(firsts[0]), *[quote(event) for event in events if event.facts.xid is not None][:1]]
    if later := ranks_of(events) - ranks:
        evidence.append(sentence(f"{subject(later)} logged a GPU error later"))
    if waiting := ranks_of(_timeouts_after(case, firsts[0])) - ranks:
        evidence.append(sentence(f"{subject(waiting)} timed out because of it"))
    fault = Fault(
        kind="gpu-fault",
        certainty=_certainty(firsts, is_alone=not later),
        reason=_reason(firsts, hosts),
        who=Members(ranks),
        hosts=hosts,
        condemns_hosts=bool(broken and hosts),
        evidence=evidence,
        advice=[_ADVICE[firsts[0].facts.cause]],
        logged=firsts[0],
    )
    return Facts(faults=[fault])


def _victims_on(kernel_lines: list[Event], errors: list[Event]) -> list[Event]:
    """Return the first error of a rank that may be on the host of these lines."""
    hosts = {"", *(event.host for event in kernel_lines)}
    return earliest([event for event in errors if event.rank is not None and event.host in hosts])


def _timeouts_after(case: Case, error: Event) -> list[Event]:
    timeouts = timeouts_of(case)
    return [timeout for timeout in timeouts if comes_before(error, timeout)]


def _certainty(firsts: list[Event], is_alone: bool) -> Certainty:
    first, ranks = firsts[0], ranks_of(firsts)
    if first.facts.cause == "hardware":
        return SHOWN if len(ranks) == 1 and is_alone else PRESUMED
    # A kernel log tells of every process of its host, and goes back for months.
    return HINT if first.facts.writer == "kernel" and not ranks else PRESUMED


def _reason(firsts: list[Event], hosts: list[str]) -> str:
    first = firsts[0]
    xid = "" if first.facts.xid is None else f"Xid {first.facts.xid}"
    error = ", ".join(filter(None, (xid, first.facts.error)))
    if first.facts.writer == "kernel" and not ranks_of(firsts):
        gpu = f"GPU {first.facts.bus}" if first.facts.bus else "a GPU"
        what = f"the kernel{on_hosts(hosts)} logged an error of {gpu}"
    else:
        what = f"{writers(firsts)}{on_hosts(hosts)} had a GPU error"
    return f"{what}: {error}" if error else what


def _blocked_tasks(case: Case) -> Facts:
    events = with_ranks(case, events_of(case, "blocked-task"))
    if not events:
        return Facts()
    ours = [event for event in events if event.rank is not None or PYTHON_PROGRAM.match(event.facts.program)]
    last = (ours or events)[-1]
    who = subject(ranks_of(ours)) or f"pid {last.pid} ({last.facts.program})"
    hosts = hosts_of(case, ours or events)
    reason = f"the kernel{on_hosts(hosts)} found {who} blocked"
    if last.facts.seconds is not None:
        reason += f" for more than {last.facts.seconds} s"
    if not ours:
        return Facts(remarks=[sentence(f"{reason}. Nothing ties it to this job")])
    fault = Fault(
        kind="straggler",
        certainty=PRESUMED if ranks_of(ours) else HINT,
        reason=reason,
        who=Members(ranks_of(ours)),
        hosts=hosts,
        evidence=[quote(last)],
        advice=[_CHECK_BLOCKED],
        logged=last,
    )
    return Facts(faults=[fault], timed_out=not anyone_works(case))
