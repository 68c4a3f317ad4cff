"""From the observations to problems, each with the ranks and hosts that it points at."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from stacktree.checks.collectives.observations import Observations
from stacktree.checks.collectives.plan import Mismatch, RankStatus
from stacktree.checks.result import CheckProblem
from stacktree.model.ranks import RankSet
from stacktree.util.words import brief_hosts, count, fold_hosts, sentence, subject


def absence(observations: Observations, absent: RankSet, doing: str, expected_hosts: Sequence[str]) -> CheckProblem:
    if observations.hosts_of(absent):
        return observations.problem(
            "missing-rank", absent, f"{observations.who(absent)} stopped answering during {doing}"
        )
    words = f"{subject(absent)} never joined the check"
    silent = _silent_hosts(set(observations.hosts.values()), set(expected_hosts))
    if silent:
        words += f". No rank answered from {brief_hosts(silent)}"
    return CheckProblem("missing-rank", sentence(words), str(absent), fold_hosts(silent))


def _silent_hosts(seen: set[str], expected: set[str]) -> set[str]:
    if not seen <= expected:  # the hosts call themselves by other names than the launcher does
        return set()
    return expected - seen


def failures(
    observations: Observations, statuses: Mapping[int, RankStatus], doing: str, timeout: float
) -> Iterator[CheckProblem]:
    """Yield a step's errors, then its timeouts: a rank that raises leaves the others waiting."""
    failed = RankSet(rank for rank, status in statuses.items() if status.error)
    if failed:
        first_error = statuses[min(failed)].error.rstrip(".")
        yield observations.problem("error", failed, f"{doing} failed on {observations.who(failed)}: {first_error}")

    timed_out = RankSet(rank for rank, status in statuses.items() if status.timed_out)
    words = f"{doing} did not finish within {timeout:g} s"
    if len(timed_out) == observations.world_size:
        yield observations.problem("timeout", RankSet(), f"{words}. All ranks timed out")
    elif timed_out:
        blamed = RankSet() if failed else timed_out
        yield observations.problem("timeout", blamed, f"{words} on {observations.who(timed_out)}")


def misplacements(observations: Observations) -> Iterator[CheckProblem]:
    """Yield ranks that lack a GPU or share one. NCCL would answer those with a hang or an obscure error."""
    members = observations.members
    gpu_of = {rank: (member.host, member.gpu) for rank, member in members.items() if member.gpu}
    without = RankSet(members.keys() - gpu_of.keys())
    if gpu_of and without:
        words = f"there is no GPU for {observations.who(without)}, but the others have one"
        yield observations.problem("no-gpu", without, words)

    rank_counts = Counter(gpu_of.values())
    sharing = RankSet(rank for rank, gpu in gpu_of.items() if rank_counts[gpu] > 1)
    if sharing:
        yield observations.problem("shared-gpu", sharing, f"{observations.who(sharing)} share GPUs, which NCCL refuses")


def wrong_results(observations: Observations, blamed: RankSet) -> Iterator[CheckProblem]:
    """Yield one problem for all wrong cases. `blamed` are the ranks that the pairs have shown to be the cause."""
    if not observations.wrong:
        return
    case, by_rank = next(iter(observations.wrong.items()))
    share = f"{len(observations.wrong):,} of {count(len(observations.timings), 'case')}"
    first = f"The first was the {case}: {describe(by_rank[min(by_rank)])}"
    if blamed:
        ranks, words = blamed, "results were wrong"
    else:
        ranks, words = _source(observations)
    yield observations.problem("wrong-result", ranks, f"{words} in {share}. {first}")


def _source(observations: Observations) -> tuple[RankSet, str]:
    """Return the ranks that wrong results point at, and why.

    Data that only one rank got wrong was damaged on its way in. A part that all others got wrong was sent so.
    """
    receiving: set[int] = set()
    sources = []
    for by_rank in observations.wrong.values():
        receiving.update(by_rank)
        sources += [RankSet.parse(mismatch.sources) for mismatch in by_rank.values()]
    receivers = RankSet(receiving)
    senders = RankSet.union(sources)

    if len(receivers) > 1 and len(senders) == 1:
        return senders, f"data from {observations.who(senders)} arrived wrong"
    if len(receivers) < observations.world_size or observations.world_size == 1:
        return receivers, f"{observations.who(receivers)} got wrong results"
    return RankSet(), "every rank got wrong results"


def describe(wrong: Mismatch) -> str:
    if wrong.values <= 1:
        return wrong.example
    counts = f"{wrong.values:,} values are wrong"
    if wrong.non_finite:
        counts += f", {wrong.non_finite:,} of them non-finite"
    return f"{wrong.example} ({counts})"
