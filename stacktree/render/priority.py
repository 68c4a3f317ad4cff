"""Which classes and waits come first, when there is no room for all."""

from __future__ import annotations

from collections.abc import Sequence

from stacktree.model.report import RankClass, WaitEdge


def leading_classes(classes: Sequence[RankClass], limit: int) -> list[int]:
    """Return the indices of at most `limit` classes, suspects before others.

    However many suspects there are, a third of the places is kept for the classes that wait for them.
    """
    suspects = [index for index, rank_class in enumerate(classes) if rank_class.suspect]
    others = [index for index, rank_class in enumerate(classes) if not rank_class.suspect]
    kept_for_others = min(len(others), limit // 3)
    shown = suspects[: limit - kept_for_others]
    shown += others[: limit - len(shown)]
    return sorted(shown)


def classes_besides(classes: Sequence[RankClass], shown: Sequence[int]) -> list[RankClass]:
    return [rank_class for index, rank_class in enumerate(classes) if index not in shown]


def leading_waits(waits: Sequence[WaitEdge], limit: int) -> tuple[list[WaitEdge], list[WaitEdge]]:
    """Return the waits to list before the line that counts the rest, and those to list after it.

    A long chain loses its middle. Its end is the cause, or closes the cycle.
    """
    ordered = _in_reading_order(waits)
    cycles = [wait for wait in ordered if wait.in_cycle]
    chain = cycles or _first_chain(ordered)
    if len(chain) <= limit:
        return ordered[:limit], []
    before = limit // 2
    after = limit - before
    return chain[:before], chain[-after:]


def _first_chain(ordered: list[WaitEdge]) -> list[WaitEdge]:
    """Return the first waits, as far as each one's awaited ranks are the next one's waiters."""
    for position in range(1, len(ordered)):
        if ordered[position - 1].awaited != ordered[position].waiter:
            return ordered[:position]
    return ordered


def _in_reading_order(waits: Sequence[WaitEdge]) -> list[WaitEdge]:
    """Return the cycles first, and each wait followed by that of the ranks it waits for."""
    awaited = {wait.awaited for wait in waits}
    starts = sorted(waits, key=lambda wait: (not wait.in_cycle, wait.waiter in awaited, wait.waiter.order()))
    following = {wait.waiter: wait for wait in reversed(starts)}
    ordered: dict[WaitEdge, None] = {}
    for start in starts:
        wait: WaitEdge | None = start
        while wait and wait not in ordered:
            ordered[wait] = None
            wait = following.get(wait.awaited)
    return list(ordered)
