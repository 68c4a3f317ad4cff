"""The one solver. The suspects are the faults, and the terminal components of the wait-for graph."""

from __future__ import annotations

from stacktree.analysis.facts import certainty
from stacktree.analysis.facts.certainty import PRESUMED, SHOWN, Caveat, weakest
from stacktree.analysis.facts.types import Elsewhere, Facts, Fault, Wait, everyone, ranks_in
from stacktree.analysis.observe.case import Case
from stacktree.analysis.solve import cycles, outliers, stragglers
from stacktree.analysis.solve.graph import WaitGraph
from stacktree.analysis.solve.sides import Evidence
from stacktree.analysis.solve.solution import Cycle, Solution
from stacktree.analysis.solve.stragglers import only
from stacktree.model.ranks import MAX_RANK, Members, RankSet
from stacktree.model.report import Kind
from stacktree.model.states import State


def solve(case: Case, facts: Facts, graph: WaitGraph) -> Solution:
    """Return the strongest solution. A fault wins a tie, since it explains the waits that it leaves behind."""
    solutions = [*map(_blame, facts.faults), *_Solver(case, facts, graph).solutions()]
    return max(solutions, key=lambda solution: solution.strength)


def _blame(fault: Fault) -> Solution:
    return Solution(fault.kind, fault.who, strength=fault.certainty, stuck=fault.stuck, fault=fault)


class _Solver:
    def __init__(self, case: Case, facts: Facts, graph: WaitGraph) -> None:
        self._case = case
        self._facts = facts
        self._graph = graph
        self._evidence = Evidence(case)
        not_waiting = RankSet.below(MAX_RANK + 1) - RankSet.union(wait.who.ranks for wait in graph.waits)
        self._sinks = only(facts.elsewhere, not_waiting, unranked=True)

    def solutions(self) -> list[Solution]:
        graph = self._graph
        if not graph.waits:
            held = [sink for sink in self._sinks if certainty.OWN_DEVICE in sink.caveats and not sink.cohort]
            if held:
                return [stragglers.accuse(self._case, held, [], presumed=False)]
            return [outliers.nobody_waiting(self._case, self._sinks)]
        named = [sink for sink in only(self._sinks, RankSet(graph.awaiting)) if _is_firm(sink)]
        shown = self._shown_ends(named)
        if named:
            return shown
        return [*shown, *self._presumed_ends()]

    def _shown_ends(self, named: list[Elsewhere]) -> list[Solution]:
        """Return one solution for all the places where shown edges end, if there are any."""
        behind = self._graph.distances(everyone(named).ranks)
        parts = []
        full_calls: list[Wait] = []
        for component in self._graph.terminal_components(without=behind):
            if all(wait.has_met or not wait.awaited for wait in component):
                full_calls += component
            else:
                parts.append(self._cycle(cycles.shown(component, self._evidence)))
        if named:
            parts.append(self._stragglers(named, list(behind), presumed=False))
        # A call can also be held up by something that no recorder sees, so a firm answer is not diluted with it.
        if full_calls and not any(part.ends and part.strength is SHOWN for part in parts):
            parts.append(self._nobody_missing(full_calls))
        return [_joined(parts)] if parts else []

    def _presumed_ends(self) -> list[Solution]:
        """Return what the open waits reach: any rank that is elsewhere, or failing that, each other."""
        waits = self._graph.waits
        if not self._graph.has_open_wait:
            return [outliers.all_waiting(waits)]
        if not self._sinks:
            return [self._among_waiters(waits)]
        return [self._stragglers(self._sinks, waits, presumed=True)]

    def _stragglers(self, sinks: list[Elsewhere], waits: list[Wait], presumed: bool) -> Solution:
        solution = stragglers.accuse(self._case, sinks, waits, presumed)
        if len(solution.suspects) <= sum(len(wait.who) for wait in self._graph.waits):
            return solution
        for edge, caveat in certainty.BELIEVED_OF_A_MAJORITY.items():
            if all(edge in end.caveats for end in solution.ends):
                return self._outnumbered(solution.ends, edge, caveat)
        return solution

    def _outnumbered(self, majority: list[Elsewhere], edge: Caveat, caveat: Caveat) -> Solution:
        """Most ranks have a weak edge out, so it is followed: they wait too, for those that are in a call."""
        cohorts = [end.cohort for end in majority if end.cohort]
        theirs = Wait(everyone(majority), cohorts[0].activity.label, is_open=True, side=edge, cohorts=cohorts)
        waits = [theirs, *self._graph.waits]
        if edge is certainty.MAY_AWAIT_DEVICE:
            return outliers.all_waiting(waits)
        cycle = Cycle(waits, everyone(self._graph.waits), "head count")
        caveats = [caveat, certainty.RANKS_UNSEEN] if self._case.partial else [caveat]
        sure = weakest(caveats)
        return Solution("mismatch", cycle.suspects, caveats, sure, sure, ends=majority, cycles=[cycle])

    def _among_waiters(self, waits: list[Wait]) -> Solution:
        """Everyone waits. The open waits are in a cycle with any rank that is not in the same call."""
        blind = [wait for wait in waits if not wait.awaited and wait.is_open]
        comparable = bool(blind) and all(wait.side is not None for wait in blind)
        if comparable and (chain := self._chain_into(blind)):
            return self._cycle(cycles.shown(chain, self._evidence), certainty.GROUP_UNKNOWN)
        if comparable and len({wait.side for wait in blind}) > 1 and not all(wait.is_message for wait in blind):
            cycle = cycles.presumed(blind, self._evidence)
            return self._cycle(cycle, *self._of_presumed_calls(cycle))
        if len(blind) == len(waits) and self._all_send_or_all_receive(blind):
            return self._cycle(Cycle(blind, everyone(blind), "tie"), certainty.GROUP_UNKNOWN)
        return self._not_really_waiting(waits) or outliers.all_waiting(waits)

    def _chain_into(self, blind: list[Wait]) -> list[Wait]:
        """Return the cycle of the shown waits for ranks in an open wait, which can only be waiting for them."""
        awaiting = self._graph.awaiting
        reached = [wait for wait in blind if any(rank in awaiting for rank in wait.who.ranks)]
        if not reached or self._case.partial:
            return []
        last_links = list(
            {link: None for wait in reached for rank in wait.who.ranks for link in awaiting.get(rank, ())}
        )
        closed = []
        for wait in reached:
            closed.append(Wait(wait.who, wait.operation, everyone(last_links).ranks, cohorts=wait.cohorts))
            closed[-1].group, closed[-1].call = wait.group, wait.call
        return [*last_links, *closed]

    def _of_presumed_calls(self, cycle: Cycle) -> list[Caveat]:
        caveats = [certainty.SIDE_PICKED]
        if any(
            cohort.activity.deferred or cohort.runs_backward_on_gpu for wait in cycle.waits for cohort in wait.cohorts
        ):
            caveats.append(certainty.DEFERRED)
        if self._case.partial:
            caveats.append(certainty.RANKS_UNSEEN)
        if len(cycle.waits) > 2 and any(wait.is_message for wait in cycle.waits):
            caveats.append(certainty.STAGES_DIFFER)
            cycle.suspects, cycle.ground = Members(), "tie"
        return caveats

    def _all_send_or_all_receive(self, waits: list[Wait]) -> bool:
        states = {cohort.state for wait in waits for cohort in wait.cohorts}
        return states in ({State.RECV}, {State.SEND}) and len(everyone(waits)) > 1 and not self._case.partial

    def _cycle(self, cycle: Cycle, *presumptions: Caveat) -> Solution:
        conflicts = any(wait.conflicts for wait in cycle.waits)
        if not conflicts and (broken := self._not_really_waiting(cycle.waits)):
            return broken
        messages = [wait for wait in cycle.waits if wait.is_message]
        is_deadlock = any(wait.awaited for wait in messages) or len(messages) == len(cycle.waits)
        caveats = [*presumptions, *(caveat for wait in cycle.waits for caveat in _in_a_cycle(self._case, wait))]
        if not all(wait.operation.lower().startswith("recv") for wait in cycle.waits):
            # Only a ring of receives is what a healthy loop looks like most of the time.
            caveats = [caveat for caveat in caveats if caveat is not certainty.SPINS_UNSEEN]
        stuck = SHOWN if conflicts else weakest(caveats)
        if any(wait.is_open for wait in cycle.waits):
            stuck = min(stuck, PRESUMED)
        if len(messages) < len(cycle.waits):
            caveats.append(certainty.SIDE_PICKED)
        if cycle.ground == "tie" and not is_deadlock:
            caveats.append(certainty.NO_SIDE)
            if len(cycle.suspects) >= self._case.process_count:
                cycle.suspects = Members()
        if not (self._case.read_twice or conflicts or self._facts.timed_out):
            blind = not any(wait.awaited for wait in cycle.waits)
            caveats.append(certainty.ONE_SAMPLE_RUNNING if blind and not is_deadlock else certainty.ONE_READ)
        kind: Kind = "deadlock" if is_deadlock else "mismatch"
        if all(wait.cohorts and wait.cohorts[0].state is State.RENDEZVOUS for wait in cycle.waits):
            kind = "rendezvous"
        return Solution(kind, cycle.suspects, caveats, strength=stuck, stuck=stuck, cycles=[cycle])

    def _nobody_missing(self, calls: list[Wait]) -> Solution:
        """All members are in the call, so the fault lies with one of their devices, or between them."""
        if broken := self._not_really_waiting(calls):
            return broken
        members = everyone(calls)
        suspects = members if len(members) < self._case.process_count else Members()
        return Solution("all-waiting", suspects, [certainty.OUTLIER], unexplained=calls)

    def _not_really_waiting(self, waits: list[Wait]) -> Solution | None:
        """Return the ranks at which these waits end after all, since another source shows them to be elsewhere."""
        ranks = ranks_in(waits)
        sinks = [sink for sink in only(self._facts.elsewhere, RankSet(ranks)) if _is_surely_elsewhere(sink)]
        if not sinks or len(everyone(sinks)) == len(everyone(self._graph.waits)):
            return None
        solution = stragglers.accuse(self._case, sinks, self._graph.waits, presumed=True)
        if all(certainty.COMMUNICATES in end.caveats for end in solution.ends):
            # Their call may be about to end, so there is nobody to blame yet.
            return Solution("all-waiting", caveats=solution.caveats, ends=solution.ends, unexplained=waits)
        if any(sink.cohort and sink.cohort.stance == "elsewhere" for sink in solution.ends):
            solution.caveats.append(certainty.UNFINISHED_CALL)
        return solution


def _is_firm(sink: Elsewhere) -> bool:
    """A majority may be waiting by polling, and a rank that nobody could see may be waiting in any way."""
    return not {certainty.NO_RECORD, certainty.UNREADABLE, certainty.MAY_AWAIT_DEVICE} & set(sink.caveats)


def _is_surely_elsewhere(sink: Elsewhere) -> bool:
    may_wait = certainty.WEAK_EDGES[: certainty.WEAK_EDGES.index(certainty.COMMUNICATES)]
    return not set(may_wait) & set(sink.caveats)


def _in_a_cycle(case: Case, wait: Wait) -> list[Caveat]:
    """Return the reasons why a wait may not be part of a true cycle."""
    caveats = list(wait.caveats)
    if wait.is_message and wait.awaited and not wait.call:
        if any(cohort.activity.deferred for cohort in wait.cohorts):
            caveats.append(certainty.POSTED_EARLIER)
        if wait.is_open and (case.partial or wait.awaited == wait.who.ranks):
            caveats.append(certainty.OTHER_COMMUNICATOR)
    return caveats


def _joined(parts: list[Solution]) -> Solution:
    """Return one solution for several independent ends. The first gives the kind."""
    if len(parts) == 1:
        return parts[0]
    return Solution(
        kind=parts[0].kind,
        suspects=Members.union(part.suspects for part in parts),
        caveats=[caveat for part in parts for caveat in part.caveats],
        strength=max(part.strength for part in parts),
        stuck=max(part.stuck for part in parts),
        ends=[end for part in parts for end in part.ends],
        cleared=[sink for part in parts for sink in part.cleared],
        cycles=[cycle for part in parts for cycle in part.cycles],
        unexplained=[wait for part in parts for wait in part.unexplained],
    )
