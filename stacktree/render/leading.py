"""Which classes and waits come first, when there is no room for all."""

from __future__ import annotations

from collections.abc import Sequence

from stacktree.model.report import RankClass, Wait


def leading_classes(classes: Sequence[RankClass], limit: int) -> list[int]:
    """The indices of the first `limit` classes, except that many suspects leave room for those they hold up."""
    suspects = [index for index, each in enumerate(classes) if each.suspect]
    others = [index for index, each in enumerate(classes) if not each.suspect]
    suspects = suspects[: limit - min(len(others), limit // 3)]
    return sorted(suspects + others[: limit - len(suspects)])


def classes_besides(classes: Sequence[RankClass], shown: Sequence[int]) -> list[RankClass]:
    return [each for index, each in enumerate(classes) if index not in shown]


def leading_waits(waits: Sequence[Wait], limit: int) -> tuple[list[Wait], list[Wait]]:
    """Those before and those after the gap. The end of a chain is its cause, and that of a cycle closes it."""
    ordered = waits_in_order(waits)
    cycles = [wait for wait in ordered if wait.in_cycle]
    if len(ordered) <= limit or 0 < len(cycles) <= limit:
        return ordered[:limit], []
    chain = cycles or _first_chain(ordered)
    if len(chain) <= limit:
        return ordered[:limit], []
    return chain[: limit // 2], chain[limit // 2 - limit :]


def _first_chain(ordered: list[Wait]) -> list[Wait]:
    breaks = (at for at in range(1, len(ordered)) if ordered[at - 1].awaited != ordered[at].waiter)
    return ordered[: next(breaks, None)]


def waits_in_order(waits: Sequence[Wait]) -> list[Wait]:
    """Cycles first, and each wait followed by that of the ranks it waits for, so that chains read in order."""
    awaited = {wait.awaited for wait in waits}
    starts = sorted(waits, key=lambda wait: (not wait.in_cycle, wait.waiter in awaited, wait.waiter.order()))
    following = {wait.waiter: wait for wait in reversed(starts)}
    ordered: dict[Wait, None] = {}
    for start in starts:
        wait: Wait | None = start
        while wait and wait not in ordered:
            ordered[wait] = None
            wait = following.get(wait.awaited)
    return list(ordered)
