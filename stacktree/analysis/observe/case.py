"""What every step of the verdict looks at, and what it answers with."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from statistics import median

import msgspec

from stacktree.analysis.observe.activity import Reader
from stacktree.analysis.observe.cohorts import Group, Member, Place, Stance, group_ranks, sides, who, who_in
from stacktree.analysis.observe.depth import Depths
from stacktree.analysis.observe.gpus import Gpus
from stacktree.analysis.observe.rollcall import call_roll
from stacktree.analysis.rules import Rules
from stacktree.analysis.rules.states import STATES
from stacktree.model.ranks import Members, RankSet
from stacktree.model.report import Confidence, Kind, Status, Wait
from stacktree.model.snapshot import Snapshot
from stacktree.model.tree import Location
from stacktree.util.words import are, brief_hosts, listing, subject

# Seconds without movement that count as a hang by themselves. Few healthy steps wait this long.
LONG_WINDOW = 120.0


class Finding(msgspec.Struct, frozen=True, kw_only=True):
    kind: Kind
    status: Status
    confidence: Confidence
    summary: str
    suspects: Sequence[Member] = ()
    absent: RankSet = RankSet()  # suspects that have no process in the snapshot
    hosts: Sequence[str] = ()  # suspected besides those of `suspects`
    evidence: Sequence[str] = ()
    advice: Sequence[str] = ()
    waits: Sequence[Wait] = ()

    @property
    def blamed(self) -> Members:
        return Members.union((who(self.suspects), Members(self.absent)))


class Case:
    def __init__(self, snapshot: Snapshot, rules: Rules) -> None:
        self.snapshot = snapshot
        self.reader = Reader(rules, snapshot.sources)
        timed = [node.times for node in snapshot.nodes if len(node.times) > 1]
        self.window = median(times[-1] - times[0] for times in timed) if timed else 0.0
        # The shortest, since `watch` adds a sample from long before the others.
        self.interval = median(times[-1] - times[-2] for times in timed) if timed else 1.0
        self.depths = Depths(snapshot, self.reader)
        self.groups = self.depths.refine(group_ranks(snapshot.nodes, self.reader, self.interval))
        self.sample_count = max((len(group.first.process.samples) for group in self.groups), default=0)
        self.roll = call_roll(snapshot, self.groups)
        self.gpus = Gpus(snapshot)

    def having(self, *stances: Stance) -> list[Group]:
        return [group for group in self.groups if group.stance in stances]

    @property
    def partial(self) -> bool:
        """Some ranks could not be seen, and any of them may be the cause."""
        return self.roll.partial or any(group.state == "unreadable" for group in self.groups)

    @cached_property
    def ordinary_threads(self) -> set[Place]:
        """Where the threads of waiting ranks are. A suspect's thread at such a place explains nothing."""
        return {self.reader.place(thread) for group in self.having("waiting") for thread in group.view.threads}

    def hung_if(self, proven: bool) -> Status:
        """`hung` needs positive evidence, or a long window in which nothing moved."""
        if any(group.stance == "waiting" and group.arrived for group in self.groups) or self.sample_count < 2:
            return "unknown"
        parked = all(group.motion != "moving" for group in self.groups)
        computes = any(group.stance == "elsewhere" and group.motion == "busy" for group in self.groups)
        return "hung" if proven or (self.window >= LONG_WINDOW and parked and not computes) else "unknown"

    def site(self, group: Group) -> Location | None:
        index = self.reader.site(group.thread)
        return None if index is None else self.reader.locate(group.thread.frames[index])

    def at(self, group: Group) -> str:
        """` at train.py:53`"""
        site = self.site(group)
        place = site and (site.place() or site.function)
        return f" at {place}" if place and place != group.activity.operation else ""

    def doing(self, group: Group) -> str:
        """`in all_reduce at train.py:43`"""
        activity = group.activity
        phrase = STATES[activity.state].phrase
        if activity.role == "peers" and activity.operation and activity.state not in ("async-wait", "store"):
            phrase = f"in {activity.operation}"
        elif activity.role == "task" and activity.block:
            phrase = f"{STATES[activity.block].phrase} while {phrase}"
        return phrase + self.at(group)

    def describe(self, groups: Iterable[Group]) -> str:
        """`ranks 0,2 are in all_reduce at train.py:43; rank 1 is in barrier at train.py:50`"""
        alike = sides(groups, self.doing)
        return listing([f"{are(who_in(side))} {self.doing(side[0])}" for side in alike], 3, "; ")

    def operations(self, groups: Iterable[Group]) -> str:
        """`all_reduce and barrier`"""
        names = {"wait": "wait()", "device wait": "a device wait", "store wait": "the store", "blocked": "native code"}
        labels = [side[0].activity.label for side in sides(groups, lambda group: group.activity.label)]
        return listing([names.get(label, label) for label in labels])


def located(members: Sequence[Member]) -> str:
    """`rank 1 on node2`"""
    people = who(members)
    hosts = brief_hosts(member.host for member in members) if not people.unranked else ""  # their names say where
    return f"{subject(people)} on {hosts}" if hosts else subject(people)


Step = Callable[[Case], "Finding | None"]
