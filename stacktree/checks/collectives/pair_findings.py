"""From the results of the pairs to problems, each naming a host, a rank or a link."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from stacktree.checks import units
from stacktree.checks.collectives import pairs
from stacktree.checks.collectives.observations import Observations
from stacktree.checks.collectives.pairs import Culprit, Pair, PairResult
from stacktree.checks.result import CheckProblem
from stacktree.model.ranks import RankSet
from stacktree.util.words import count, subject

_SYMPTOMS = ("failure", "wrong-result", "slow")  # the worst first


def problems(observations: Observations) -> Iterator[CheckProblem]:
    """Yield a problem for each culprit, unless a host or rank that was named before explains all its pairs."""
    named: set[int] = set()
    for links in pairs.between_and_within(observations.links, observations.hosts):
        for symptom, culprit in _culprits(links, observations):
            if all(named.intersection(pair) for pair in culprit.pairs):
                continue
            if culprit.kind != "link":
                named.update(culprit.ranks)
            yield _problem(symptom, culprit, links, observations)


def _culprits(links: Mapping[Pair, PairResult], observations: Observations) -> Iterator[tuple[str, Culprit]]:
    for symptom in _SYMPTOMS:
        bad = _pairs_with(symptom, links, observations)
        for culprit in pairs.culprits(list(links), bad, observations.hosts):
            if _is_worth_reporting(symptom, culprit, observations):
                yield symptom, culprit


def _pairs_with(symptom: str, links: Mapping[Pair, PairResult], observations: Observations) -> set[Pair]:
    if symptom == "slow":
        return observations.slow.intersection(links)
    if symptom == "failure":
        return {pair for pair, link in links.items() if link.failed}
    return {pair for pair, link in links.items() if link.fault == symptom}


def _is_worth_reporting(symptom: str, culprit: Culprit, observations: Observations) -> bool:
    if symptom == "wrong-result" and culprit.kind in ("link", "all"):
        return not observations.wrong  # all ranks together tell more
    if symptom == "slow" and culprit.kind == "link":
        # Within a host, some links are slower by design: NVLink joins some GPUs and only PCIe the others.
        return not pairs.is_within_host(culprit.pairs[0], observations.hosts)
    return True


def _problem(
    symptom: str, culprit: Culprit, links: Mapping[Pair, PairResult], observations: Observations
) -> CheckProblem:
    name = _name(culprit, observations)
    ranks = RankSet(culprit.ranks)
    partners = _count_partners(culprit, observations)
    with_partners = f" with each of {count(partners, 'partner')}" if partners > 1 else ""
    if symptom == "slow":
        best = units.rate(max(links[pair].gb_per_s or 0 for pair in culprit.pairs))
        usual = units.rate(pairs.usual_rate(links))
        words = f"{name} is slow: at most {best}{with_partners}. Other pairs reach {usual}"
        return observations.problem("slow", ranks, words)

    first = links[culprit.pairs[0]]
    verb = "gives wrong results" if symptom == "wrong-result" else "fails"
    return observations.problem(first.fault, ranks, f"{name} {verb}{with_partners}: {first.detail.rstrip('.')}")


def _count_partners(culprit: Culprit, observations: Observations) -> int:
    others = RankSet(pairs.ranks_in(culprit.pairs) - set(culprit.ranks))
    if culprit.kind == "host":
        return len(observations.hosts_of(others))
    if culprit.kind == "rank":
        return len(others)
    return 0


def _name(culprit: Culprit, observations: Observations) -> str:
    ranks = RankSet(culprit.ranks)
    hosts = observations.hosts
    one, other = culprit.pairs[0]
    within_host = hosts[one] == hosts[other]
    if culprit.kind == "all":
        where = "within a host" if within_host else "between hosts"
        return f"every pair of ranks {where}"
    if culprit.kind == "host":
        host = f"host {hosts[culprit.ranks[0]]} ({subject(ranks)})"
        return f"communication within {host}" if within_host else host
    if culprit.kind == "rank":
        return observations.who(ranks)
    if within_host:
        return f"the link between ranks {one} and {other} on {hosts[one]}"
    return f"the link between {hosts[one]} and {hosts[other]} ({subject(ranks)})"
