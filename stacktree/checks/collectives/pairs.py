"""The pairwise round: who is paired with whom, and whom the bad pairs have in common."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from typing import NamedTuple, TypeVar

T = TypeVar("T")
Pair = tuple[int, int]
Hosts = Mapping[int, str]  # of each rank

MAX_ROUNDS = 7  # within hosts, and again between them: every pair of up to 8
SLOW_FACTOR = 3
_SLOW_ON_CPUS = 10  # within a host, where a busy scheduler alone makes a factor of 3


class Link(NamedTuple):
    gb_per_s: float | None = None  # the best that it reached
    fault: str = ""  # a problem's kind
    detail: str = ""


class Culprit(NamedTuple):
    kind: str  # `host`, `rank`, `link`, or `all` when no pair of the sort is good
    ranks: tuple[int, ...]
    pairs: list[Pair]


def schedule(hosts: Hosts) -> list[list[Pair]]:
    """Rounds of pairs that run at the same time. Between hosts, like local ranks meet, as they share a rail."""
    locals_ = list(ranks_by_host(hosts).values())
    inside: dict[int, list[Pair]] = defaultdict(list)
    for ranks in locals_:
        for number, pairs in enumerate(_tournament(ranks)):
            inside[number] += pairs
    rails = min(map(len, locals_))  # the same for all, or some pairs would have a network card to themselves
    between = [[(a[rail], b[rail]) for a, b in pairs for rail in range(rails)] for pairs in _tournament(locals_)]
    return [[(min(pair), max(pair)) for pair in pairs] for pairs in (*inside.values(), *between)]


def ranks_by_host(hosts: Hosts) -> dict[str, list[int]]:
    found = defaultdict(list)
    for rank in sorted(hosts):
        found[hosts[rank]].append(rank)
    return dict(found)


def _tournament(players: Sequence[T]) -> Iterator[list[tuple[T, T]]]:
    """A round robin. With an odd number of players, one sits out each round."""
    wheel = len(players) - 1 + len(players) % 2
    for turn in islice(range(wheel), MAX_ROUNDS if len(players) > 1 else 0):
        seats = [(turn, wheel), *(((turn + n) % wheel, (turn - n) % wheel) for n in range(1, wheel // 2 + 1))]
        yield [(players[a], players[b]) for a, b in seats if b < len(players)]


def is_inside(pair: Pair, hosts: Hosts) -> bool:
    return hosts[pair[0]] == hosts[pair[1]]


def sorts(links: Mapping[Pair, Link], hosts: Hosts) -> list[dict[Pair, Link]]:
    """Those between hosts and those within one. Only pairs of one sort can be compared."""
    return [{pair: links[pair] for pair in links if is_inside(pair, hosts) == inside} for inside in (False, True)]


def usual_rate(links: Mapping[Pair, Link]) -> float:
    """The upper quartile: one slow host of four is in half of the pairs."""
    rates = sorted(link.gb_per_s for link in links.values() if link.gb_per_s)
    return rates[len(rates) * 3 // 4] if rates else 0.0


def slow(links: Mapping[Pair, Link], hosts: Hosts, on_gpus: bool) -> set[Pair]:
    found = set()
    for sort, factor in zip(sorts(links, hosts), (SLOW_FACTOR, SLOW_FACTOR if on_gpus else _SLOW_ON_CPUS), strict=True):
        limit = usual_rate(sort) / factor
        found |= {pair for pair, link in sort.items() if link.gb_per_s and link.gb_per_s < limit}
    return found


def culprits(tried: Sequence[Pair], bad: set[Pair], hosts: Hosts) -> list[Culprit]:
    """For pairs of one sort. A host or a rank is blamed only if it is bad with every partner, and has several."""
    if len(tried) > 1 and bad >= set(tried):
        return [Culprit("all", (), list(tried))]
    found, left = [], set(bad)
    teams = [("host", tuple(ranks)) for ranks in ranks_by_host(hosts).values()]
    pairs_of = defaultdict(set)
    for pair in tried:
        for rank in pair:
            pairs_of[rank].add(pair)
    for kind, ranks in (*teams, *(("rank", (rank,)) for rank in sorted(pairs_of))):
        its = {pair for rank in ranks for pair in pairs_of.get(rank, ())}
        if its & left and its <= bad and len(its) < len(tried) and _has_witnesses(kind, its, hosts):
            found.append(Culprit(kind, ranks, sorted(its)))
            left -= its
    return found + _links(left, hosts)


def _has_witnesses(kind: str, pairs: set[Pair], hosts: Hosts) -> bool:
    """A host's pairs are all within it, or with two other hosts at least."""
    return len({hosts[rank] for pair in pairs for rank in pair}) != 2 if kind == "host" else len(pairs) > 1


def _links(pairs: set[Pair], hosts: Hosts) -> list[Culprit]:
    routes = defaultdict(list)
    for pair in sorted(pairs):
        routes[pair if is_inside(pair, hosts) else frozenset(hosts[rank] for rank in pair)].append(pair)
    return [Culprit("link", tuple(sorted(r for pair in same for r in pair)), same) for same in routes.values()]
