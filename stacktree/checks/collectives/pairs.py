"""The pairwise round: who is paired with whom, and whom the bad pairs have in common."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain
from typing import Literal, NamedTuple, TypeVar

T = TypeVar("T")
Pair = tuple[int, int]
HostOfRank = Mapping[int, str]

MAX_ROUNDS = 7  # within hosts, and again between them: every pair of up to 8
SLOW_FACTOR = 3
_SLOW_ON_CPUS = 10  # within a host, where a busy scheduler alone makes a factor of 3


class PairResult(NamedTuple):
    gb_per_s: float | None = None  # the best that it reached
    fault: str = ""  # a problem's kind
    detail: str = ""

    @property
    def failed(self) -> bool:
        """Whether it gave no result at all."""
        return self.fault in ("error", "timeout")


class Culprit(NamedTuple):
    kind: Literal["host", "rank", "link", "all"]  # `all` when none of the compared pairs is good
    ranks: tuple[int, ...]
    pairs: list[Pair]


def schedule(hosts: HostOfRank) -> list[list[Pair]]:
    """Return rounds of pairs that run at the same time: first within hosts, then between them."""
    host_ranks = list(ranks_by_host(hosts).values())
    return _rounds_within_hosts(host_ranks) + _rounds_between_hosts(host_ranks)


def _rounds_within_hosts(host_ranks: list[list[int]]) -> list[list[Pair]]:
    rounds: dict[int, list[Pair]] = defaultdict(list)
    for ranks in host_ranks:
        for number, matches in enumerate(_round_robin(ranks)):
            rounds[number] += [_pair(one, other) for one, other in matches]
    return list(rounds.values())


def _rounds_between_hosts(host_ranks: list[list[int]]) -> list[list[Pair]]:
    """Pair equal local ranks of two hosts, as they share a rail of the network."""
    rails = min(map(len, host_ranks))  # the same for all, or some pairs would have a network card to themselves
    rounds = []
    for matches in _round_robin(host_ranks):
        pairs = []
        for one, other in matches:
            pairs += [_pair(one[rail], other[rail]) for rail in range(rails)]
        rounds.append(pairs)
    return rounds


def _pair(one: int, other: int) -> Pair:
    return min(one, other), max(one, other)


def ranks_in(pairs: Iterable[Pair]) -> set[int]:
    return set(chain.from_iterable(pairs))


def ranks_by_host(hosts: HostOfRank) -> dict[str, list[int]]:
    found = defaultdict(list)
    for rank in sorted(hosts):
        found[hosts[rank]].append(rank)
    return dict(found)


def _round_robin(items: Sequence[T]) -> Iterator[list[tuple[T, T]]]:
    """Yield the pairs of each round, by the circle method. Of an odd number of items, one is left out each round."""
    if len(items) < 2:
        return
    # The size of the circle is odd. The item of that index, if there is one, stays outside it.
    circle = len(items) - 1 + len(items) % 2
    for turn in range(min(circle, MAX_ROUNDS)):
        matches = []
        if circle < len(items):
            matches.append((items[turn], items[circle]))
        for distance in range(1, circle // 2 + 1):
            matches.append((items[(turn + distance) % circle], items[(turn - distance) % circle]))
        yield matches


def is_within_host(pair: Pair, hosts: HostOfRank) -> bool:
    return hosts[pair[0]] == hosts[pair[1]]


def between_and_within(
    links: Mapping[Pair, PairResult], hosts: HostOfRank
) -> tuple[dict[Pair, PairResult], dict[Pair, PairResult]]:
    """Return the pairs between hosts, and those within one. The two kinds cannot be compared with each other."""
    between = {}
    within = {}
    for pair, link in links.items():
        if is_within_host(pair, hosts):
            within[pair] = link
        else:
            between[pair] = link
    return between, within


def usual_rate(links: Mapping[Pair, PairResult]) -> float:
    """Return the upper quartile of the rates. Not the median: one slow host of four is in half of the pairs."""
    rates = sorted(link.gb_per_s for link in links.values() if link.gb_per_s)
    return rates[len(rates) * 3 // 4] if rates else 0.0


def slow(links: Mapping[Pair, PairResult], hosts: HostOfRank, on_gpus: bool) -> set[Pair]:
    between, within = between_and_within(links, hosts)
    factor_within = SLOW_FACTOR if on_gpus else _SLOW_ON_CPUS
    return _slower_than_usual(between, SLOW_FACTOR) | _slower_than_usual(within, factor_within)


def _slower_than_usual(links: Mapping[Pair, PairResult], factor: int) -> set[Pair]:
    limit = usual_rate(links) / factor
    rates = {pair: link.gb_per_s for pair, link in links.items() if link.gb_per_s}
    return {pair for pair, rate in rates.items() if rate < limit}


def culprits(tried: Sequence[Pair], bad: set[Pair], hosts: HostOfRank) -> list[Culprit]:
    """Return what explains the bad pairs: hosts first, then ranks, then single links.

    The pairs are all between hosts or all within one. A host or a rank is blamed only if it is bad with every partner.
    """
    if len(tried) > 1 and bad >= set(tried):
        return [Culprit("all", (), list(tried))]
    found = []
    unexplained = set(bad)
    for candidate in _candidates(tried, hosts):
        its_pairs = set(candidate.pairs)
        is_in_every_pair = len(its_pairs) == len(tried)
        if is_in_every_pair or not its_pairs <= bad:
            continue
        if its_pairs & unexplained:
            found.append(candidate)
            unexplained -= its_pairs
    return found + _links(unexplained, hosts)


def _candidates(tried: Sequence[Pair], hosts: HostOfRank) -> Iterator[Culprit]:
    """Yield each host, then each rank, with all its pairs. With only one partner, either end could be at fault."""
    pairs_of = defaultdict(set)
    for pair in tried:
        for rank in pair:
            pairs_of[rank].add(pair)

    for ranks in ranks_by_host(hosts).values():
        its_pairs: set[Pair] = set()
        for rank in ranks:
            its_pairs.update(pairs_of.get(rank, ()))
        hosts_involved = {hosts[rank] for rank in ranks_in(its_pairs)}
        if len(hosts_involved) != 2:  # they are all within it, or with two other hosts at least
            yield Culprit("host", tuple(ranks), sorted(its_pairs))

    for rank in sorted(pairs_of):
        if len(pairs_of[rank]) > 1:
            yield Culprit("rank", (rank,), sorted(pairs_of[rank]))


def _links(pairs: set[Pair], hosts: HostOfRank) -> list[Culprit]:
    """Return a link for each pair within a host, and one for all the pairs between the same two hosts."""
    routes: dict[object, list[Pair]] = defaultdict(list)
    for pair in sorted(pairs):
        if is_within_host(pair, hosts):
            routes[pair].append(pair)
        else:
            routes[frozenset((hosts[pair[0]], hosts[pair[1]]))].append(pair)
    return [Culprit("link", tuple(sorted(ranks_in(same))), same) for same in routes.values()]
