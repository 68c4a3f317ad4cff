"""The facts that every source of evidence is turned into. None of them is a verdict."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from enum import Enum

from stacktree.analysis.facts.certainty import HINT, Caveat, Certainty
from stacktree.analysis.observe.cohorts import Cohort
from stacktree.model.ranks import Members, RankSet
from stacktree.model.recorders import Call, Communicator, Event
from stacktree.model.report import Kind
from stacktree.model.states import State

NOBODY = RankSet()


class Progress(Enum):
    ADVANCING = "advancing"  # a counter rises, or its calls finish
    WORKING = "working"  # it, or what it waits for on its host, computes or moves data
    POLLING = "polling"  # it wakes up and sleeps again
    PARKED = "parked"  # it stands still
    UNKNOWN = "unknown"  # one sample, or it spins where a wait and a loop look the same


@dataclass(eq=False, slots=True)
class Wait:
    """Ranks that wait in one call. With nobody awaited and `is_open` unset, all of the call's members are in it."""

    who: Members
    operation: str
    awaited: RankSet = NOBODY
    is_open: bool = False  # it may also wait for ranks that we cannot name
    is_message: bool = False  # a send or a receive
    has_met: bool = False  # the awaited ranks are in the other half of this message
    side: Hashable = None  # differs between open waits that cannot be one call; None if it could be any call
    timed_out: bool = False
    conflicts: bool = False  # the awaited ranks made another call under the same number
    caveats: tuple[Caveat, ...] = ()
    cohorts: Sequence[Cohort] = ()  # if stacks show it
    group: Communicator | None = None  # if a position shows it
    call: Call | None = None
    age: float | None = None  # in seconds

    @property
    def is_blind(self) -> bool:
        """Return whether it may wait for some ranks, of which we can name none."""
        return self.is_open and not self.awaited

    @property
    def is_rendezvous(self) -> bool:
        return bool(self.cohorts) and self.cohorts[0].state is State.RENDEZVOUS


@dataclass(eq=False, slots=True)
class Elsewhere:
    """Ranks that are not waiting for a peer, as far as one source can tell."""

    who: Members
    progress: Progress = Progress.UNKNOWN
    caveats: tuple[Caveat, ...] = ()
    cohort: Cohort | None = None
    doing: str = ""  # without a cohort: what follows "is" or "are"
    reason: str = ""  # a sentence of evidence

    @property
    def is_shown_by_stack(self) -> bool:
        """Return whether their own stacks prove that they do something else than wait."""
        return self.cohort is not None and self.cohort.wait_status == "elsewhere"


@dataclass(eq=False, kw_only=True)
class Fault:
    """Something that has happened to ranks, hosts or a link."""

    kind: Kind
    certainty: Certainty
    reason: str  # a clause: "rank 3 is gone from gpu01"
    who: Members = field(default_factory=Members)
    hosts: Sequence[str] = ()  # besides those of `who`
    stuck: Certainty = HINT  # how sure it is that the job cannot go on
    condemns_hosts: bool = False  # the evidence is about the hosts or their hardware
    evidence: Sequence[str] = ()
    advice: Sequence[str] = ()
    logged: Event | None = None  # its first line in a log, which tells when it happened


@dataclass
class Facts:
    waits: list[Wait] = field(default_factory=list)
    elsewhere: list[Elsewhere] = field(default_factory=list)
    faults: list[Fault] = field(default_factory=list)  # causes before their effects
    remarks: list[str] = field(default_factory=list)  # worth telling, though they point at nobody
    timed_out: bool = False  # the job itself gave up on a wait

    def add(self, other: Facts) -> None:
        self.waits += other.waits
        self.elsewhere += other.elsewhere
        self.faults += other.faults
        self.remarks += other.remarks
        self.timed_out |= other.timed_out


def members_in(facts: Iterable[Wait | Elsewhere]) -> Members:
    return Members.union(fact.who for fact in facts)


def ranks_in(facts: Iterable[Wait | Elsewhere]) -> set[int]:
    return {rank for fact in facts for rank in fact.who.ranks}


def cohorts_in(waits: Iterable[Wait]) -> list[Cohort]:
    """Return the cohorts whose stacks show these waits, each once."""
    return list(dict.fromkeys(cohort for wait in waits for cohort in wait.cohorts))


def all_in_rendezvous(waits: list[Wait]) -> bool:
    return bool(waits) and all(wait.is_rendezvous for wait in waits)


def remove_ranks(waits: list[Wait], ranks: set[int]) -> list[Wait]:
    """Take these ranks out of the waits, in place. Return the waits that still have ranks."""
    kept = []
    for wait in waits:
        if not ranks.isdisjoint(wait.who.ranks):
            wait.who = Members(RankSet(set(wait.who.ranks) - ranks), wait.who.unranked)
        if wait.who:
            kept.append(wait)
    return kept
