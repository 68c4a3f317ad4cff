"""The words for a mismatch or a deadlock."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import chain

from stacktree.analysis.explain.conclusion import Conclusion
from stacktree.analysis.explain.phrases import in_call, what_they_do, where_they_wait, with_tensors
from stacktree.analysis.facts.positions import group_name
from stacktree.analysis.facts.types import Wait, members_in
from stacktree.analysis.observe.branches import branches_taken
from stacktree.analysis.observe.case import Case
from stacktree.analysis.observe.cohorts import Cohort
from stacktree.analysis.observe.variables import GROUPS_MADE, shared_counters, split_by, spread
from stacktree.analysis.solve.solution import Cycle
from stacktree.model.ranks import RankSet
from stacktree.model.states import State
from stacktree.util.words import are, count, listing, says, sentence, subject, them

_SHOWN_SIDES = 3
_LONGEST_RING = 8


def summary(conclusion: Conclusion) -> str:
    case, solution = conclusion.case, conclusion.solution
    if conclusion.kind == "deadlock":
        return _deadlock(conclusion)
    waits = _largest_first(solution.cycles[0])
    if waits[0].conflicts:
        return _conflict(waits)
    majority = [end for end in solution.ends if not end.who.ranks & conclusion.blamed.ranks]
    if majority:
        return f"{where_they_wait(case, waits[1:])}, while {what_they_do(case, majority)}"
    if len({in_call(case, wait) for wait in waits}) > 1:
        return f"the calls do not match: {where_they_wait(case, waits)}"
    return _mismatch_at_one_line(conclusion, waits)


def _mismatch_at_one_line(conclusion: Conclusion, waits: list[Wait]) -> str:
    call = in_call(conclusion.case, waits[0])
    callers = _callers(conclusion.case, waits)
    if callers:
        return f"the calls do not match: all are {call}, but {callers}"
    if conclusion.kind == "rendezvous":
        return f"the ranks have not made the same process groups, though all are {call}"
    if conclusion.blamed:
        return f"{are(conclusion.blamed)} at another step than the rest, though all are {call}"
    return f"the ranks are at different steps, though all are {call}"


def _largest_first(cycle: Cycle) -> list[Wait]:
    return sorted(cycle.waits, key=lambda wait: (-len(wait.who), wait.who.order()))


def _conflict(waits: list[Wait]) -> str:
    group, call = waits[0].group, waits[0].call
    assert group and call
    calls = [f"{with_tensors(wait.call)} on {subject(wait.who)}" for wait in waits if wait.call]
    where = f" of {group_name(group)}" if group.id.partition(":")[0] else ""
    return f"collective #{call.number}{where} does not match: {listing(calls)}"


def _deadlock(conclusion: Conclusion) -> str:
    cycles = conclusion.solution.cycles
    waits = cycles[0].waits
    if not any(wait.awaited for wait in waits):
        if waits[0].cohorts[0].state is State.SEND:
            return "every rank is sending, and none receives"
        return "every rank is receiving, and none sends"
    inside = _ranks_on(cycles)
    text = f"{says(inside, 'waits for itself', 'wait for each other')} in {_shape(cycles)}"
    behind = members_in(conclusion.facts.waits).ranks - inside
    if behind:
        text += f"; {says(behind, 'waits', 'wait')} behind them"
    return text


def _ranks_on(cycles: list[Cycle]) -> RankSet:
    """Return the ranks that both wait and are waited for."""
    waits = list(chain.from_iterable(cycle.waits for cycle in cycles))
    return members_in(waits).ranks & RankSet.union(wait.awaited for wait in waits)


def _shape(cycles: list[Cycle]) -> str:
    """Return `a cycle (0 -> 2 -> 1 -> 0)`."""
    ring = _ring(cycles[0].waits)
    if len(cycles) == 1:
        return f"a cycle ({ring})" if ring else "a cycle"
    several = f"{len(cycles):,} cycles"
    return f"{several} (the first: {ring})" if ring else several


def _ring(waits: list[Wait]) -> str:
    """Return `0 -> 2 -> 1 -> 0`, if each call waits for one rank."""
    if any(len(wait.awaited) != 1 for wait in waits):
        return ""
    awaited_by: dict[int, int] = {}
    for wait in waits:
        awaited_by |= dict.fromkeys(wait.who.ranks, min(wait.awaited))
    ring: dict[int, None] = {}  # a set that keeps its order
    rank = min(awaited_by.values())
    while rank not in ring:
        ring[rank] = None
        rank = awaited_by[rank]
    if len(ring) > _LONGEST_RING:
        return count(len(ring), "rank")
    return " -> ".join(map(str, [*ring, rank]))


def evidence(conclusion: Conclusion) -> Iterator[str]:
    case, cycles = conclusion.case, conclusion.solution.cycles
    waits = _largest_first(cycles[0])
    is_deadlock = conclusion.kind == "deadlock"
    if is_deadlock and waits[0].awaited:
        yield "The waits form a cycle, so none of them can end."
    else:
        yield sentence(summary(conclusion))
    if is_deadlock:
        if all(wait.is_message for wait in waits):
            return
        yield sentence(where_they_wait(case, waits))
    yield from _branches(case, waits)
    yield from _steps(case, waits)
    if not conclusion.solution.ends:
        yield from _why_that_side(cycles[0])
    if len(cycles) > 1:
        verb = "is" if len(cycles) == 2 else "are"
        yield f"There {verb} {count(len(cycles) - 1, 'more such cycle')} of waits."


def _why_that_side(cycle: Cycle) -> list[str]:
    suspects = cycle.suspects
    they_are = "it is" if len(suspects) == 1 else "they are"
    reasons = {
        "every cycle": f"because every cycle of waits runs through {them(suspects)}",
        "branch": "because of that branch",
        "history": "because similar groups make another call at this point",
        "head count": f"only because {they_are} the minority",
    }
    if cycle.ground not in reasons:
        return []
    return [sentence(f"{are(suspects)} suspected {reasons[cycle.ground]}")]


def _callers(case: Case, waits: list[Wait]) -> str:
    """Return `called from a.py:3 on rank 0 and from a.py:9 on rank 1`, for sides whose last frames are the same."""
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
    cohorts = _cohorts_in(case, waits)
    difference = _differing_counter(case, cohorts)
    if difference:
        yield difference
    if {State.BACKWARD, State.COLLECTIVE} <= {cohort.state for cohort in cohorts}:
        in_step = "Some ranks are still in a training step and some are past it"
        yield f"{in_step}, as when batch counts differ." if difference else f"{in_step}."


def _cohorts_in(case: Case, waits: list[Wait]) -> list[Cohort]:
    from_stacks = dict.fromkeys(chain.from_iterable(wait.cohorts for wait in waits))
    if from_stacks:
        return list(from_stacks)
    ranks = set(members_in(waits).ranks)
    return [cohort for cohort in case.cohorts if not ranks.isdisjoint(cohort.who.ranks)]


def _differing_counter(case: Case, cohorts: list[Cohort]) -> str:
    """Return a sentence with the values of the first counter that differs, or ""."""
    for function, name in shared_counters(cohorts, case.reader):
        values = split_by((function, name), cohorts, case.reader)
        if len(values) > 1:
            counter = "The number of process groups made" if name == GROUPS_MADE else f"`{name}` in {function}"
            return f"{counter} is {spread(values)}."
    return ""
