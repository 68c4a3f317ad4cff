"""From the evidence to problems, each with the ranks and hosts that it points at."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from stacktree.checks import units
from stacktree.checks.collectives import pairs
from stacktree.checks.collectives.evidence import Evidence
from stacktree.checks.collectives.pairs import Culprit, Link, Pair
from stacktree.checks.collectives.plan import Trial, Wrong
from stacktree.checks.result import Problem
from stacktree.model.ranks import RankSet
from stacktree.util.words import brief_hosts, count, fold_hosts, sentence, subject


def absence(evidence: Evidence, absent: RankSet, doing: str, expected_hosts: Sequence[str]) -> Problem:
    if evidence.hosts_of(absent):
        return evidence.problem("missing-rank", absent, f"{evidence.who(absent)} fell silent during {doing}")
    seen = set(evidence.hosts.values())
    silent = set(expected_hosts) - seen if seen <= set(expected_hosts) else set()
    where = f"; nothing came from {brief_hosts(silent)}" if silent else ""
    return Problem("missing-rank", sentence(f"{subject(absent)} never joined{where}"), str(absent), fold_hosts(silent))


def failures(evidence: Evidence, trials: Mapping[int, Trial], doing: str, timeout: float) -> Iterator[Problem]:
    """Errors come first: a rank that raises leaves the others waiting."""
    errors = {rank: trial.error for rank, trial in trials.items() if trial.error}
    if errors:
        words = f"{doing} failed on {evidence.who(RankSet(errors))}: {errors[min(errors)].rstrip('.')}"
        yield evidence.problem("error", RankSet(errors), words)
    if overdue := RankSet(rank for rank, trial in trials.items() if trial.overdue):
        where = "any rank" if len(overdue) == evidence.world_size else evidence.who(overdue)
        blamed = RankSet() if len(overdue) == evidence.world_size or errors else overdue
        yield evidence.problem("timeout", blamed, f"{doing} did not finish within {timeout:g} s on {where}")


def misplacements(evidence: Evidence) -> Iterator[Problem]:
    """What NCCL would answer with a hang or a riddle."""
    without = RankSet(rank for rank, member in evidence.members.items() if not member.gpu)
    if without and evidence.backend == "nccl":
        yield evidence.problem(
            "no-gpu", without, f"there is no GPU for {evidence.who(without)}, but the others have one"
        )
    users = Counter((member.host, member.gpu) for member in evidence.members.values() if member.gpu)
    if sharing := RankSet(rank for rank, each in evidence.members.items() if users[each.host, each.gpu] > 1):
        yield evidence.problem("shared-gpu", sharing, f"{evidence.who(sharing)} share GPUs, which NCCL refuses")


def bad_pairs(evidence: Evidence) -> Iterator[Problem]:
    named: set[int] = set()
    for links in pairs.sorts(evidence.links, evidence.hosts):
        for kind in ("fault", "wrong-result", "slow"):
            bad = _having(kind, links, evidence)
            for culprit in pairs.culprits(list(links), bad, evidence.hosts):
                if not all(named.intersection(pair) for pair in culprit.pairs) and _counts(kind, culprit, evidence):
                    named.update(culprit.ranks if culprit.kind != "link" else ())
                    yield _pair_problem(kind, culprit, links, evidence)


def _having(kind: str, links: Mapping[Pair, Link], evidence: Evidence) -> set[Pair]:
    if kind == "slow":
        return evidence.slow.intersection(links)
    faults = ("error", "timeout") if kind == "fault" else (kind,)
    return {pair for pair, link in links.items() if link.fault in faults}


def _counts(kind: str, culprit: Culprit, evidence: Evidence) -> bool:
    """Within a host, some links are slower by design: NVLink joins some GPUs and only PCIe the others."""
    if kind == "wrong-result" and culprit.kind in ("link", "all"):
        return not evidence.wrong  # all ranks together tell more
    return not (kind == "slow" and culprit.kind == "link" and pairs.is_inside(culprit.pairs[0], evidence.hosts))


def _pair_problem(kind: str, culprit: Culprit, links: Mapping[Pair, Link], evidence: Evidence) -> Problem:
    name, ranks = _name(culprit, evidence), RankSet(culprit.ranks)
    with_all = f" with each of {count(_partners(culprit, evidence), 'partner')}" * (_partners(culprit, evidence) > 1)
    if kind == "slow":
        best = units.rate(max(links[pair].gb_per_s or 0 for pair in culprit.pairs))
        usual = units.rate(pairs.usual_rate(links))
        return evidence.problem(
            kind, ranks, f"{name} is slow: at most {best}{with_all}, where other pairs reach {usual}"
        )
    first = links[culprit.pairs[0]]
    verb = "gives wrong results" if kind == "wrong-result" else "fails"
    return evidence.problem(first.fault, ranks, f"{name} {verb}{with_all}: {first.detail.rstrip('.')}")


def _partners(culprit: Culprit, evidence: Evidence) -> int:
    others = RankSet({rank for pair in culprit.pairs for rank in pair} - set(culprit.ranks))
    return {"host": len(evidence.hosts_of(others)), "rank": len(others)}.get(culprit.kind, 0)


def _name(culprit: Culprit, evidence: Evidence) -> str:
    ranks, (one, other) = RankSet(culprit.ranks), culprit.pairs[0]
    hosts, inside = evidence.hosts, pairs.is_inside(culprit.pairs[0], evidence.hosts)
    if culprit.kind == "all":
        return "every pair of ranks " + ("within a host" if inside else "between hosts")
    if culprit.kind == "host":
        return f"{'the inside of ' * inside}host {hosts[culprit.ranks[0]]} ({subject(ranks)})"
    if culprit.kind == "rank":
        return evidence.who(ranks)
    if inside:
        return f"the link between ranks {one} and {other} on {hosts[one]}"
    return f"the link between {hosts[one]} and {hosts[other]} ({subject(ranks)})"


def wrong_results(evidence: Evidence, blamed: RankSet) -> Iterator[Problem]:
    """One problem for all wrong cases. `blamed` are the ranks that the pairs have already shown to be the cause."""
    if not evidence.wrong:
        return
    case, seen = next(iter(evidence.wrong.items()))
    share = f"{len(evidence.wrong):,} of {count(len(evidence.timings), 'case')}"
    first = f"first in the {case}: {describe(seen[min(seen)])}"
    ranks, words = _source(evidence)
    if blamed:
        ranks, words = blamed, "results were wrong"
    yield evidence.problem("wrong-result", ranks, f"{words} in {share}, {first}")


def _source(evidence: Evidence) -> tuple[RankSet, str]:
    """Wrong data that only one rank got was spoilt on its way in. A part that all others got wrong was sent so."""
    receivers = RankSet({rank for seen in evidence.wrong.values() for rank in seen})
    senders = RankSet.union(RankSet.parse(each.sources) for seen in evidence.wrong.values() for each in seen.values())
    if len(receivers) > 1 and len(senders) == 1:
        return senders, f"data from {evidence.who(senders)} arrived wrong"
    if len(receivers) < evidence.world_size or evidence.world_size == 1:
        return receivers, f"{evidence.who(receivers)} got wrong results"
    return RankSet(), "every rank got wrong results"


def describe(wrong: Wrong) -> str:
    non_finite = f", {wrong.non_finite:,} of them non-finite" if wrong.non_finite else ""
    return wrong.example + (f" ({wrong.values:,} are wrong{non_finite})" if wrong.values > 1 else "")
