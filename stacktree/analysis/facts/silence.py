"""The ranks that logged no error while the others did. That means something only if the log is whole."""

from __future__ import annotations

from typing import NamedTuple

from stacktree.analysis.facts.log import events_of, ranks_of
from stacktree.analysis.observe.case import Case
from stacktree.model.ranks import RankSet

_FEW = 4  # at most one rank in so many is silent. If more are, another node's log is probably missing


class Silence(NamedTuple):
    ranks: RankSet = RankSet()
    log_is_whole: bool = False  # it goes on to the launcher's last lines


def silent_ranks(case: Case) -> Silence:
    """Return the ranks with no error, stack or dump in the input, if they are few."""
    events = case.snapshot.events
    complaining = ranks_of(events_of(case, "watchdog", "lost-peer", "link-error", "absent"))
    ray_dropped_lines = any(event.facts.repeated for event in events)
    if not complaining or ray_dropped_lines:
        return Silence()
    is_whole = bool(events_of(case, "exit", "task-end", "cancelled"))
    if not is_whole and len(complaining) < 2:
        return Silence()
    highest_rank = ranks_of(events).spans[-1][1]
    world = case.snapshot.job.world_size or highest_rank + 1
    silent = RankSet.below(world) - complaining - case.snapshot.ledger.recorded - case.roll.found
    if not are_few(silent, world):
        return Silence()
    return Silence(silent, is_whole)


def are_few(ranks: RankSet, world: int) -> bool:
    return len(ranks) == 1 or _FEW * len(ranks) <= world
