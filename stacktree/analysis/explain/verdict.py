"""Puts the verdict together."""

from __future__ import annotations

from heapq import nsmallest

from stacktree.analysis.explain.account import account_of
from stacktree.analysis.explain.advice import next_steps
from stacktree.analysis.explain.conclusion import Conclusion
from stacktree.analysis.explain.patterns import in_common
from stacktree.analysis.explain.step import position, speed
from stacktree.analysis.observe.case import Case, located
from stacktree.analysis.observe.cohorts import Member
from stacktree.analysis.rules import Rules
from stacktree.analysis.solve.status import age_of_wait, is_settled, stood_for
from stacktree.model import ray
from stacktree.model.report import ProcessRef, Verdict
from stacktree.model.snapshot import Snapshot
from stacktree.util.bulk import without_cycle_collection
from stacktree.util.words import brief_hosts, count, duration, fold_hosts, subject

MAX_PROCESSES = 32


def verdict_of(found: Conclusion) -> Verdict:
    account, common = account_of(found), in_common(found)
    hosts = {*found.hosts, *(member.host for member in found.suspects)}
    fault = found.solution.fault
    waited = _waited(found)
    return Verdict(
        status=found.status,
        kind=found.kind,
        confidence=found.confidence,
        suspects=found.blamed.ranks,
        hosts=fold_hosts(hosts),
        host_names=frozenset(hosts),
        processes=tuple(map(reference, nsmallest(MAX_PROCESSES, found.suspects, key=Member.order))),
        window=_window(found, waited),
        headline=_headline(found, hosts) or account.summary,
        summary=account.summary,
        evidence=_evidence(found, account.summary, [*account.evidence, *common.evidence], hosts),
        steps=next_steps(found, common.bad_hosts),
        waited_seconds=waited,
        exclude=fold_hosts(found.case.snapshot.job.machines(hosts)) if fault and fault.condemns_hosts else "",
    )


@without_cycle_collection()
def provisional(snapshot: Snapshot, rules: Rules) -> str | None:
    """Return the answer so far in a sentence, or None if a longer look would not change it."""
    found = Conclusion(Case(snapshot, rules))
    if is_settled(found.case, found.facts, found.solution, found.status):
        return None
    return account_of(found).summary


def reference(member: Member) -> ProcessRef:
    return ProcessRef(member.process.rank, member.host, member.process.pid, member.process.label)


def _evidence(found: Conclusion, summary: str, lines: list[str], hosts: set[str]) -> tuple[str, ...]:
    """With nobody to look at, the headline is the summary, which need not be said twice."""
    distinct = list(dict.fromkeys(lines))
    if not _headline(found, hosts) and len(distinct) > 1 and summary in distinct:
        distinct.remove(summary)
    return tuple(distinct)


def _headline(found: Conclusion, hosts: set[str]) -> str:
    if found.absent or not found.suspects:
        target = " on ".join(filter(None, (subject(found.blamed), brief_hosts(hosts))))
        return f"Look at {target}{_in_brackets(_nodes_of(found, hosts))}." if target else ""
    first = found.suspects[0].process
    pid = f"pid {first.pid}" if len(found.suspects) == 1 and first.pid and first.rank is not None else ""
    titles = {ray.program_of(member.process.label) for member in found.suspects}
    title = min(titles) if len(titles) == 1 and ray.is_title(first.label) and first.rank is not None else ""
    return f"Look at {located(found.suspects)}{_in_brackets(_nodes_of(found, hosts), pid, title)}."


def _nodes_of(found: Conclusion, hosts: set[str]) -> str:
    """Return `node gpu018` if the hosts are pods: it is nodes that people cordon."""
    job = found.case.snapshot.job
    nodes = job.machines(hosts) if job.pods else []
    if not nodes:
        return ""
    return f"{'node' if len(nodes) == 1 else 'nodes'} {brief_hosts(nodes)}"


def _in_brackets(*details: str) -> str:
    text = ", ".join(filter(None, details))
    return f" ({text})" if text else ""


def _waited(found: Conclusion) -> float | None:
    case, facts = found.case, found.facts
    if found.status == "progressing" or not case.window:
        return None
    if facts.waits:
        return round(age_of_wait(case, facts) or 0, 1)
    return round(stood_for(case, facts, found.solution), 1) if found.status == "hung" else None


def _window(found: Conclusion, waited: float | None) -> str:
    """Return the end of the first line: `at step 18,204 for 7 min`, or what is known in its place."""
    case, counter = found.case, found.counter
    samples = count(case.sample_count, "sample")
    if case.sample_count < 2:
        samples = "one sample" if case.sample_count else "no stacks"
    elif case.window:
        samples += f" over {duration(case.window)}"
    if counter and found.status == "progressing":
        return f"{position(counter)}, {speed(counter) or samples}"
    if counter and waited and (len(counter.values) > 1 or not counter.per_second):
        return f"{position(counter)} for {duration(waited)}"
    if waited and waited > 2 * case.window:
        return f"waiting for {duration(waited)}"
    if found.status == "hung" and case.sample_count > 1:
        moved = any(cohort.motion == "moving" for cohort in case.cohorts)
        return f"{'the waiting ranks did not move' if moved else 'nothing moved'} in {samples}"
    return f"{position(counter)}, {samples}" if counter else samples
