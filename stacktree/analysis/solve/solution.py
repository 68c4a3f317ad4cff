"""What the solver concludes, before it is put into words."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

from stacktree.analysis.facts.certainty import HINT, Caveat, Certainty, weakest
from stacktree.analysis.facts.types import Elsewhere, Fault, Wait
from stacktree.model.ranks import Members
from stacktree.model.report import Kind

# What singled out the suspects of a cycle. With `tie`, nothing did.
Ground = Literal["every cycle", "branch", "history", "head count", "tie"]


@dataclass
class Cycle:
    """Waits of which none can end before another does."""

    waits: list[Wait]
    suspects: Members
    ground: Ground

    @property
    def has_conflict(self) -> bool:
        """Return whether some of its ranks made different calls under one number. Those can never meet."""
        return any(wait.conflicts for wait in self.waits)


@dataclass
class Solution:
    kind: Kind
    suspects: Members = field(default_factory=Members)
    caveats: list[Caveat] = field(default_factory=list)
    strength: Certainty = HINT  # of the evidence on the suspects themselves; it chooses among solutions
    stuck: Certainty = HINT  # how sure it is that the job cannot go on
    # What it rests on:
    fault: Fault | None = None
    ends: list[Elsewhere] = field(default_factory=list)  # the ranks at which the waits end
    cleared: list[Elsewhere] = field(default_factory=list)  # others that are not waiting
    cycles: list[Cycle] = field(default_factory=list)
    unexplained: list[Wait] = field(default_factory=list)  # calls that nobody is known to be missing from

    @property
    def confidence(self) -> Certainty:
        return self.fault.certainty if self.fault else weakest(self.caveats)

    @staticmethod
    def join(parts: list[Solution]) -> Solution:
        """Return one solution for several independent ends of the graph. The first gives the kind."""
        if len(parts) == 1:
            return parts[0]
        joined = Solution(parts[0].kind, Members.union(part.suspects for part in parts))
        for part in parts:
            joined.caveats += part.caveats
            joined.strength = max(joined.strength, part.strength)
            joined.stuck = max(joined.stuck, part.stuck)
            joined.ends += part.ends
            joined.cleared += part.cleared
            joined.cycles += part.cycles
            joined.unexplained += part.unexplained
        return joined
