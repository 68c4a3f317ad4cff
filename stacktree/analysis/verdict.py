"""Run the steps in order, and word the first answer."""

from __future__ import annotations

from heapq import nsmallest

from stacktree.analysis import recorded
from stacktree.analysis.explain.advice import next_steps
from stacktree.analysis.explain.patterns import in_common
from stacktree.analysis.observe.case import Case, Finding, Step, located
from stacktree.analysis.observe.cohorts import Member
from stacktree.analysis.steps import absent, deadlock, everyone, gpu, kernels, mismatch, progress, straggler, transfers
from stacktree.model.report import ProcessRef, Verdict
from stacktree.util.words import brief_hosts, count, duration, fold_hosts, subject

MAX_PROCESSES = 32

# Direct evidence comes before head counts.
STEPS: tuple[Step, ...] = (
    progress.progressing,
    gpu.lost,
    absent.dead,
    absent.stopped,
    deadlock.cycle,
    absent.unreachable,
    gpu.silent_driver,
    kernels.no_nccl_kernel,
    gpu.idle,
    straggler.straggler,
    absent.unreadable,
    deadlock.chain_into_collective,
    deadlock.nobody_sends,
    mismatch.different_calls,
    mismatch.different_steps,
    everyone.all_blocked,
    everyone.all_waiting,
    everyone.odd_one_out,
)


def find(case: Case) -> Finding:
    found = next(filter(None, (step(case) for step in STEPS)), None)
    return recorded.weigh(case, transfers.temper(case, found or everyone.nothing_stands_out(case)))


def word(case: Case, finding: Finding) -> Verdict:
    common = in_common(case, finding)
    hosts = {*finding.hosts, *(member.host for member in finding.suspects)}
    remarks = (*gpu.remarks(case, finding), *kernels.remarks(case, finding), *recorded.remarks(case, finding))
    return Verdict(
        status=finding.status,
        kind=finding.kind,
        confidence=finding.confidence,
        suspects=finding.blamed.ranks,
        hosts=fold_hosts(hosts),
        processes=tuple(map(reference, nsmallest(MAX_PROCESSES, finding.suspects, key=Member.order))),
        window=_window(case, finding),
        headline=_headline(finding, hosts),
        summary=finding.summary,
        evidence=tuple(dict.fromkeys((*finding.evidence, *common.evidence, *remarks))),
        next_steps=next_steps(case, finding, common.bad_hosts),
    )


def reference(member: Member) -> ProcessRef:
    return ProcessRef(member.process.rank, member.host, member.process.pid, member.process.label)


def _headline(finding: Finding, hosts: set[str]) -> str:
    if finding.absent or not finding.suspects:
        target = " on ".join(filter(None, (subject(finding.blamed), brief_hosts(hosts))))
        return f"Look at {target}." if target else finding.summary
    first = finding.suspects[0].process
    pid = f" (pid {first.pid})" if len(finding.suspects) == 1 and first.pid and first.rank is not None else ""
    return f"Look at {located(finding.suspects)}{pid}."


def _window(case: Case, finding: Finding) -> str:
    if case.sample_count < 2:
        return "one sample" if case.sample_count else "no stacks"
    window = count(case.sample_count, "sample") + (f" over {duration(case.window)}" if case.window else "")
    moved = any(group.motion == "moving" for group in case.groups)
    if finding.status == "hung":
        return f"{'the waiting ranks did not move' if moved else 'nothing moved'} in {window}"
    return window
