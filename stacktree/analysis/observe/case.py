"""A snapshot with its ranks sorted into cohorts: all that the facts are drawn from."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import pairwise
from statistics import median

from stacktree.analysis.observe.activity import Reader
from stacktree.analysis.observe.cohorts import Cohort, Member, Place, Stance, form_cohorts, sides, who, who_in
from stacktree.analysis.observe.companions import companions_of
from stacktree.analysis.observe.depth import Depths
from stacktree.analysis.observe.gpus import Gpus
from stacktree.analysis.observe.records import Records
from stacktree.analysis.observe.rollcall import call_roll
from stacktree.analysis.rules import Rules
from stacktree.analysis.rules.states import STATES
from stacktree.model.ranks import Members, RankSet
from stacktree.model.snapshot import Snapshot
from stacktree.model.states import State
from stacktree.model.tree import Location
from stacktree.util.words import are, brief_hosts, listing, subject

_TIMED_NODES = 64  # enough to tell the usual time between two samples


class Case:
    def __init__(self, snapshot: Snapshot, rules: Rules) -> None:
        self.snapshot = snapshot
        self.reader = Reader(rules, snapshot.sources)
        timed = [node.times for node in snapshot.nodes if len(node.times) > 1]
        self.window = median(times[-1] - times[0] for times in timed) if timed else 0.0
        gaps = [later - earlier for times in timed[:_TIMED_NODES] for earlier, later in pairwise(times)]
        self.interval = median(gaps) if gaps else 1.0
        self.depths = Depths(snapshot, self.reader)
        self.records = Records(snapshot.ledger)
        self.cohorts = self.depths.refine(form_cohorts(snapshot.nodes, self.reader, self.interval, self.records))
        self.sample_count = max((len(cohort.first.process.samples) for cohort in self.cohorts), default=0)
        self.roll = call_roll(snapshot, self.cohorts)
        self.gpus = Gpus(snapshot)
        self.companions = companions_of(snapshot, self.reader, self.interval)

    def having(self, *stances: Stance) -> list[Cohort]:
        return [cohort for cohort in self.cohorts if cohort.stance in stances]

    @cached_property
    def partial(self) -> bool:
        """Some ranks could not be seen, and any of them may be the cause."""
        unseen = self.roll.not_asked - self.snapshot.ledger.recorded
        if unseen or self.roll.unreached or self.roll.lost_nodes:
            return True
        return any(cohort.state is State.UNREADABLE for cohort in self.cohorts)

    @cached_property
    def ordinary_threads(self) -> set[Place]:
        """Where the threads of waiting ranks are. A suspect's thread at such a place explains nothing."""
        return {self.reader.place(thread) for cohort in self.having("waiting") for thread in cohort.view.threads}

    @property
    def has_gaps(self) -> bool:
        """Ranks are missing between those that were seen, though the size of the job is unknown."""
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
        if who.ranks:
            first = who.ranks.spans[0][0]
            return next((cohort for cohort in self.cohorts if first in cohort.who.ranks), None)
        return next((cohort for cohort in self.cohorts if set(who.unranked[:1]) & set(cohort.who.unranked)), None)

    def members(self, who: Members) -> list[Member]:
        """Return those of these processes that the snapshot has."""
        ranks, names = set(who.ranks & self.roll.found), set(who.unranked)
        found = []
        for cohort in self.cohorts:
            for member in cohort.members:
                rank = member.process.rank
                if rank in ranks or (rank is None and member.name in names):
                    found.append(member)
        return found

    def site(self, cohort: Cohort) -> Location | None:
        index = self.reader.site(cohort.thread)
        return None if index is None else self.reader.locate(cohort.thread.frames[index])

    def at(self, cohort: Cohort) -> str:
        """` at train.py:53`"""
        site = self.site(cohort)
        place = site and (site.place() or site.function)
        return f" at {place}" if place and place != cohort.activity.operation else ""

    def doing(self, cohort: Cohort) -> str:
        """`in all_reduce at train.py:43`"""
        activity = cohort.activity
        phrase = STATES[activity.state].phrase
        if activity.role == "peers" and activity.operation and activity.state not in (State.ASYNC_WAIT, State.STORE):
            phrase = f"in {activity.operation}"
        elif activity.role == "task" and activity.block:
            phrase = f"{STATES[activity.block].phrase} while {phrase}"
        elif activity.state is State.UNKNOWN and self.at(cohort):
            return self.at(cohort).strip()
        return phrase + self.at(cohort)

    def describe(self, cohorts: Iterable[Cohort]) -> str:
        """`ranks 0,2 are in all_reduce at train.py:43; rank 1 is in barrier at train.py:50`"""
        alike = sides(cohorts, self.doing)
        return listing([f"{are(who_in(side))} {self.doing(side[0])}" for side in alike], 3, "; ")


def located(members: Sequence[Member]) -> str:
    """`rank 1 on node2`"""
    people = who(members)
    hosts = brief_hosts(member.host for member in members) if not people.unranked else ""  # their names say where
    return f"{subject(people)} on {hosts}" if hosts else subject(people)
