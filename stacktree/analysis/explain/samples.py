"""The classes and locals of the earlier samples, for a reader who steps back through them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterator
from itertools import pairwise
from typing import NamedTuple

from stacktree.analysis.explain.classes import Classified, lowest_member
from stacktree.analysis.explain.locals import differing_locals, differing_names, read_columns
from stacktree.analysis.explain.tree import traces_of
from stacktree.analysis.explain.verdict import reference
from stacktree.analysis.observe.activity import Activity
from stacktree.analysis.observe.case import Case
from stacktree.analysis.observe.cohorts import Cohort, CohortPart
from stacktree.analysis.observe.motion import ThreadSample
from stacktree.analysis.observe.variables import locals_beside
from stacktree.model.ranks import Members
from stacktree.model.report import EarlierSample, RankClass
from stacktree.model.states import State


class _PartInSample(NamedTuple):
    """Some ranks in one sample."""

    part: CohortPart
    thread_sample: ThreadSample
    activity: Activity
    suspect: bool


def earlier_samples(case: Case, last: list[Classified], all_threads: bool) -> tuple[EarlierSample, ...]:
    """Return the samples before the last change in the job. A hung job has none, so it pays nothing."""
    first_unchanged = max((_last_change(case, cohort) for cohort in case.cohorts), default=0)
    return tuple(_sample(case, last, number, all_threads) for number in range(first_unchanged))


def _last_change(case: Case, cohort: Cohort) -> int:
    """Return the number of the first sample from which the cohort's place, locals and condition stay the same."""
    if not cohort.thread_samples:
        return 0
    if cohort.thread_samples[-1].sample.view.condition != cohort.view.condition:  # it has ended since
        return cohort.thread_samples[-1].number + 1
    for old, new in reversed(list(pairwise(cohort.thread_samples))):
        if case.reader.place(old.thread) != case.reader.place(new.thread):
            return new.number
        if old.sample.locals_of(old.position) != new.sample.locals_of(new.position):
            return new.number
    return 0


def _sample(case: Case, last: list[Classified], number: int, all_threads: bool) -> EarlierSample:
    alike: dict[Hashable, list[_PartInSample]] = defaultdict(list)
    without_stacks = []
    for classified in last:
        if not classified.rank_class.frames:
            without_stacks.append(classified)
            continue
        for seen in _parts_in_sample(case, classified, number):
            alike[_class_key(case, seen)].append(seen)

    classes = [_classify(case, parts) for parts in alike.values()] + without_stacks
    classes.sort(key=lambda classified: (not classified.rank_class.suspect, -len(classified.rank_class.members)))
    return EarlierSample(
        number,
        tuple(classified.rank_class for classified in classes),
        tuple(trace for trace in traces_of(case, classes, all_threads) if number in trace.samples),
        differing_locals(classified.columns for classified in classes),
    )


def _parts_in_sample(case: Case, classified: Classified, number: int) -> Iterator[_PartInSample]:
    """Yield the parts of a class that could be read in that sample."""
    for part in classified.parts:
        for thread_sample in part.cohort.thread_samples:
            if thread_sample.number == number:
                activity = _activity(case, part.cohort, thread_sample)
                yield _PartInSample(part, thread_sample, activity, classified.rank_class.suspect)


def _activity(case: Case, cohort: Cohort, thread_sample: ThreadSample) -> Activity:
    """Return what the cohort did then. Where it has not moved since, the whole window tells more than one sample."""
    same_condition = thread_sample.sample.view.condition == cohort.view.condition
    if same_condition and case.reader.place(thread_sample.thread) == cohort.place:
        return cohort.activity
    activity = case.reader.activity(thread_sample.thread)
    return Activity(State.RUNNING, activity.depth) if activity.role == "unknown" else activity


def _class_key(case: Case, seen: _PartInSample) -> Hashable:
    """Return what the ranks of one class share. As in the last sample, the line of a running rank does not count."""
    place = () if seen.activity.state is State.RUNNING else case.reader.place(seen.thread_sample.thread)
    return seen.suspect, seen.activity.label, place


def _classify(case: Case, parts: list[_PartInSample]) -> Classified:
    reader = case.reader
    first = min(parts, key=lambda seen: lowest_member(seen.part).order())
    member = lowest_member(first.part)
    # The cohort's thread sample has the stack that all share, but another member's values.
    own = first.thread_sample._replace(sample=member.process.samples[first.thread_sample.number])
    columns = read_columns(((seen.thread_sample, seen.part.members) for seen in parts), reader)
    frames = reader.locations(own.thread)
    site = reader.site(own.thread)
    rank_class = RankClass(
        members=Members.union(seen.part.who for seen in parts),
        state=first.activity.state,
        label=first.activity.label,
        suspect=first.suspect,
        representative=reference(member),
        frames=frames,
        site=None if site is None else frames[site],
        locals=locals_beside(own, site, reader, omit=differing_names(columns)),
    )
    return Classified(rank_class, [seen.part for seen in parts], columns)
