"""The ranks that logged no error while the others did. That means something only if the log is whole."""

from __future__ import annotations

from typing import NamedTuple

from stacktree.analysis.facts.log import events_of, ranks_of
from stacktree.analysis.observe.case import Case
from stacktree.model.ranks import RankSet

_FEW = 4  # at most one rank in so many is silent. More are rather the ranks of another node's log


class Silence(NamedTuple):
    ranks: RankSet = RankSet()
    log_is_whole: bool = False  # it goes on to the launcher's last words


def silent_ranks(case: Case) -> Silence:
    events = case.snapshot.events
    complaints = events_of(case, "watchdog", "lost-peer", "link-error", "absent")
    complaining = ranks_of(complaints)
    if not complaining or any(event.facts.repeated for event in events):  # Ray has dropped lines
        return Silence()
    world = case.snapshot.job.world_size or ranks_of(events).spans[-1][1] + 1
    silent = RankSet.below(world) - complaining - case.snapshot.ledger.recorded - case.roll.found
    is_whole = bool(events_of(case, "exit", "task-end", "cancelled"))
    if not is_whole and len(complaining) < 2:
        return Silence()
    return Silence(silent, is_whole) if are_few(silent, world) else Silence()


def are_few(ranks: RankSet, world: int) -> bool:
    return len(ranks) == 1 or _FEW * len(ranks) <= world
