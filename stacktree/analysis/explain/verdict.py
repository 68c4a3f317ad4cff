"""Puts the verdict together."""

from __future__ import annotations

from heapq import nsmallest

from stacktree.analysis.explain.account import account_of
from stacktree.analysis.explain.advice import next_steps
from stacktree.analysis.explain.conclusion import Conclusion
from stacktree.analysis.explain.patterns import in_common
from stacktree.analysis.explain.step import position, speed
from stacktree.analysis.observe.case import Case, located
from stacktree.analysis.observe.cohorts import PlacedProcess
from stacktree.analysis.rules import Rules
from stacktree.analysis.solve.status import age_of_wait, is_settled, stood_for
from stacktree.model import ray
from stacktree.model.report import ProcessRef, Verdict
from stacktree.model.snapshot import Snapshot
from stacktree.util.bulk import without_cycle_collection
from stacktree.util.words import brief_hosts, count, duration, fold_hosts, subject

MAX_PROCESSES = 32


def verdict_of(conclusion: Conclusion) -> Verdict:
    account, common = account_of(conclusion), in_common(conclusion)
    hosts = {*conclusion.hosts, *(member.host for member in conclusion.suspects)}
    fault = conclusion.solution.fault
    waited = _waited(conclusion)
    headline = _headline(conclusion, hosts) or account.summary
    return Verdict(
        status=conclusion.status,
        kind=conclusion.kind,
        confidence=conclusion.confidence,
        suspects=conclusion.blamed.ranks,
        hosts=fold_hosts(hosts),
        host_names=frozenset(hosts),
        processes=tuple(map(reference, nsmallest(MAX_PROCESSES, conclusion.suspects, key=PlacedProcess.order))),
        window=_window(conclusion, waited),
        headline=headline,
        summary=account.summary,
        evidence=_evidence([*account.evidence, *common.evidence], headline),
        steps=next_steps(conclusion, common.bad_hosts),
        waited_seconds=waited,
        exclude=fold_hosts(conclusion.case.snapshot.job.machines(hosts)) if fault and fault.condemns_hosts else "",
    )


@without_cycle_collection()
def provisional(snapshot: Snapshot, rules: Rules) -> str | None:
    """Return the answer so far in a sentence, or None if a longer look would not change it."""
    conclusion = Conclusion(Case(snapshot, rules))
    if is_settled(conclusion.case, conclusion.facts, conclusion.solution, conclusion.status):
        return None
    return account_of(conclusion).summary


def reference(member: PlacedProcess) -> ProcessRef:
    return ProcessRef(member.process.rank, member.host, member.process.pid, member.process.label)


def _evidence(lines: list[str], headline: str) -> tuple[str, ...]:
    """Return the distinct lines. With nobody to look at, the headline is the summary, which need not be said twice."""
    distinct = list(dict.fromkeys(lines))
    if headline in distinct and len(distinct) > 1:
        distinct.remove(headline)
    return tuple(distinct)


def _headline(conclusion: Conclusion, hosts: set[str]) -> str:
    """Return `Look at rank 137 on gpu018 (pid 15102).`, or "" if there is nobody and no host to look at."""
    nodes = _nodes_of(conclusion, hosts)
    suspects = conclusion.suspects
    if suspects and not conclusion.absent:
        return f"Look at {located(suspects)}{_in_brackets(nodes, *_pid_and_title(suspects))}."
    target = " on ".join(filter(None, (subject(conclusion.blamed), brief_hosts(hosts))))
    if not target:
        return ""
    return f"Look at {target}{_in_brackets(nodes)}."


def _pid_and_title(suspects: list[PlacedProcess]) -> list[str]:
    """Return the pid of a single suspect, and the title that Ray actors share."""
    first = suspects[0].process
    if first.rank is None:
        return []  # its name has the pid
    details = []
    if len(suspects) == 1 and first.pid:
        details.append(f"pid {first.pid}")
    titles = {ray.program_of(member.process.label) for member in suspects}
    if len(titles) == 1 and ray.is_title(first.label):
        details.append(titles.pop())
    return details


def _nodes_of(conclusion: Conclusion, hosts: set[str]) -> str:
    """Return `node gpu018` if the hosts are pods: it is nodes that people cordon."""
    job = conclusion.case.snapshot.job
    nodes = job.machines(hosts) if job.pods else []
    if not nodes:
        return ""
    return f"{'node' if len(nodes) == 1 else 'nodes'} {brief_hosts(nodes)}"


def _in_brackets(*details: str) -> str:
    text = ", ".join(filter(None, details))
    return f" ({text})" if text else ""


def _waited(conclusion: Conclusion) -> float | None:
    case, facts = conclusion.case, conclusion.facts
    if conclusion.status == "progressing" or not case.window:
        return None
    if facts.waits:
        return round(age_of_wait(case, facts) or 0, 1)
    return round(stood_for(case, facts, conclusion.solution), 1) if conclusion.status == "hung" else None


def _window(conclusion: Conclusion, waited: float | None) -> str:
    """Return the end of the first line: `at step 18,204 for 7 min`, or what is known in its place."""
    case, counter = conclusion.case, conclusion.counter
    samples = _samples(case)
    if counter and conclusion.status == "progressing":
        return f"{position(counter)}, {speed(counter) or samples}"
    how_long = _how_long(conclusion, waited)
    if how_long:
        return how_long
    if conclusion.status == "hung" and case.sample_count > 1:
        return f"{_what_stood_still(case)} in {samples}"
    if counter:
        return f"{position(counter)}, {samples}"
    return samples


def _samples(case: Case) -> str:
    if not case.sample_count:
        return "no stacks"
    if case.sample_count == 1:
        return "one sample"
    samples = count(case.sample_count, "sample")
    return f"{samples} over {duration(case.window)}" if case.window else samples


def _how_long(conclusion: Conclusion, waited: float | None) -> str:
    """Return the age of the wait in words, or "" if it says no more than the number of samples does."""
    counter = conclusion.counter
    if not waited:
        return ""
    if counter:
        rises_everywhere = len(counter.values) == 1 and counter.per_second
        if not rises_everywhere:
            return f"{position(counter)} for {duration(waited)}"
    if waited > 2 * conclusion.case.window:
        return f"waiting for {duration(waited)}"
    return ""


def _what_stood_still(case: Case) -> str:
    if any(cohort.motion == "moving" for cohort in case.cohorts):
        return "the waiting ranks did not move"
    return "nothing moved"
