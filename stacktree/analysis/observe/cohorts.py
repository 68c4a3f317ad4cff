"""Ranks that behaved alike through the window. Everything after this costs per cohort, not per rank."""

from __future__ import annotations

from bisect import bisect
from collections import defaultdict
from collections.abc import Callable, Container, Hashable, Iterable
from copy import copy
from functools import cached_property
from itertools import cycle, pairwise
from operator import ne
from typing import Literal, NamedTuple

import msgspec

from stacktree.analysis.observe.activity import Activity, FrameKey, StackReader
from stacktree.analysis.observe.call_status import CallStatus, CallStatuses
from stacktree.analysis.observe.motion import (
    Motion,
    ThreadSample,
    always_runs,
    busy_ms,
    changed_locals,
    motion_of,
    usage_thresholds,
    usages_between,
    without_misread,
)
from stacktree.analysis.observe.threads import ThreadChooser, views_of
from stacktree.model import ray
from stacktree.model.ranks import MAX_RANK, Members, RankSet
from stacktree.model.snapshot import Node, Process
from stacktree.model.stacks import Thread, View
from stacktree.model.states import State

# waiting: in a wait for peers or the GPU. unsure: standing where nothing tells whether it waits for them.
# elsewhere: provably at something else. out: stopped, dead or unreadable.
WaitStatus = Literal["waiting", "unsure", "elsewhere", "out"]
Place = tuple[FrameKey, ...]  # a line, with the calls that led to it
_NO_RECORD = CallStatus()


class PlacedProcess(msgspec.Struct, frozen=True, gc=False):
    """A process of the job, with its host."""

    host: str
    process: Process

    @property
    def name(self) -> str:
        """What a process of unknown rank is called: `pid 12 on node1`."""
        pid, label = self.process.pid, self.process.label
        if not pid:
            name = label or "a process"
        elif ray.is_title(label):
            name = f"pid {pid} ({label})"
        else:
            name = f"pid {pid}"
        return f"{name} on {self.host}" if self.host else name

    def order(self) -> tuple[int, str, int, str]:
        """Return a key that sorts by rank. Processes of unknown rank come last."""
        process = self.process
        rank = MAX_RANK + 1 if process.rank is None else process.rank
        return rank, self.host, process.pid or 0, process.label


def who(members: Iterable[PlacedProcess]) -> Members:
    """Return the ranks of these processes, and the names of those that have none."""
    ranks, names = [], []
    for member in members:
        if member.process.rank is None:
            names.append(member.name)
        else:
            ranks.append(member.process.rank)
    return Members(RankSet(ranks), tuple(sorted(names)))


class Cohort:
    """Ranks that behaved alike. What holds for the first holds for all, apart from the values of locals."""

    off_device = False  # native frames show that its wait is not for the GPU

    def __init__(
        self,
        members: list[PlacedProcess],
        reader: StackReader,
        chooser: ThreadChooser,
        interval: float,
        record: CallStatus = _NO_RECORD,
    ) -> None:
        self.members = members
        self.record = record
        self.who = who(members)
        self.first = min(members, key=PlacedProcess.order)
        self._reader = reader
        self._interval = interval

        samples = self.first.process.samples
        self.view = samples[-1].view if samples else View()
        self.thread_samples = _readable(chooser.follow(samples), reader)  # of the thread that matters
        self.thread = self.thread_samples[-1].thread if self.thread_samples else Thread(())
        self.place = reader.place(self.thread)

        self.motion: Motion = motion_of(self.thread_samples, reader, interval)
        self.gil_holder = self._find_gil_holder()
        if self.gil_holder:
            self.motion = "still"  # it wakes only to ask for the GIL

        self.activity = self._activity_over_window()
        if self._may_be_exiting() and chooser.has_left_script(self.view, self.thread):
            self.activity = Activity(State.EXITING, self.activity.depth, self.activity.block)

    def __len__(self) -> int:
        return len(self.members)

    def narrowed(self, members: list[PlacedProcess], activity: Activity, off_device: bool = False) -> Cohort:
        """Return a cohort of some members, of whom more is known. Call it before any cached property is read."""
        part = copy(self)
        part.members = members
        part.who = who(members)
        part.first = min(members, key=PlacedProcess.order)
        part.activity = activity
        part.off_device = off_device
        return part

    @property
    def state(self) -> State:
        return self.activity.state

    def is_in(self, states: Container[State]) -> bool:
        """Return whether its state, or what it sleeps on in that state, is one of these."""
        return self.state in states or self.activity.block in states

    @property
    def may_use_gpu(self) -> bool:
        return self.first.process.gpu_runtime is not False and not self.off_device

    @property
    def has_gpu(self) -> bool:
        return bool(self.first.process.gpu_runtime) and not self.off_device

    @cached_property
    def wait_status(self) -> WaitStatus:
        if self.state in (State.STOPPED, State.TRACED, State.DEAD, State.UNREADABLE):
            return "out"
        if self.motion == "moving":
            return "waiting" if self.arrived else "elsewhere"
        if self.activity.waits:
            return "waiting"
        if self.activity.block or self.state in (State.EXITING, State.IDLE):
            return "elsewhere"
        return "elsewhere" if self._surely_computes else "unsure"

    @property
    def _uses_cpu(self) -> bool:
        return self.motion == "busy" or self.thread.state == "R"

    @property
    def _surely_computes(self) -> bool:
        """Whether it uses the CPU, and not only to spin in a wait for the GPU."""
        may_spin_for_gpu = self.may_use_gpu and not self.keeps_gil
        return self._uses_cpu and not may_spin_for_gpu

    @property
    def keeps_gil(self) -> bool:
        """Whether it holds the GIL in every sample. Then it computes: torch lets go while it waits for the GPU."""
        if len(self.thread_samples) < 2:
            return False
        return all(thread_sample.thread.holds_gil for thread_sample in self.thread_samples)

    @cached_property
    def arrived(self) -> bool:
        """Whether it came to its wait for peers during the window, from outside any other wait."""
        return self.activity.role == "peers" and self.motion == "moving" and not self.advanced

    @cached_property
    def advanced(self) -> bool:
        """Whether it shows the job's own progress: a counter moved, or a wait for peers ended."""
        if self.record.moved:
            return True
        if self.motion != "moving":
            return False
        if self.record.stuck_in_call and self.activity.waits:
            return False  # its call has not finished, whatever it counts meanwhile
        changed = changed_locals(self.thread_samples, self._reader)
        counted = any(map(self._reader.rules.is_counter, changed))
        return counted or bool(self.waits_left)

    @cached_property
    def waits_left(self) -> set[Place]:
        """The places of the waits that it came out of during the window."""
        reader = self._reader
        places = set()
        for old, new in pairwise(self.thread_samples):
            if not self._really_waits(reader.activity(old.thread), uses_cpu=old.thread.state == "R"):
                continue
            place = reader.place(old.thread)
            if place != reader.place(new.thread) or changed_locals([old, new], reader):
                places.add(place)
        return places

    @property
    def polls(self) -> bool:
        """Whether it keeps waking from a sleep, as a rank does that waits for a peer's file or flag."""
        if self.motion not in ("polling", "moving"):
            return False
        asleep = sum(activity.state is State.SLEEP for activity in self._sampled_activities())
        mostly_asleep = 2 * asleep > len(self.thread_samples)
        return mostly_asleep and not self.advanced

    @property
    def only_sleeps(self) -> bool:
        """Whether it wakes, yet every sample finds it asleep. A counter of its own may then count its polls."""
        if self.motion not in ("polling", "moving") or self.record.moved:
            return False
        return all(activity.block is State.SLEEP for activity in self._sampled_activities())

    @property
    def wakes_steadily(self) -> bool:
        """Whether it woke up between every two samples."""
        usages = usages_between(self.thread_samples, self._interval)
        return bool(usages) and all(usage.woke for usage in usages)

    @property
    def streams(self) -> bool:
        """Whether it reads or writes in bulk all through the window."""
        usages = usages_between(self.thread_samples, self._interval)
        return bool(usages) and all(usage.bulk_io for usage in usages)

    @property
    def transfers(self) -> bool:
        """Whether it sleeps while native threads work. With a GPU that says nothing: NCCL's spin in a hang too."""
        if self.motion != "still" or self.may_use_gpu:
            return False
        least_ms = busy_ms(self._interval)
        return all(thread_sample.sample.native_ms >= least_ms for thread_sample in self.thread_samples[1:])

    @property
    def runs_backward_on_gpu(self) -> bool:
        """Whether it is in backward with a GPU. It sleeps through all of that, so it may wait for any call, or none."""
        return self.state is State.BACKWARD and bool(self.first.process.gpu_runtime)

    @property
    def keeps_communicating(self) -> bool:
        """Whether it finishes calls, or advances and was seen in one."""
        if self.record.moved:
            return True
        return self.advanced and any(map(_is_call_to_peers, self._sampled_activities()))

    @property
    def shows_counter(self) -> bool:
        return any(self._reader.rules.is_counter(name) for _, name in self.thread.variables)

    def _sampled_activities(self) -> list[Activity]:
        return [self._reader.activity(thread_sample.thread) for thread_sample in self.thread_samples]

    def _really_waits(self, activity: Activity, uses_cpu: bool) -> bool:
        """Return whether a wait is one. With no GPU, `.item()` and backward use the CPU only while they compute."""
        computes = uses_cpu and not self.may_use_gpu
        if computes and activity.state in (State.DEVICE, State.BACKWARD):
            return False
        return activity.waits

    def _activity_over_window(self) -> Activity:
        """Return the last sample's activity, corrected by what the whole window shows."""
        activity = self._reader.activity(self.thread)
        if halted := self._dead_or_stopped():
            return Activity(halted, activity.depth)
        if self.gil_holder:
            return Activity(State.GIL, activity.depth, State.GIL)
        if not self.thread.frames and activity.state is not State.DISK_WAIT:
            return Activity(_state_without_frames(self.view), depth=0)
        if self._is_running(activity):
            return Activity(State.RUNNING, activity.depth)
        if self._is_past_block(activity):
            state = activity.state if activity.role == "task" else State.RUNNING
            return Activity(state, activity.depth)
        return activity

    def _dead_or_stopped(self) -> State | None:
        """Return the state of a process that cannot run. A stop must show in the last two samples."""
        if self.view.condition in ("zombie", "gone"):
            return State.DEAD
        conditions = {sample.view.condition for sample in self.first.process.samples[-2:]}
        if conditions and conditions <= {"stopped", "traced"}:
            return State(self.view.condition)
        return None

    def _is_running(self, activity: Activity) -> bool:
        """Return whether it runs, though its frames show a wait or nothing."""
        if activity.waits:
            return not self._really_waits(activity, self._uses_cpu)
        return activity.role == "unknown" and self.motion in ("moving", "busy")

    def _is_past_block(self, activity: Activity) -> bool:
        """Return whether it spins at a statement that blocks. In `queue.get().to(device)`, it is past the `get`."""
        if activity.block in (None, State.SLEEP, State.DISK_WAIT) or self.motion != "busy":
            return False
        return always_runs(self.thread_samples)

    def _may_be_exiting(self) -> bool:
        """Return whether its activity could be part of an exit. D state is a finding of its own, so it stays."""
        if self.state is State.DISK_WAIT:
            return False
        return self.activity.role in ("block", "task") or self.state is State.UNREADABLE

    def _find_gil_holder(self) -> Thread | None:
        """Return the thread that keeps the GIL from this one: it stays on one line while ours wakes every 5 ms."""
        if self.motion not in ("polling", "busy"):
            return None
        in_futex = any("futex" in thread_sample.thread.wchan for thread_sample in self.thread_samples)
        if not in_futex or not self.wakes_steadily:
            return None
        holders = [_other_thread_with_gil(thread_sample) for thread_sample in self.thread_samples]
        stacks = {holder.frames if holder else None for holder in holders}
        return holders[-1] if len(stacks) == 1 else None


def _readable(thread_samples: list[ThreadSample], reader: StackReader) -> list[ThreadSample]:
    """Return the samples that were read well, or all if none was. One failed dump is not movement."""
    with_frames = [thread_sample for thread_sample in thread_samples if thread_sample.thread.frames]
    return without_misread(with_frames, reader) or thread_samples


def _state_without_frames(view: View) -> State:
    if view.threads and not view.problem:
        return State.EXITING  # it can be read, so it has run its last line
    return State.UNREADABLE


def _other_thread_with_gil(thread_sample: ThreadSample) -> Thread | None:
    for thread in thread_sample.sample.view.threads:
        if thread.holds_gil and thread is not thread_sample.thread:
            return thread
    return None


def _is_call_to_peers(activity: Activity) -> bool:
    return activity.role == "peers" and activity.state is not State.BACKWARD


class CohortPart(NamedTuple):
    """Some members of a cohort: a finding may accuse only those."""

    cohort: Cohort
    members: list[PlacedProcess]
    who: Members


def form_cohorts(nodes: Iterable[Node], reader: StackReader, interval: float, records: CallStatuses) -> list[Cohort]:
    """Return the cohorts in the order of their lowest ranks, whatever the order of `nodes`."""
    thresholds = usage_thresholds(interval)
    least_ms = busy_ms(interval)
    alike = defaultdict(list)
    for node in sorted(nodes, key=lambda node: node.host):
        for process in node.processes:
            key = records.of(process.rank), _signature(process, thresholds, least_ms)
            alike[key].append(PlacedProcess(node.host, process))
    chooser = ThreadChooser(reader, views_of(members[0].process for members in alike.values()))
    cohorts = [Cohort(members, reader, chooser, interval, record) for (record, _), members in alike.items()]
    return in_rank_order(cohorts)


def _signature(process: Process, thresholds: tuple[tuple[int, ...], ...], least_ms: int) -> Hashable:
    """Return all that a `Cohort` looks at. This runs once per rank, so it compares shared views by identity."""
    parts: list[Hashable] = [process.gpu_runtime]
    usage: list[int] = []
    before = None
    for sample in process.samples:
        parts += id(sample.view), len(sample.usage), sample.native_ms >= least_ms
        usage += sample.usage
        if before is not None and sample.values != before.values:
            if sample.view is before.view:  # the same variables, so it is enough to know which of them changed
                parts.append(tuple(map(ne, before.values, sample.values)))
            else:
                parts.append((before.values, sample.values))
        before = sample
    parts += map(bisect, cycle(thresholds), usage)  # every thread's `CoarseUsage`
    return tuple(parts)


def in_rank_order(cohorts: Iterable[Cohort]) -> list[Cohort]:
    return sorted(cohorts, key=lambda cohort: cohort.first.order())


def members_of(cohorts: Iterable[Cohort]) -> list[PlacedProcess]:
    members = []
    for cohort in cohorts:
        members += cohort.members
    return members


def who_in(cohorts: Iterable[Cohort]) -> Members:
    return Members.union(cohort.who for cohort in cohorts)


def size(cohorts: Iterable[Cohort]) -> int:
    """Return the number of processes in these cohorts."""
    return sum(map(len, cohorts))


def sides(
    cohorts: Iterable[Cohort], key: Callable[[Cohort], Hashable] = lambda cohort: cohort.place
) -> list[list[Cohort]]:
    """Return the cohorts in lists that share a key, by default their place. The list with the most ranks is first."""
    by_key = defaultdict(list)
    for cohort in cohorts:
        by_key[key(cohort)].append(cohort)
    return sorted(by_key.values(), key=size, reverse=True)
