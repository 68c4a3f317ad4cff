"""The rest of a Ray job: its driver, and the actors that are inside a task. Ranks may be waiting for them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable
from typing import NamedTuple

from stacktree.analysis.observe.activity import Reader
from stacktree.analysis.observe.cohorts import Member
from stacktree.analysis.observe.motion import Glimpse, motion_of
from stacktree.analysis.observe.threads import ThreadChooser
from stacktree.model import ray
from stacktree.model.snapshot import Snapshot
from stacktree.model.states import State


class Companion(NamedTuple):
    """One process, which stands for all that do the same."""

    name: str
    member: Member
    glimpses: list[Glimpse]


def companions_of(snapshot: Snapshot, reader: Reader, interval: float) -> list[Companion]:
    members = [Member(node.host, process) for node in snapshot.nodes for process in node.companions]
    chooser = ThreadChooser(reader, {sample.view for member in members for sample in member.process.samples})
    alike: dict[Hashable, list[tuple[Member, list[Glimpse]]]] = defaultdict(list)
    for member in sorted(members, key=Member.order):
        glimpses = chooser.follow(member.process.samples)
        if not glimpses:
            continue
        motion, thread = motion_of(glimpses, reader, interval), glimpses[-1].thread
        # Short tasks are over by the time we look, and show only as CPU time.
        if reader.activity(thread).state is not State.IDLE or motion in ("moving", "busy") or _is_in_task(member):
            alike[member.process.label, reader.place(thread), motion].append((member, glimpses))
    return [Companion(_name(same[0][0], len(same) - 1), *same[0]) for same in alike.values()]


def _is_in_task(member: Member) -> bool:
    """An asynchronous actor's task has no frames while it awaits something."""
    return ray.names_a_task(member.process.label)


def _name(member: Member, more: int) -> str:
    """Return `driver (pid 9 on node1)`, or `actor ray::Store.get (pid 12 on node2, and 3 more)`."""
    label = member.process.label
    role = f"actor {label}" if "::" in label else "driver"
    others = f", and {more:,} more" if more else ""
    return f"{role} (pid {member.process.pid} on {member.host}{others})"
