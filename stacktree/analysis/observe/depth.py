"""Deeper looks at a few ranks.

Classes come from the samples that every rank has. Native frames only say what a Python line waits for, and only when
that cannot make a rank look odd for having been chosen, or passed over.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from typing import NamedTuple

from msgspec.structs import replace

from stacktree.analysis.observe.activity import Activity, Reader
from stacktree.analysis.observe.cohorts import Cohort, Member, Part, members_of, sides, who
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
_ON_THE_GPU = Location("on the GPU", kind="note")


class Sight(NamedTuple):
    """A deeper look, with the thread that matters picked out."""

    member: Member
    look: DeepLook
    thread: Thread  # as the samples had it, if the look has no such thread

    @property
    def python(self) -> tuple[Frame, ...]:
        """All the frames of a rank that is not Python."""
        return tuple(frame for frame in self.thread.frames if frame.kind == "python") or self.thread.frames

    @property
    def native(self) -> tuple[Frame, ...]:
        """Those below the innermost Python frame."""
        depths = [depth for depth, frame in enumerate(self.thread.frames, 1) if frame.kind == "python"]
        return self.thread.frames[depths[-1] :] if depths else ()

    @property
    def hidden_threads(self) -> list[Thread]:
        """Those that py-spy cannot see."""
        threads = self.look.view.threads if self.look.view else ()
        return [each for each in threads if each.frames and not each.main and not _has_python(each)]


class Branch(NamedTuple):
    """One more stack for the tree."""

    locations: tuple[Location, ...]
    member: Member
    thread: str = ""  # its name, unless this is the thread that matters
    extends: bool = False  # it continues the stack that was sampled, and takes its place


class Depths:
    def __init__(self, snapshot: Snapshot, reader: Reader) -> None:
        self._snapshot = snapshot
        self._reader = reader
        self._looks = {(node.host, look.pid): look for node in snapshot.nodes for look in node.deep}

    def __bool__(self) -> bool:
        return bool(self._looks)

    def look(self, member: Member) -> DeepLook | None:
        return self._looks.get((member.host, member.process.pid or 0))

    def sights(self, cohort: Cohort, members: Iterable[Member]) -> list[Sight]:
        if not self:
            return []
        looks = ((member, self.look(member)) for member in members)
        return [Sight(member, look, self._same_thread(cohort.thread, look)) for member, look in looks if look]

    def _same_thread(self, sampled: Thread, look: DeepLook) -> Thread:
        threads = filter(_has_python, look.view.threads if look.view else ())
        named = [each for each in threads if each.main == sampled.main and (each.main or each.name == sampled.name)]
        return max(named, key=lambda each: self._lines(each) == self._lines(sampled), default=sampled)

    def _lines(self, thread: Thread) -> list[Hashable]:
        return [self._reader.key(frame) for frame in thread.frames if frame.kind == "python"]

    def refine(self, cohorts: list[Cohort]) -> list[Cohort]:
        """All classes whose Python frames leave the wait open learn from native frames, or none does."""
        alike = sides(filter(_is_open, cohorts), lambda cohort: (cohort.state, cohort.place)) if self else []
        refined = [self._refined(side) for side in alike]
        if not refined or not all(refined):
            return cohorts
        settled = [cohort for cohort in cohorts if not _is_open(cohort)]
        return sorted(
            settled + [cohort for side in refined for cohort in side], key=lambda cohort: cohort.first.order()
        )

    def _refined(self, side: list[Cohort]) -> list[Cohort]:
        """Empty if the looks do not tell what the class does."""
        found = {
            id(sight.member): (self._activity(cohort, sight), _is_off_device(cohort, sight))
            for cohort in side
            for sight in self.sights(cohort, cohort.members)
            if sight.native and self._lines(sight.thread) == self._lines(cohort.thread)
        }
        if len(found) == len(members_of(side)):
            return [part for cohort in side for part in _split(cohort, found)]
        activities = {activity for activity, _ in found.values()}
        if len(activities) != 1:
            return []
        # One rank may speak for those that wait like it. Trouble of its own, such as a lock, says nothing of them.
        activity = activities.pop()
        return [cohort.narrowed(cohort.members, activity) for cohort in side] if activity.waits else side

    def _activity(self, cohort: Cohort, sight: Sight) -> Activity:
        native, known = self._reader.activity(replace(sight.thread, frames=sight.native, variables=())), cohort.activity
        if native.waits:
            return Activity(native.state, known.depth, operation=native.operation)
        if native.block and not known.block:
            return replace(known, state=known.state if known.role == "task" else native.block, block=native.block)
        return known

    def stack(self, cohort: Cohort, member: Member) -> tuple[Location, ...]:
        """All that is known of the thread that matters."""
        for sight in self.sights(cohort, [member]):
            return self._locate(sight.thread.frames + sight.look.device)
        return self._reader.locations(cohort.thread)

    def branches(self, part: Part, all_threads: bool) -> Iterator[Branch]:
        """Native frames between Python ones would fork the tree, so only those below are grafted on."""
        for sight in self.sights(part.cohort, part.members):
            if sight.native or sight.look.device:
                device = (_ON_THE_GPU, *self._locate(sight.look.device)) if sight.look.device else ()
                extends = sight.python == part.cohort.thread.frames
                yield Branch(self._locate(sight.python + sight.native) + device, sight.member, extends=extends)
            if all_threads:
                for thread in dict.fromkeys(sight.hidden_threads):
                    yield Branch(self._locate(thread.frames), sight.member, thread.name or "unnamed")

    def helper_stacks(self, cohort: Cohort, member: Member) -> Iterator[HelperStack]:
        for thread in (thread for sight in self.sights(cohort, [member]) for thread in sight.hidden_threads):
            state = self._reader.activity(thread).state
            yield HelperStack(
                f"thread {thread.name}", STATES[state].phrase, self._locate(thread.frames), state is State.IDLE
            )

    def details(self, cohort: Cohort, member: Member, suspect: bool) -> Iterator[Detail]:
        for sight in self.sights(cohort, [member]):
            if suspect and (named := [frame for frame in sight.native if frame.function != "??"]):
                yield Detail(f"in native code: {' > '.join(frame.function for frame in named[-3:])}")
            if sight.look.kernels is not None:
                whose = f"the GPU of {subject(who([member]))}"
                yield Detail(f"{whose} runs {listing(list(dict.fromkeys(sight.look.kernels))) or 'no kernel'}")

    def problems(self) -> list[Problem]:
        members = defaultdict(list)
        for member in (
            Member(node.host, each) for node in self._snapshot.nodes if node.deep for each in node.processes
        ):
            if look := self.look(member):
                for reason in look.problems:
                    members[reason].append(member)
        return [
            Problem(reason, who(some).ranks, fold_hosts(member.host for member in some))
            for reason, some in sorted(members.items())
        ]

    def _locate(self, frames: tuple[Frame, ...]) -> tuple[Location, ...]:
        return tuple(map(self._reader.locate, frames))


def _has_python(thread: Thread) -> bool:
    return any(frame.kind == "python" for frame in thread.frames)


def _is_open(cohort: Cohort) -> bool:
    """It is parked, and not known to wait for a peer or the device."""
    settled = cohort.state in OBSERVED - {State.UNKNOWN} or State.DISK_WAIT in (cohort.state, cohort.activity.block)
    parked = cohort.motion != "moving" and _has_python(cohort.thread)
    return parked and not (settled or cohort.activity.waits or cohort.state is State.EXITING)


def _is_off_device(cohort: Cohort, sight: Sight) -> bool:
    """A thread that runs may be between two calls into the driver, and a stack all in libc may be cut short."""
    libraries = [frame.file for frame in sight.native if not frame.file.startswith(("libc.", "libc-", "libpthread"))]
    return cohort.motion == "still" and bool(libraries) and not any(map(_DRIVES_GPUS.search, libraries))


def _split(cohort: Cohort, found: dict[int, tuple[Activity, bool]]) -> list[Cohort]:
    members = defaultdict(list)
    for member in cohort.members:
        members[found[id(member)]].append(member)
    return [cohort.narrowed(some, *reading) for reading, some in members.items()]
