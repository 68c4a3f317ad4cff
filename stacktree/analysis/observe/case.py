"""A snapshot with its ranks sorted into cohorts: all that the facts are drawn from."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import pairwise
from statistics import median

from stacktree.analysis.observe.activity import Activity, StackReader
from stacktree.analysis.observe.call_status import CallStatuses
from stacktree.analysis.observe.cohorts import (
    Cohort,
    Place,
    PlacedProcess,
    WaitStatus,
    form_cohorts,
    sides,
    who,
    who_in,
)
from stacktree.analysis.observe.companions import companions_of
from stacktree.analysis.observe.depth import DeepLooks
from stacktree.analysis.observe.gpus import Gpus
from stacktree.analysis.observe.rollcall import take_roll_call
from stacktree.analysis.rules import Rules
from stacktree.analysis.rules.states import STATES
from stacktree.model.ranks import Members, RankSet
from stacktree.model.snapshot import Node, Snapshot
from stacktree.model.states import State
from stacktree.model.tree import Location
from stacktree.util.words import are, brief_hosts, listing, subject

_TIMED_NODES = 64  # enough to tell the usual time between two samples


class Case:
    """All that was observed of one job."""

    def __init__(self, snapshot: Snapshot, rules: Rules) -> None:
        self.snapshot = snapshot
        self.reader = StackReader(rules, snapshot.sources)
        self.window, self.interval = _window_and_interval(snapshot.nodes)
        self.deep_looks = DeepLooks(snapshot, self.reader)
        self.records = CallStatuses(snapshot.ledger)
        cohorts = form_cohorts(snapshot.nodes, self.reader, self.interval, self.records)
        self.cohorts = self.deep_looks.refine(cohorts)
        self.sample_count = max((len(cohort.first.process.samples) for cohort in self.cohorts), default=0)
        self.roll = take_roll_call(snapshot, self.cohorts)
        self.gpus = Gpus(snapshot)
        self.companions = companions_of(snapshot, self.reader, self.interval)

    def having(self, *wait_statuses: WaitStatus) -> list[Cohort]:
        return [cohort for cohort in self.cohorts if cohort.wait_status in wait_statuses]

    @cached_property
    def partial(self) -> bool:
        """Whether some ranks could not be seen. Any of them may be the cause."""
        if self.roll.unreached or self.roll.lost_nodes:
            return True
        if self.roll.not_asked - self.snapshot.ledger.recorded:
            return True
        return any(cohort.state is State.UNREADABLE for cohort in self.cohorts)

    @cached_property
    def ordinary_places(self) -> set[Place]:
        """Where the threads of waiting ranks are. A suspect's thread at such a place explains nothing."""
        places: set[Place] = set()
        for cohort in self.having("waiting"):
            places.update(map(self.reader.place, cohort.view.threads))
        return places

    @property
    def has_gaps(self) -> bool:
        """Whether ranks are missing between those that were seen. That shows even if the job's size is unknown."""
        return bool(self.seen) and self.seen != RankSet.below(len(self.seen))

    @cached_property
    def read_twice(self) -> bool:
        return self.sample_count > 1 or bool(self.records.read_twice)

    @cached_property
    def seen(self) -> RankSet:
        """The ranks of which there is any evidence."""
        return self.roll.found | self.snapshot.ranks_on_record()

    @cached_property
    def process_count(self) -> int:
        unranked = sum(len(cohort.who.unranked) for cohort in self.cohorts)
        return len(self.seen) + unranked

    def cohort_of(self, who: Members) -> Cohort | None:
        """Return the cohort of the first of these processes."""
        for cohort in self.cohorts:
            if _has_first_of(cohort.who, who):
                return cohort
        return None

    def members(self, who: Members) -> list[PlacedProcess]:
        """Return those of these processes that the snapshot has."""
        ranks = set(who.ranks & self.roll.found)
        names = set(who.unranked)
        found = []
        for cohort in self.cohorts:
            for member in cohort.members:
                rank = member.process.rank
                if rank is None:
                    if member.name in names:
                        found.append(member)
                elif rank in ranks:
                    found.append(member)
        return found

    def site(self, cohort: Cohort) -> Location | None:
        """Return the line to show for the cohort: the innermost of the user's own, if it has one."""
        index = self.reader.site(cohort.thread)
        if index is None:
            return None
        return self.reader.locate(cohort.thread.frames[index])

    def at(self, cohort: Cohort) -> str:
        """Return ` at train.py:53`, or "" if that would say nothing new."""
        site = self.site(cohort)
        if site is None:
            return ""
        place = site.place() or site.function
        if place in ("", cohort.activity.operation):
            return ""
        return f" at {place}"

    def doing(self, cohort: Cohort) -> str:
        """Return `in all_reduce at train.py:43`."""
        at = self.at(cohort)
        if at and cohort.state is State.UNKNOWN:
            return at.strip()
        return _phrase(cohort.activity) + at

    def describe(self, cohorts: Iterable[Cohort]) -> str:
        """Return `ranks 0,2 are in all_reduce at train.py:43; rank 1 is in barrier at train.py:50`."""
        alike = sides(cohorts, self.doing)
        clauses = [f"{are(who_in(side))} {self.doing(side[0])}" for side in alike]
        return listing(clauses, limit=3, separator="; ")


def located(members: Sequence[PlacedProcess]) -> str:
    """Return `rank 1 on node2`."""
    processes = who(members)
    if processes.unranked:
        return subject(processes)  # their names say where they are
    hosts = brief_hosts(member.host for member in members)
    return f"{subject(processes)} on {hosts}" if hosts else subject(processes)


def _window_and_interval(nodes: Iterable[Node]) -> tuple[float, float]:
    """Return the usual seconds from the first sample to the last, and from one sample to the next."""
    timed = [node.times for node in nodes if len(node.times) > 1]
    if not timed:
        return 0.0, 1.0
    window = median(times[-1] - times[0] for times in timed)
    gaps = []
    for times in timed[:_TIMED_NODES]:
        gaps += [later - earlier for earlier, later in pairwise(times)]
    return window, median(gaps)


def _has_first_of(members: Members, wanted: Members) -> bool:
    if wanted.ranks:
        lowest, _ = wanted.ranks.spans[0]
        return lowest in members.ranks
    return bool(wanted.unranked) and wanted.unranked[0] in members.unranked


def _phrase(activity: Activity) -> str:
    """Return the words after "is": `in all_reduce`, `sleeping while loading data`."""
    phrase = STATES[activity.state].phrase
    if activity.role == "task" and activity.block:
        return f"{STATES[activity.block].phrase} while {phrase}"
    if activity.state in (State.ASYNC_WAIT, State.STORE):
        return phrase  # it says more than `wait` or `get` would
    if activity.role == "peers" and activity.operation:
        return f"in {activity.operation}"
    return phrase
