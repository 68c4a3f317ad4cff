"""Ranks that behaved alike through the window. Everything after this costs per cohort, not per rank."""

from __future__ import annotations

from bisect import bisect
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from copy import copy
from functools import cached_property
from itertools import cycle, pairwise
from operator import ne
from typing import Literal, NamedTuple

import msgspec

from stacktree.analysis.observe.activity import Activity, FrameKey, Reader
from stacktree.analysis.observe.motion import Motion, changed_locals, motion_of, thresholds, without_slips
from stacktree.analysis.observe.records import Record, Records
from stacktree.analysis.observe.threads import ThreadChooser
from stacktree.model import ray
from stacktree.model.ranks import MAX_RANK, Members, RankSet
from stacktree.model.snapshot import Node, Process
from stacktree.model.stacks import Thread, View
from stacktree.model.states import State

# waiting: parked in a wait for peers or the device. unsure: parked where nothing tells whether it waits for them.
# elsewhere: provably at something else. out: stopped, dead or unreadable.
Stance = Literal["waiting", "unsure", "elsewhere", "out"]
Place = tuple[FrameKey, ...]
_UNREAD = Record()


class Member(msgspec.Struct, frozen=True, gc=False):
    host: str
    process: Process

    @property
    def name(self) -> str:
        """For a process of unknown rank."""
        name = f"pid {self.process.pid}" if self.process.pid else self.process.label or "a process"
        if self.process.pid and ray.is_title(self.process.label):
            name += f" ({self.process.label})"
        return f"{name} on {self.host}" if self.host else name

    def order(self) -> tuple[int, str, int, str]:
        process = self.process
        return MAX_RANK + 1 if process.rank is None else process.rank, self.host, process.pid or 0, process.label


def who(members: Iterable[Member]) -> Members:
    ranks, names = [], []
    for member in members:
        if member.process.rank is None:
            names.append(member.name)
        else:
            ranks.append(member.process.rank)
    return Members(RankSet(ranks), tuple(sorted(names)))


class Cohort:
    """What holds for its first member holds for all, apart from the values of locals."""

    off_device = False  # native frames show that its wait is not for the GPU

    def __init__(
        self, members: list[Member], reader: Reader, chooser: ThreadChooser, interval: float, record: Record = _UNREAD
    ) -> None:
        self.members = members
        self.record = record
        self.who = who(members)
        self.first = min(members, key=Member.order)
        self._reader, self._interval = reader, interval
        samples = self.first.process.samples
        self.view = samples[-1].view if samples else View()
        seen = chooser.follow(samples)
        # One failed dump is not movement.
        self.glimpses = without_slips([glimpse for glimpse in seen if glimpse.thread.frames], reader) or seen
        self.thread = self.glimpses[-1].thread if self.glimpses else Thread(())
        self.place = reader.place(self.thread)
        self.motion: Motion = motion_of(self.glimpses, reader, interval)
        self.gil_holder = self._find_gil_holder()
        if self.gil_holder:
            self.motion = "still"
        self.activity = self._judge(reader.activity(self.thread))
        at_rest = self.activity.role in ("block", "task") or self.state is State.UNREADABLE
        if at_rest and self.state is not State.DISK_WAIT and chooser.has_left_script(self.view, self.thread):
            self.activity = Activity(State.EXITING, self.activity.depth, self.activity.block)

    def __len__(self) -> int:
        return len(self.members)

    def narrowed(self, members: list[Member], activity: Activity, off_device: bool = False) -> Cohort:
        """Some members, of whom more is known. Only before anything is derived from the activity."""
        part = copy(self)
        part.members, part.who, part.first = members, who(members), min(members, key=Member.order)
        part.activity, part.off_device = activity, off_device
        return part

    @property
    def state(self) -> State:
        return self.activity.state

    @property
    def may_use_gpu(self) -> bool:
        return self.first.process.gpu_runtime is not False and not self.off_device

    @property
    def has_gpu(self) -> bool:
        return bool(self.first.process.gpu_runtime) and not self.off_device

    @cached_property
    def stance(self) -> Stance:
        if self.state in (State.STOPPED, State.TRACED, State.DEAD, State.UNREADABLE):
            return "out"
        if self.activity.waits and (self.motion != "moving" or self.arrived):
            return "waiting"
        if self.motion == "moving" or self.activity.block or self.state in (State.EXITING, State.IDLE):
            return "elsewhere"
        computes = self.motion == "busy" or self.thread.state == "R"
        return "elsewhere" if computes and (not self.may_use_gpu or self.keeps_gil) else "unsure"

    @property
    def keeps_gil(self) -> bool:
        """torch lets go of the GIL while it waits for the device, so a thread that never does is computing."""
        return len(self.glimpses) > 1 and all(glimpse.thread.holds_gil for glimpse in self.glimpses)

    @cached_property
    def arrived(self) -> bool:
        """It came to its wait during the window, from outside any other."""
        return self.activity.role == "peers" and self.motion == "moving" and not self.advanced

    @cached_property
    def advanced(self) -> bool:
        """It shows the job's own progress: a counter moved, or a wait for peers ended."""
        if self.record.moved:
            return True
        if self.motion != "moving":
            return False
        if self.record.steady and not self.record.idle and self.activity.waits:
            return False  # its call has not finished, whatever it counts meanwhile
        counted = any(map(self._reader.rules.is_counter, changed_locals(self.glimpses, self._reader)))
        return counted or bool(self.waits_left)

    @cached_property
    def waits_left(self) -> set[Place]:
        reader = self._reader
        return {
            reader.place(old.thread)
            for old, new in pairwise(self.glimpses)
            if self._really_waits(reader.activity(old.thread), old.thread.state == "R")
            and (reader.place(old.thread) != reader.place(new.thread) or changed_locals([old, new], reader))
        }

    @property
    def polls(self) -> bool:
        """It keeps waking from a sleep, as a rank does that waits for a peer's file or flag."""
        asleep = sum(self._reader.activity(glimpse.thread).state is State.SLEEP for glimpse in self.glimpses)
        return self.motion in ("polling", "moving") and 2 * asleep > len(self.glimpses) and not self.advanced

    @property
    def only_sleeps(self) -> bool:
        """It wakes, yet every sample finds it asleep. A counter of its own may then count its polls."""
        if self.motion not in ("polling", "moving") or self.record.moved:
            return False
        return all(self._reader.activity(glimpse.thread).block is State.SLEEP for glimpse in self.glimpses)

    @property
    def wakes_steadily(self) -> bool:
        return len(self.glimpses) > 1 and all(each.effort(self._interval).woke for each in self.glimpses[1:])

    @property
    def streams(self) -> bool:
        """It reads or writes in bulk all through the window."""
        return len(self.glimpses) > 1 and all(each.effort(self._interval).bulk_io for each in self.glimpses[1:])

    @property
    def transfers(self) -> bool:
        """It sleeps while native threads work. With a GPU that says nothing: NCCL's threads spin in a hang too."""
        (busy_ms,), *_ = thresholds(self._interval)
        works = all(each.sample.native_ms >= busy_ms for each in self.glimpses[1:])
        return self.motion == "still" and works and not self.may_use_gpu

    @property
    def runs_backward_on_gpu(self) -> bool:
        """Then it may wait for any earlier operation, or for none: the main thread sleeps through all of it."""
        return self.state is State.BACKWARD and bool(self.first.process.gpu_runtime)

    @property
    def keeps_communicating(self) -> bool:
        states = (self._reader.activity(glimpse.thread) for glimpse in self.glimpses)
        in_calls = any(state.role == "peers" and state.state is not State.BACKWARD for state in states)
        return self.record.moved or (self.advanced and in_calls)

    @property
    def shows_counter(self) -> bool:
        return any(self._reader.rules.is_counter(name) for _, name in self.thread.variables)

    def _really_waits(self, activity: Activity, computes: bool) -> bool:
        # With no GPU, `.item()` and backward use the CPU only while they compute.
        return activity.waits and not (
            activity.state in (State.DEVICE, State.BACKWARD) and computes and not self.may_use_gpu
        )

    def _judge(self, activity: Activity) -> Activity:
        """The last sample's activity, corrected by what the whole window shows."""
        conditions = {sample.view.condition for sample in self.first.process.samples[-2:]}
        computes = self.motion == "busy" or self.thread.state == "R"
        if self.view.condition in ("zombie", "gone"):
            return Activity(State.DEAD, activity.depth)
        if conditions and conditions <= {"stopped", "traced"}:
            return Activity(State(self.view.condition), activity.depth)
        if self.gil_holder:
            return Activity(State.GIL, activity.depth, State.GIL)
        if not self.thread.frames and activity.state is not State.DISK_WAIT:
            # A process that can be read and has no frames has run its last line.
            return Activity(State.EXITING if self.view.threads and not self.view.problem else State.UNREADABLE, 0)
        if activity.waits and not self._really_waits(activity, computes):
            return Activity(State.RUNNING, activity.depth)
        if activity.role == "unknown" and self.motion in ("moving", "busy"):
            return Activity(State.RUNNING, activity.depth)
        return self._unless_disproved(activity)

    def _unless_disproved(self, activity: Activity) -> Activity:
        """A statement can hold several calls: in `queue.get().to(device)`, a thread that spins is past the first."""
        if activity.block in (None, State.SLEEP, State.DISK_WAIT) or len(self.glimpses) < 2 or self.motion != "busy":
            return activity
        if any(glimpse.thread.state != "R" for glimpse in self.glimpses):
            return activity
        return Activity(activity.state if activity.role == "task" else State.RUNNING, activity.depth)

    def _find_gil_holder(self) -> Thread | None:
        """A thread that wants the GIL wakes every 5 ms to ask, while the holder stays on one line."""
        if self.motion not in ("polling", "busy") or not any("futex" in each.thread.wchan for each in self.glimpses):
            return None
        if not self.wakes_steadily:
            return None
        holders = [
            next((each for each in glimpse.sample.view.threads if each.holds_gil and each is not glimpse.thread), None)
            for glimpse in self.glimpses
        ]
        stacks = {holder.frames if holder else None for holder in holders}
        return holders[-1] if len(stacks) == 1 else None


class Part(NamedTuple):
    """Some members of a cohort: a finding may accuse only those."""

    cohort: Cohort
    members: list[Member]
    who: Members


def form_cohorts(nodes: Iterable[Node], reader: Reader, interval: float, records: Records) -> list[Cohort]:
    """In the order of their lowest ranks, whatever the order of `nodes`."""
    limits = thresholds(interval)
    alike = defaultdict(list)
    for node in sorted(nodes, key=lambda node: node.host):
        for process in node.processes:
            alike[records.of(process.rank), _signature(process, limits)].append(Member(node.host, process))
    views = {sample.view for members in alike.values() for sample in members[0].process.samples}
    chooser = ThreadChooser(reader, views)
    cohorts = [Cohort(members, reader, chooser, interval, record) for (record, _), members in alike.items()]
    return sorted(cohorts, key=lambda cohort: cohort.first.order())


def _signature(process: Process, limits: tuple[tuple[int, ...], ...]) -> Hashable:
    """All that a `Cohort` looks at. This runs once per rank, so it compares shared views by identity."""
    parts: list[Hashable] = [process.gpu_runtime]
    usage: list[int] = []
    before, busy_ms = None, limits[0][0]
    for sample in process.samples:
        parts += id(sample.view), len(sample.usage), sample.native_ms >= busy_ms
        usage += sample.usage
        if before is not None and sample.values != before.values:
            same_names = sample.view is before.view
            parts.append(tuple(map(ne, before.values, sample.values)) if same_names else (before.values, sample.values))
        before = sample
    parts += map(bisect, cycle(limits), usage)
    return tuple(parts)


def members_of(cohorts: Iterable[Cohort]) -> list[Member]:
    return [member for cohort in cohorts for member in cohort.members]


def who_in(cohorts: Iterable[Cohort]) -> Members:
    return Members.union(cohort.who for cohort in cohorts)


def size(cohorts: Iterable[Cohort]) -> int:
    return sum(map(len, cohorts))


def sides(
    cohorts: Iterable[Cohort], key: Callable[[Cohort], Hashable] = lambda cohort: cohort.place
) -> list[list[Cohort]]:
    """The cohorts that share a key, by default their place; the largest side first."""
    found = defaultdict(list)
    for cohort in cohorts:
        found[key(cohort)].append(cohort)
    return sorted(found.values(), key=size, reverse=True)
