"""Sets of ranks, stored as ranges so that a million neighbours cost as much as two."""

from __future__ import annotations

import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator
from itertools import chain
from operator import itemgetter
from typing import Annotated

import msgspec

Span = tuple[int, int]  # first and last, both included
MAX_RANK = 2**24 - 1
Rank = Annotated[int, msgspec.Meta(ge=0, le=MAX_RANK)]
_SPAN = re.compile(r"\s*([0-9]{1,12})\s*(?:-\s*([0-9]{1,12})\s*)?")
_first, _last = itemgetter(0), itemgetter(1)


class RankSet:
    """An immutable set of ranks that prints as `0,2-3`."""

    __slots__ = ("_size", "spans")

    def __init__(self, ranks: Iterable[int] = ()) -> None:
        spans: list[Span] = []
        ordered = sorted(ranks)
        if ordered:
            first = last = ordered[0]
            for rank in ordered:
                if rank > last + 1:
                    spans.append((first, last))
                    first = rank
                last = rank
            spans.append((first, last))
        self._fill(spans)

    def _fill(self, spans: list[Span]) -> None:
        self.spans: tuple[Span, ...] = tuple(spans)
        self._size = sum(last - first + 1 for first, last in spans)

    @classmethod
    def from_spans(cls, spans: Iterable[Span]) -> RankSet:
        joined: list[Span] = []
        for first, last in sorted(spans):
            if joined and first <= joined[-1][1] + 1:
                joined[-1] = (joined[-1][0], max(last, joined[-1][1]))
            elif first <= last:
                joined.append((first, last))
        ranks = cls.__new__(cls)
        ranks._fill(joined)
        return ranks

    @classmethod
    def below(cls, size: int) -> RankSet:
        return cls.from_spans([(0, size - 1)])

    @classmethod
    def parse(cls, text: str) -> RankSet:
        """Read `0,2-3`. Raises ValueError for anything else."""
        if not text.strip():
            return cls()
        return cls.from_spans(map(_parse_span, text.split(",")))

    @classmethod
    def union(cls, sets: Iterable[RankSet]) -> RankSet:
        """Return the union of all the sets. A `|` for each would take quadratic time."""
        return cls.from_spans(chain.from_iterable(ranks.spans for ranks in sets))

    def __or__(self, other: RankSet) -> RankSet:
        return RankSet.union((self, other))

    def __and__(self, other: RankSet) -> RankSet:
        return self - (self - other)

    def __sub__(self, other: RankSet) -> RankSet:
        kept = []
        holes = other.spans
        index = 0
        for first, last in self.spans:
            if index < len(holes) and holes[index][1] < first:
                index = bisect_left(holes, first, index, key=_last)
            while index < len(holes) and holes[index][0] <= last:
                kept.append((first, holes[index][0] - 1))
                first = holes[index][1] + 1
                if first > last:
                    break
                index += 1
            kept.append((first, last))
        return RankSet.from_spans(span for span in kept if span[0] <= span[1])

    def __le__(self, other: RankSet) -> bool:
        return not self - other

    def __contains__(self, rank: object) -> bool:
        if not isinstance(rank, int):
            return False
        index = bisect_right(self.spans, rank, key=_first)
        return index > 0 and rank <= self.spans[index - 1][1]

    def __iter__(self) -> Iterator[int]:
        return chain.from_iterable(range(first, last + 1) for first, last in self.spans)

    def __len__(self) -> int:
        return self._size

    def __eq__(self, other: object) -> bool:
        return isinstance(other, RankSet) and self.spans == other.spans

    def __hash__(self) -> int:
        return hash(self.spans)

    def __str__(self) -> str:
        return ",".join(map(_span_text, self.spans))

    def __repr__(self) -> str:
        return f"RankSet.parse({str(self)!r})"

    def brief(self, width: int = 40) -> str:
        """Return the set in about `width` characters or fewer. A shortened set ends with its size."""
        text = ",".join(map(_span_text, self.spans[:width]))
        if len(text) <= width or len(self.spans) == 1:
            return text
        tail = f",... ({self._size:,})"
        head = text[: max(width - len(tail), 0) + 1].rpartition(",")[0] or _span_text(self.spans[0])
        return head + tail


def _parse_span(text: str) -> Span:
    match = _SPAN.fullmatch(text)
    if not match:
        raise _not_a_span(text)
    first = int(match[1])
    last = int(match[2] or first)
    if first > last:
        raise _not_a_span(text)
    if last > MAX_RANK:
        raise ValueError(f"rank {last} is above the limit of {MAX_RANK}")
    return first, last


def _not_a_span(text: str) -> ValueError:
    return ValueError(f"{text[:40]!r} is not a rank or a rising range such as 0-7")


def _span_text(span: Span) -> str:
    return str(span[0]) if span[0] == span[1] else f"{span[0]}-{span[1]}"


class Members(msgspec.Struct, frozen=True):
    """Some of a job's processes. Those of unknown rank go by a name such as `pid 12`, never by an invented rank."""

    ranks: RankSet = RankSet()
    unranked: tuple[str, ...] = ()

    @classmethod
    def union(cls, groups: Iterable[Members]) -> Members:
        distinct = list({id(group): group for group in groups}.values())
        if len(distinct) == 1:
            return distinct[0]
        names = {name for group in distinct for name in group.unranked}
        return cls(RankSet.union(group.ranks for group in distinct), tuple(sorted(names)))

    def __len__(self) -> int:
        return len(self.ranks) + len(self.unranked)

    def __str__(self) -> str:
        return ", ".join(filter(None, (str(self.ranks), *self.unranked)))

    def brief(self, width: int = 40) -> str:
        names = ", ".join(self.unranked[:width])
        if len(names) > width and len(self.unranked) > 1:
            names = f"{len(self.unranked):,} processes"
        return ", ".join(filter(None, (self.ranks.brief(width), names)))

    def order(self) -> tuple[bool, tuple[Span, ...], tuple[str, ...]]:
        """Return a sort key: lowest rank first, unranked processes last."""
        return not self.ranks, self.ranks.spans[:4], self.unranked[:1]
