"""The one solver. The suspects are the faults, and the terminal components of the wait-for graph.

A terminal component is a sink (ranks that wait for nobody), a cycle, or a full call (one that lacks no member).
"""

from __future__ import annotations

from stacktree.analysis.facts import certainty
from stacktree.analysis.facts.certainty import SHOWN, Caveat, weakest
from stacktree.analysis.facts.types import Elsewhere, Facts, Fault, Wait, cohorts_in, members_in, ranks_in
from stacktree.analysis.observe.case import Case
from stacktree.analysis.observe.cohorts import Cohort
from stacktree.analysis.solve import cycle_solution, cycles, outliers, stragglers
from stacktree.analysis.solve.graph import WaitGraph
from stacktree.analysis.solve.sides import SidePicker
from stacktree.analysis.solve.solution import Cycle, Solution
from stacktree.analysis.solve.stragglers import restricted_to
from stacktree.model.ranks import MAX_RANK, Members, RankSet
from stacktree.model.states import State

# A rank that nobody could see may be waiting in any way, and one with a GPU at any line.
_WAIT_IS_HIDDEN = frozenset({certainty.NO_RECORD, certainty.UNREADABLE, certainty.MAY_AWAIT_DEVICE})


def solve(case: Case, facts: Facts, graph: WaitGraph) -> Solution:
    """Return the strongest solution. A fault wins a tie, since it explains the waits that it leaves behind."""
    solutions = [_blame(fault) for fault in facts.faults]
    solutions += _Solver(case, facts, graph).solutions()
    return max(solutions, key=lambda solution: solution.strength)


def _blame(fault: Fault) -> Solution:
    return Solution(fault.kind, fault.who, strength=fault.certainty, stuck=fault.stuck, fault=fault)


class _Solver:
    def __init__(self, case: Case, facts: Facts, graph: WaitGraph) -> None:
        self._case = case
        self._facts = facts
        self._graph = graph
        self._picker = SidePicker(case)
        waiting = RankSet.union(wait.who.ranks for wait in graph.waits)
        not_waiting = RankSet.below(MAX_RANK + 1) - waiting
        self._sinks = restricted_to(facts.elsewhere, not_waiting, unranked=True)

    def solutions(self) -> list[Solution]:
        """Return the solutions that the graph allows. Presumed edges count only if no shown one leads to a sink."""
        if not self._graph.waits:
            return [self._nobody_waiting()]
        awaited = restricted_to(self._sinks, RankSet(self._graph.awaiting))
        firm_sinks = [sink for sink in awaited if _WAIT_IS_HIDDEN.isdisjoint(sink.caveats)]
        solutions = self._follow_shown_edges(firm_sinks)
        if not firm_sinks:
            solutions.append(self._follow_presumed_edges())
        return solutions

    def _nobody_waiting(self) -> Solution:
        without_stack = [sink for sink in self._sinks if not sink.cohort]
        held_by_device = [sink for sink in without_stack if certainty.OWN_DEVICE in sink.caveats]
        if held_by_device:
            return stragglers.accuse(self._case, held_by_device, [], presumed=False)
        return outliers.nobody_waiting(self._case, self._sinks)

    def _follow_shown_edges(self, sinks: list[Elsewhere]) -> list[Solution]:
        """Return one solution for all the places where shown edges end, or none if there is no such place."""
        behind_sinks = self._graph.distances(members_in(sinks).ranks)
        parts = []
        full_calls: list[Wait] = []
        for component in self._graph.terminal_components(without=behind_sinks):
            if all(map(_is_full, component)):
                full_calls += component
            else:
                parts.append(self._solve_cycle(cycles.shown(component, self._picker)))
        if sinks:
            parts.append(self._solve_sinks(sinks, list(behind_sinks), presumed=False))
        # A call can also be held up by something that no recorder sees, so a firm answer is not diluted with it.
        if full_calls and not any(map(_shows_straggler, parts)):
            parts.append(self._solve_full_calls(full_calls))
        return [Solution.join(parts)] if parts else []

    def _follow_presumed_edges(self) -> Solution:
        """Return what the open waits reach: any rank that is elsewhere, or failing that, each other."""
        waits = self._graph.waits
        if not self._graph.has_open_wait:
            return outliers.all_waiting(waits)
        if not self._sinks:
            return self._solve_without_sinks()
        return self._solve_sinks(self._sinks, waits, presumed=True)

    def _solve_sinks(self, sinks: list[Elsewhere], waits: list[Wait], presumed: bool) -> Solution:
        """Return the solution that blames the sinks, unless they are a majority that may be waiting too."""
        solution = stragglers.accuse(self._case, sinks, waits, presumed)
        waiter_count = sum(len(wait.who) for wait in self._graph.waits)
        if len(solution.suspects) <= waiter_count:
            return solution
        for edge, caveat in certainty.BELIEVED_OF_A_MAJORITY.items():
            if all(edge in end.caveats for end in solution.ends):
                return self._follow_weak_edge(solution.ends, edge, caveat)
        return solution

    def _follow_weak_edge(self, majority: list[Elsewhere], edge: Caveat, caveat: Caveat) -> Solution:
        """Return the solution in which the majority waits too, for the few ranks that are in a call."""
        cohorts = [end.cohort for end in majority if end.cohort]
        their_wait = Wait(members_in(majority), cohorts[0].activity.label, is_open=True, side=edge, cohorts=cohorts)
        waits = [their_wait, *self._graph.waits]
        if edge is certainty.MAY_AWAIT_DEVICE:
            return outliers.all_waiting(waits)
        cycle = Cycle(waits, members_in(self._graph.waits), "head count")
        caveats = [caveat]
        if self._case.partial:
            caveats.append(certainty.RANKS_UNSEEN)
        sure = weakest(caveats)
        return Solution("mismatch", cycle.suspects, caveats, strength=sure, stuck=sure, ends=majority, cycles=[cycle])

    def _solve_without_sinks(self) -> Solution:
        """Return the solution where everyone waits. An open wait is in a cycle with any rank in another call."""
        waits = self._graph.waits
        blind = [wait for wait in waits if wait.is_blind]
        if _can_be_told_apart(blind):
            if chain := self._closed_chain(blind):
                return self._solve_cycle(cycles.shown(chain, self._picker), certainty.GROUP_UNKNOWN)
            if _are_mismatched(blind):
                return self._solve_presumed_cycle(blind)
        if len(blind) == len(waits) and self._all_send_or_all_receive(blind):
            return self._solve_cycle(Cycle(blind, members_in(blind), "tie"), certainty.GROUP_UNKNOWN)
        return self._not_really_waiting(waits) or outliers.all_waiting(waits)

    def _closed_chain(self, blind: list[Wait]) -> list[Wait]:
        """Return the cycle that arises where shown waits lead into blind ones, or nothing.

        If all ranks were seen, the ranks in a blind wait can only be waiting for those that wait for them.
        """
        if self._case.partial:
            return []
        last_links: dict[Wait, None] = {}
        reached = []
        for wait in blind:
            if links := self._graph.predecessors(wait):
                reached.append(wait)
                last_links.update(dict.fromkeys(links))
        awaited = members_in(last_links).ranks
        closed = [
            Wait(wait.who, wait.operation, awaited, cohorts=wait.cohorts, group=wait.group, call=wait.call)
            for wait in reached
        ]
        return [*last_links, *closed]

    def _all_send_or_all_receive(self, waits: list[Wait]) -> bool:
        if self._case.partial or len(members_in(waits)) < 2:
            return False
        states = {cohort.state for cohort in cohorts_in(waits)}
        return states in ({State.RECV}, {State.SEND})

    def _solve_presumed_cycle(self, waits: list[Wait]) -> Solution:
        """Return the solution for blind waits in different calls, which are presumed to wait for each other."""
        cycle = cycles.presumed(waits, self._picker)
        caveats = [certainty.SIDE_PICKED]
        if any(map(_may_wait_for_earlier_call, cohorts_in(waits))):
            caveats.append(certainty.DEFERRED)
        if self._case.partial:
            caveats.append(certainty.RANKS_UNSEEN)
        has_message = any(wait.is_message for wait in waits)
        if has_message and len(waits) > 2:
            caveats.append(certainty.STAGES_DIFFER)
            cycle = Cycle(waits, Members(), "tie")
        return self._solve_cycle(cycle, *caveats)

    def _solve_cycle(self, cycle: Cycle, *presumptions: Caveat) -> Solution:
        if not cycle.has_conflict:
            solution = self._not_really_waiting(cycle.waits)
            if solution:
                return solution
        return cycle_solution.build(self._case, cycle, presumptions, self._facts.timed_out)

    def _solve_full_calls(self, calls: list[Wait]) -> Solution:
        """Return the solution for calls that lack no member. The fault is in one of their devices, or between them."""
        if solution := self._not_really_waiting(calls):
            return solution
        members = members_in(calls)
        suspects = members if len(members) < self._case.process_count else Members()
        return Solution("all-waiting", suspects, [certainty.OUTLIER], unexplained=calls)

    def _not_really_waiting(self, waits: list[Wait]) -> Solution | None:
        """Return the solution that blames those ranks of these waits that another source shows to be elsewhere."""
        also_elsewhere = restricted_to(self._facts.elsewhere, RankSet(ranks_in(waits)))
        sinks = [sink for sink in also_elsewhere if certainty.MAY_BE_WAITING.isdisjoint(sink.caveats)]
        if not sinks or len(members_in(sinks)) == len(members_in(self._graph.waits)):
            return None
        solution = stragglers.accuse(self._case, sinks, self._graph.waits, presumed=True)
        if all(certainty.COMMUNICATES in end.caveats for end in solution.ends):
            # Their call may be about to end, so there is nobody to blame yet.
            return Solution("all-waiting", caveats=solution.caveats, ends=solution.ends, unexplained=waits)
        if any(end.is_shown_by_stack for end in solution.ends):
            solution.caveats.append(certainty.UNFINISHED_CALL)
        return solution


def _is_full(wait: Wait) -> bool:
    """Return whether no rank is known to be missing from the call."""
    return wait.has_met or not wait.awaited


def _shows_straggler(solution: Solution) -> bool:
    return bool(solution.ends) and solution.strength is SHOWN


def _may_wait_for_earlier_call(cohort: Cohort) -> bool:
    return cohort.activity.deferred or cohort.runs_backward_on_gpu


def _can_be_told_apart(waits: list[Wait]) -> bool:
    """Return whether it is known of any two of these open waits whether they can be one call."""
    return bool(waits) and all(wait.side is not None for wait in waits)


def _are_mismatched(waits: list[Wait]) -> bool:
    """Return whether these open waits are calls that cannot meet. A send and a receive differ, and can."""
    if all(wait.is_message for wait in waits):
        return False
    return len({wait.side for wait in waits}) > 1
