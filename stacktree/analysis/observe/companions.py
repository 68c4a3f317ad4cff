"""The rest of a Ray job: its driver, and the actors that are inside a task. Ranks may be waiting for them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable
from typing import NamedTuple

from stacktree.analysis.observe.activity import Activity, StackReader
from stacktree.analysis.observe.cohorts import PlacedProcess
from stacktree.analysis.observe.motion import Motion, ThreadSample, motion_of
from stacktree.analysis.observe.threads import ThreadChooser, views_of
from stacktree.model import ray
from stacktree.model.snapshot import Snapshot
from stacktree.model.states import State

# A rank in one of these may be waiting for a companion.
WAITS_FOR_RAY = frozenset({State.IDLE, State.RAY_TASK, State.DATA_LOADING})


class Companion(NamedTuple):
    """One process, which stands for all that do the same."""

    member: PlacedProcess
    thread_samples: list[ThreadSample]
    others: int = 0  # how many more do the same

    @property
    def is_driver(self) -> bool:
        return "::" not in self.member.process.label

    @property
    def name(self) -> str:
        """`driver (pid 9 on node1)`, or `actor ray::Store.get (pid 12 on node2, and 3 more)`"""
        process = self.member.process
        role = "driver" if self.is_driver else f"actor {process.label}"
        more = f", and {self.others:,} more" if self.others else ""
        return f"{role} (pid {process.pid} on {self.member.host}{more})"


def companions_of(snapshot: Snapshot, reader: StackReader, interval: float) -> list[Companion]:
    """Return the companions that are not idle, one for each thing that they do."""
    members = []
    for node in snapshot.nodes:
        members += [PlacedProcess(node.host, process) for process in node.companions]
    chooser = ThreadChooser(reader, views_of(member.process for member in members))
    alike: dict[Hashable, list[Companion]] = defaultdict(list)
    for member in sorted(members, key=PlacedProcess.order):
        thread_samples = chooser.follow(member.process.samples)
        if not thread_samples:
            continue
        thread = thread_samples[-1].thread
        motion = motion_of(thread_samples, reader, interval)
        if not _is_idle(member, reader.activity(thread), motion):
            key = member.process.label, reader.place(thread), motion
            alike[key].append(Companion(member, thread_samples))
    return [first._replace(others=len(rest)) for first, *rest in alike.values()]


def _is_idle(member: PlacedProcess, activity: Activity, motion: Motion) -> bool:
    if motion in ("moving", "busy"):
        return False  # short tasks are over by the time we look, and show only as CPU time
    if ray.names_a_task(member.process.label):
        return False  # an asynchronous actor's task has no frames while it awaits something
    return activity.state is State.IDLE
