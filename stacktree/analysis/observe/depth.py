"""Deeper looks at a few ranks.

Classes come from the samples that every rank has. Native frames only say what a Python line waits for, and only when
that cannot make a rank look odd for having been chosen, or passed over.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from msgspec.structs import replace

from stacktree.analysis.observe.activity import Activity, StackReader
from stacktree.analysis.observe.cohorts import Cohort, CohortPart, PlacedProcess, in_rank_order, sides, size, who
from stacktree.analysis.observe.threads import has_python, python_frames
from stacktree.analysis.rules.states import OBSERVED, STATES
from stacktree.model.depth import DeepLook
from stacktree.model.report import Detail, HelperStack, Problem
from stacktree.model.snapshot import Snapshot
from stacktree.model.stacks import Frame, Thread
from stacktree.model.states import State
from stacktree.model.tree import Location
from stacktree.util.words import fold_hosts, listing, subject

# A wait in one of these libraries may be for another thread, which in turn waits for the GPU.
_DRIVES_GPUS = re.compile(r"cuda|libcu|torch|c10|[nr]ccl|hip|hsa|xla|jax|pjrt|tensorflow|tensorrt|mpi", re.IGNORECASE)
_CLEAR_STATES = (OBSERVED - {State.UNKNOWN}) | {State.EXITING}  # native frames would add nothing to these
_C_LIBRARY = ("libc.", "libc-", "libpthread")
_ON_THE_GPU = Location("on the GPU", kind="note")


class _RankLook(NamedTuple):
    """A deeper look at one rank, with the thread that matters picked out."""

    member: PlacedProcess
    look: DeepLook
    thread: Thread  # as the samples had it, if the look has no such thread

    @property
    def python(self) -> tuple[Frame, ...]:
        """The thread's Python frames. For a rank that is not Python, all its frames."""
        return python_frames(self.thread) or self.thread.frames

    @property
    def native(self) -> tuple[Frame, ...]:
        """The frames below the innermost Python frame."""
        frames = self.thread.frames
        for index in reversed(range(len(frames))):
            if frames[index].kind == "python":
                return frames[index + 1 :]
        return ()

    @property
    def native_threads(self) -> list[Thread]:
        """The threads that py-spy cannot see."""
        return [thread for thread in _threads_in(self.look) if _is_native_thread(thread)]


class _NativeFinding(NamedTuple):
    """What a rank's native frames say of it."""

    activity: Activity
    off_device: bool  # its wait is not for the GPU


class DeepStack(NamedTuple):
    """One more stack for the tree."""

    locations: tuple[Location, ...]
    member: PlacedProcess
    thread: str = ""  # its name, unless this is the thread that matters
    extends: bool = False  # it continues the stack that was sampled, and takes its place


class DeepLooks:
    """The deeper looks of a snapshot. False if it has none."""

    def __init__(self, snapshot: Snapshot, reader: StackReader) -> None:
        self._snapshot = snapshot
        self._reader = reader
        self._looks: dict[tuple[str, int], DeepLook] = {}
        for node in snapshot.nodes:
            for look in node.deep:
                self._looks[node.host, look.pid] = look

    def __bool__(self) -> bool:
        return bool(self._looks)

    def look(self, member: PlacedProcess) -> DeepLook | None:
        return self._looks.get((member.host, member.process.pid or 0))

    def refine(self, cohorts: list[Cohort]) -> list[Cohort]:
        """Return the cohorts as native frames show them. All whose wait is unclear learn from those, or none does."""
        if not self:
            return cohorts
        unclear = filter(_is_unclear, cohorts)
        refined = []
        for side in sides(unclear, lambda cohort: (cohort.state, cohort.place)):
            parts = self._refine_side(side)
            if not parts:
                return cohorts
            refined += parts
        clear = [cohort for cohort in cohorts if not _is_unclear(cohort)]
        return in_rank_order(clear + refined)

    def stack(self, cohort: Cohort, member: PlacedProcess) -> tuple[Location, ...]:
        """Return all the frames that are known of the thread that matters."""
        if seen := self._rank_look(cohort, member):
            return self._locate(seen.thread.frames + seen.look.device)
        return self._reader.locations(cohort.thread)

    def deep_stacks(self, part: CohortPart, all_threads: bool) -> Iterator[DeepStack]:
        """Yield the stacks that the looks add to the tree."""
        for seen in self._rank_looks(part.cohort, part.members):
            if seen.native or seen.look.device:
                yield self._deep_stack(part.cohort, seen)
            if all_threads:
                for thread in dict.fromkeys(seen.native_threads):
                    yield DeepStack(self._locate(thread.frames), seen.member, thread.name or "unnamed")

    def helper_stacks(self, cohort: Cohort, member: PlacedProcess) -> Iterator[HelperStack]:
        """Yield the stacks of the rank's native threads."""
        seen = self._rank_look(cohort, member)
        if seen is None:
            return
        for thread in seen.native_threads:
            state = self._reader.activity(thread).state
            locations = self._locate(thread.frames)
            yield HelperStack(f"thread {thread.name}", STATES[state].phrase, locations, state is State.IDLE)

    def details(self, cohort: Cohort, member: PlacedProcess, suspect: bool) -> Iterator[Detail]:
        """Yield a suspect's innermost native functions, and the kernels on any rank's GPU."""
        seen = self._rank_look(cohort, member)
        if seen is None:
            return
        functions = [frame.function for frame in seen.native if frame.function != "??"]
        if suspect and functions:
            yield Detail(f"in native code: {' > '.join(functions[-3:])}")
        if seen.look.kernels is not None:
            kernels = list(dict.fromkeys(seen.look.kernels))
            yield Detail(f"the GPU of {subject(who([member]))} runs {listing(kernels) or 'no kernel'}")

    def problems(self) -> list[Problem]:
        """Return what went wrong with the looks, each reason once."""
        by_reason = defaultdict(list)
        for member, look in self._all_looks():
            for reason in look.problems:
                by_reason[reason].append(member)
        problems = []
        for reason, members in sorted(by_reason.items()):
            hosts = fold_hosts(member.host for member in members)
            problems.append(Problem(reason, who(members).ranks, hosts))
        return problems

    def _all_looks(self) -> Iterator[tuple[PlacedProcess, DeepLook]]:
        for node in self._snapshot.nodes:
            if not node.deep:
                continue
            for process in node.processes:
                member = PlacedProcess(node.host, process)
                if look := self.look(member):
                    yield member, look

    def _rank_look(self, cohort: Cohort, member: PlacedProcess) -> _RankLook | None:
        looks = self._rank_looks(cohort, [member])
        return looks[0] if looks else None

    def _rank_looks(self, cohort: Cohort, members: Iterable[PlacedProcess]) -> list[_RankLook]:
        if not self:
            return []
        looks = []
        for member in members:
            if look := self.look(member):
                looks.append(_RankLook(member, look, self._same_thread(cohort.thread, look)))
        return looks

    def _same_thread(self, sampled: Thread, look: DeepLook) -> Thread:
        """Return the look's copy of a sampled thread. Among threads of one name, that at the same lines is best."""
        candidates = [thread for thread in _threads_in(look) if _may_be_same(thread, sampled)]
        return max(candidates, key=lambda thread: self._at_same_lines(thread, sampled), default=sampled)

    def _at_same_lines(self, one: Thread, other: Thread) -> bool:
        key = self._reader.key
        return list(map(key, python_frames(one))) == list(map(key, python_frames(other)))

    def _refine_side(self, side: list[Cohort]) -> list[Cohort]:
        """Return cohorts at one line as native frames show them, or [] if the looks do not tell what they do."""
        findings = self._findings(side)
        if len(findings) == size(side):
            return _split(side, findings)
        activities = {finding.activity for finding in findings.values()}
        if len(activities) != 1:
            return []
        # One rank may speak for those that wait like it. Trouble of its own, such as a lock, says nothing of them.
        (activity,) = activities
        if not activity.waits:
            return side
        return [cohort.narrowed(cohort.members, activity) for cohort in side]

    def _findings(self, cohorts: list[Cohort]) -> dict[int, _NativeFinding]:
        """Return what native frames say of each member that has not moved, by `id`: hashing one reads all samples."""
        findings = {}
        for cohort in cohorts:
            for seen in self._rank_looks(cohort, cohort.members):
                if seen.native and self._at_same_lines(seen.thread, cohort.thread):
                    activity = self._native_activity(cohort.activity, seen)
                    findings[id(seen.member)] = _NativeFinding(activity, _is_off_device(cohort, seen))
        return findings

    def _native_activity(self, known: Activity, seen: _RankLook) -> Activity:
        """Return the known activity, with what the native frames add to it."""
        native_part = replace(seen.thread, frames=seen.native, variables=())
        native = self._reader.activity(native_part)
        if native.waits:
            return Activity(native.state, known.depth, operation=native.operation)
        if native.block and not known.block:
            state = known.state if known.role == "task" else native.block
            return replace(known, state=state, block=native.block)
        return known

    def _deep_stack(self, cohort: Cohort, seen: _RankLook) -> DeepStack:
        """Return the Python frames and those below them. Native frames between Python ones would fork the tree."""
        locations = self._locate(seen.python + seen.native)
        if seen.look.device:
            locations += (_ON_THE_GPU, *self._locate(seen.look.device))
        return DeepStack(locations, seen.member, extends=seen.python == cohort.thread.frames)

    def _locate(self, frames: tuple[Frame, ...]) -> tuple[Location, ...]:
        return tuple(map(self._reader.locate, frames))


def _threads_in(look: DeepLook) -> tuple[Thread, ...]:
    return look.view.threads if look.view else ()


def _is_native_thread(thread: Thread) -> bool:
    return bool(thread.frames) and not thread.main and not has_python(thread)


def _may_be_same(thread: Thread, sampled: Thread) -> bool:
    if thread.main != sampled.main or not has_python(thread):
        return False
    return thread.main or thread.name == sampled.name


def _is_unclear(cohort: Cohort) -> bool:
    """Return whether it stands at a Python line, and is not known to wait for a peer or the GPU."""
    if cohort.motion == "moving" or not has_python(cohort.thread):
        return False
    if cohort.activity.waits or cohort.activity.block is State.DISK_WAIT:
        return False
    return cohort.state not in _CLEAR_STATES


def _is_off_device(cohort: Cohort, seen: _RankLook) -> bool:
    """Return whether the native frames show that the rank does not wait for the GPU."""
    if cohort.motion != "still":
        return False  # it may be between two calls into the driver
    libraries = [frame.file for frame in seen.native if not frame.file.startswith(_C_LIBRARY)]
    if not libraries:
        return False  # a stack that is all in libc may be cut short
    return not any(map(_DRIVES_GPUS.search, libraries))


def _split(cohorts: list[Cohort], findings: dict[int, _NativeFinding]) -> list[Cohort]:
    """Return a cohort for each finding among the members of each cohort."""
    parts = []
    for cohort in cohorts:
        by_finding = defaultdict(list)
        for member in cohort.members:
            by_finding[findings[id(member)]].append(member)
        for finding, members in by_finding.items():
            parts.append(cohort.narrowed(members, finding.activity, finding.off_device))
    return parts
