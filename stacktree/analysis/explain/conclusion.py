"""A solution with its status and its suspects' processes: what every part of the report is worded from."""

from __future__ import annotations

from functools import cached_property

from stacktree.analysis.explain.step import step_counter
from stacktree.analysis.facts import gather
from stacktree.analysis.facts.certainty import SOME_STAND_STILL, Caveat
from stacktree.analysis.facts.progress import job_moves, standing_still
from stacktree.analysis.facts.types import Wait
from stacktree.analysis.observe.case import Case
from stacktree.analysis.solve import solve
from stacktree.analysis.solve.graph import WaitGraph
from stacktree.analysis.solve.solution import Solution
from stacktree.analysis.solve.status import status_of
from stacktree.model.report import Confidence, StepCounter
from stacktree.model.states import State

_CONFIDENCE: tuple[Confidence, ...] = ("low", "medium", "high")


class Conclusion:
    def __init__(self, case: Case) -> None:
        self.case = case
        self.facts = gather(case)
        self.graph = WaitGraph(self.facts.waits)
        self.solution = solve(case, self.facts, self.graph)
        self.status = status_of(case, self.facts, self.solution)
        if self.status == "progressing":
            all_move = job_moves(case) and not standing_still(case) and not case.partial
            self.solution = Solution("none", caveats=[] if all_move else [SOME_STAND_STILL])
            self.graph = WaitGraph([])
        self.kind = self.solution.kind
        self.confidence = _CONFIDENCE[self.solution.confidence]
        self.blamed = self.solution.suspects
        self.suspects = case.members(self.blamed) if self.blamed else []
        self.absent = self.blamed.ranks - case.roll.found  # the suspects that have no process in the snapshot
        self.hosts = self.solution.fault.hosts if self.solution.fault else ()  # besides those of `suspects`

    @property
    def ends_at_idle_ranks(self) -> bool:
        """Whether the waits end only at ranks that have nothing to do."""
        states = {end.cohort.state if end.cohort else None for end in self.solution.ends}
        return states == {State.IDLE}

    def an_end_has(self, caveat: Caveat) -> bool:
        """Return whether the caveat holds for any of the ranks at which the waits end."""
        return any(caveat in end.caveats for end in self.solution.ends)

    @cached_property
    def counter(self) -> StepCounter | None:
        return step_counter(self.case)

    @cached_property
    def distances(self) -> dict[Wait, int]:
        """The waits from which shown edges lead to the suspects, nearest first."""
        return self.graph.distances(self.blamed.ranks)

    @property
    def nearest(self) -> list[Wait]:
        """The waits that are shown to be for the suspects themselves, the largest first."""
        direct = [wait for wait, distance in self.distances.items() if distance == 1]
        return sorted(direct, key=lambda wait: (wait.is_message, -len(wait.who), wait.who.order()))
