"""Choosing which of too many children or threads to keep."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterable


def most_varied(behaviours: list[Hashable], limit: int, preferred: Iterable[int] = ()) -> list[int]:
    """Return the indices to keep, in order: one of each behaviour, the rarest first, then a second one, and so on.

    So the one that is stuck, or the one that works, is kept among any number that are alike.
    """
    sizes = Counter(behaviours)
    taken: Counter[Hashable] = Counter()
    priority = {}
    for index in dict.fromkeys([*preferred, *range(len(behaviours))]):
        behaviour = behaviours[index]
        priority[index] = taken[behaviour], sizes[behaviour]
        taken[behaviour] += 1
    best = sorted(priority, key=lambda index: priority[index])
    return sorted(best[:limit])
