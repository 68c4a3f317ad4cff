"""The words for a mismatch or a deadlock."""

from __future__ import annotations

from collections.abc import Iterator

from stacktree.analysis.explain.conclusion import Conclusion
from stacktree.analysis.explain.phrases import in_call, tensors, what_they_do, where_they_wait
from stacktree.analysis.facts.positions import group_name
from stacktree.analysis.facts.types import Wait, everyone
from stacktree.analysis.observe.branches import branches_taken
from stacktree.analysis.observe.case import Case
from stacktree.analysis.observe.variables import GROUPS_MADE, shared_counters, split_by, spread
from stacktree.analysis.solve.solution import Cycle
from stacktree.model.ranks import Members
from stacktree.model.states import State
from stacktree.util.words import are, count, listing, says, sentence, subject

_SHOWN_SIDES = 3
_LONGEST_RING = 8


def summary(found: Conclusion) -> str:
    case, cycles = found.case, found.solution.cycles
    waits = _largest_first(cycles[0])
    if found.kind == "deadlock":
        return _deadlock(found)
    if waits[0].conflicts:
        return _conflict(waits)
    majority = [end for end in found.solution.ends if not end.who.ranks & found.blamed.ranks]
    if majority:
        return f"{where_they_wait(case, waits[1:])}, while {what_they_do(case, majority)}"
    if len({in_call(case, wait) for wait in waits}) > 1:
        return f"the calls do not match: {where_they_wait(case, waits)}"
    if callers := _callers(case, waits):
        return f"the calls do not match: all are {in_call(case, waits[0])}, but {callers}"
    if found.kind == "rendezvous":
        return f"the ranks have not made the same process groups, though all are {in_call(case, waits[0])}"
    who = f"{are(found.blamed)} at another step than the rest" if found.blamed else "the ranks are at different steps"
    return f"{who}, though all are {in_call(case, waits[0])}"


def _largest_first(cycle: Cycle) -> list[Wait]:
    return sorted(cycle.waits, key=lambda wait: (-len(wait.who), wait.who.order()))


def _conflict(waits: list[Wait]) -> str:
    group, call = waits[0].group, waits[0].call
    assert group and call
    calls = [f"{tensors(wait.call)} on {subject(wait.who)}" for wait in waits if wait.call]
    where = f" of {group_name(group)}" if group.id.partition(":")[0] else ""
    return f"collective #{call.number}{where} does not match: {listing(calls)}"


def _deadlock(found: Conclusion) -> str:
    cycles = found.solution.cycles
    waits = cycles[0].waits
    if not any(wait.awaited for wait in waits):
        sends = waits[0].cohorts[0].state is State.SEND
        return "every rank is sending, and none receives" if sends else "every rank is receiving, and none sends"
    inside = Members.union(everyone(cycle.waits) for cycle in cycles).ranks
    inside &= Members.union(Members(wait.awaited) for cycle in cycles for wait in cycle.waits).ranks
    shape = "a cycle" if len(cycles) == 1 else f"{len(cycles):,} cycles"
    text = f"{says(inside, 'waits for itself', 'wait for each other')} in {shape}"
    if ring := _ring(waits):
        text += f" ({ring})" if len(cycles) == 1 else f" (the first: {ring})"
    if behind := everyone(found.facts.waits).ranks - inside:
        text += f"; {says(behind, 'waits', 'wait')} behind them"
    return text


def _ring(waits: list[Wait]) -> str:
    """Return `0 -> 2 -> 1 -> 0`, if each call waits for one rank."""
    if any(len(wait.awaited) != 1 for wait in waits):
        return ""
    awaited = {rank: min(wait.awaited) for wait in waits for rank in wait.who.ranks}
    ring = {min(awaited.values()): None}
    while (following := awaited[next(reversed(ring))]) not in ring:
        ring[following] = None
    if len(ring) > _LONGEST_RING:
        return count(len(ring), "rank")
    return " -> ".join(map(str, [*ring, following]))


def evidence(found: Conclusion) -> Iterator[str]:
    case, cycles = found.case, found.solution.cycles
    cycle = cycles[0]
    waits = _largest_first(cycle)
    if found.kind == "deadlock":
        yield "The waits form a cycle, so none of them can end." if waits[0].awaited else sentence(summary(found))
        if all(wait.is_message for wait in waits):
            return
        yield sentence(where_they_wait(case, waits))
    else:
        yield sentence(summary(found))
    yield from _branches(case, waits)
    yield from _steps(case, waits)
    if not found.solution.ends and (ground := _ground(cycle)):
        yield ground
    if len(cycles) > 1:
        yield f"There {'is' if len(cycles) == 2 else 'are'} {count(len(cycles) - 1, 'more such cycle')} of waits."


def _ground(cycle: Cycle) -> str:
    who = are(cycle.suspects)
    one = len(cycle.suspects) == 1
    grounds = {
        "every cycle": f"{who} suspected because every cycle of waits runs through {'it' if one else 'them'}",
        "branch": f"{who} suspected because that branch singles {'it' if one else 'them'} out",
        "history": f"{who} suspected because that call is not the one that such groups make at this point",
        "head count": f"{who} suspected only because {'it is' if one else 'they are'} the minority",
    }
    return sentence(grounds[cycle.ground]) if cycle.ground in grounds else ""


def _callers(case: Case, waits: list[Wait]) -> str:
    """Sides that share their last frames are told apart by the line at which they part."""
    cohorts = [case.cohort_of(wait.who) for wait in waits[:_SHOWN_SIDES]]
    stacks = [cohort.thread.frames[: cohort.activity.depth] if cohort else () for cohort in cohorts]
    for frames in zip(*stacks, strict=False):
        if len({case.reader.key(frame) for frame in frames}) > 1:
            places = [case.reader.locate(frame).place() for frame in frames]
            callers = [f"from {place} on {subject(wait.who)}" for place, wait in zip(places, waits, strict=False)]
            return f"called {listing(callers)}"
    return ""


def _branches(case: Case, waits: list[Wait]) -> Iterator[str]:
    sides = [wait.who for wait in waits[:_SHOWN_SIDES]]
    for who, branches in zip(sides, branches_taken(case, sides), strict=True):
        if branches:
            branch = max(branches, key=lambda branch: branch.tests_rank).location
            yield sentence(f"only {subject(who)} took the branch `{branch.source}` at {branch.place()}")


def _steps(case: Case, waits: list[Wait]) -> Iterator[str]:
    """Yield the first counter that differs, and what it suggests."""
    ranks = set(everyone(waits).ranks)
    cohorts = list({cohort: None for wait in waits for cohort in wait.cohorts})
    if not cohorts:
        cohorts = [cohort for cohort in case.cohorts if not ranks.isdisjoint(cohort.who.ranks)]
    counters = shared_counters(cohorts, case.reader)
    differing = [counter for counter in counters if len(split_by(counter, cohorts, case.reader)) > 1]
    for function, name in differing[:1]:
        what = "The number of process groups made" if name == GROUPS_MADE else f"`{name}` in {function}"
        yield f"{what} is {spread(split_by((function, name), cohorts, case.reader))}."
    if {State.BACKWARD, State.COLLECTIVE} <= {cohort.state for cohort in cohorts}:
        in_step = "Some ranks are still in a training step and some are past it"
        yield f"{in_step}, as when batch counts differ." if differing else f"{in_step}."
