"""The classes and locals of the earlier samples, for a reader who steps back through them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable
from itertools import pairwise
from typing import NamedTuple

from stacktree.analysis.explain.classes import Classified
from stacktree.analysis.explain.locals import Columns, differing_locals, differing_names, read_columns
from stacktree.analysis.explain.tree import traces_of
from stacktree.analysis.observe.activity import Activity
from stacktree.analysis.observe.case import Case
from stacktree.analysis.observe.cohorts import Cohort, Member, Part
from stacktree.analysis.observe.motion import Glimpse
from stacktree.analysis.observe.variables import locals_beside
from stacktree.model.ranks import Members
from stacktree.model.report import EarlierSample, ProcessRef, RankClass


class _Seen(NamedTuple):
    """Some ranks in one sample."""

    part: Part
    glimpse: Glimpse
    activity: Activity
    suspect: bool


def earlier_samples(case: Case, last: list[Classified], all_threads: bool) -> tuple[EarlierSample, ...]:
    """Return the samples before the last change in the job. A hung job has none, so it pays nothing."""
    settled = max((_last_change(case, cohort) for cohort in case.cohorts), default=0)
    return tuple(_sample(case, last, number, all_threads) for number in range(settled))


def _last_change(case: Case, cohort: Cohort) -> int:
    """Return the number of the first sample from which the cohort's place, locals and condition stay the same."""
    if not cohort.glimpses:
        return 0
    if cohort.glimpses[-1].sample.view.condition != cohort.view.condition:  # it has ended since
        return cohort.glimpses[-1].number + 1
    for old, new in reversed(list(pairwise(cohort.glimpses))):
        if case.reader.place(old.thread) != case.reader.place(new.thread):
            return new.number
        if old.sample.locals_of(old.position) != new.sample.locals_of(new.position):
            return new.number
    return 0


def _sample(case: Case, last: list[Classified], number: int, all_threads: bool) -> EarlierSample:
    alike: dict[Hashable, list[_Seen]] = defaultdict(list)
    without_stacks = []
    for classified in last:
        if not classified.rank_class.frames:
            without_stacks.append(classified)
            continue
        for part in classified.parts:
            # Ranks that could not be read in this sample are in none of its classes.
            if glimpse := next((glimpse for glimpse in part.cohort.glimpses if glimpse.number == number), None):
                seen = _Seen(part, glimpse, _activity(case, part.cohort, glimpse), classified.rank_class.suspect)
                alike[_likeness(case, seen)].append(seen)

    classes = [*(_classify(case, sightings) for sightings in alike.values()), *without_stacks]
    classes.sort(key=lambda classified: (not classified.rank_class.suspect, -len(classified.rank_class.members)))
    return EarlierSample(
        number,
        tuple(classified.rank_class for classified in classes),
        tuple(trace for trace in traces_of(case, classes, all_threads) if number in trace.samples),
        differing_locals(classified.columns for classified in classes),
    )


def _activity(case: Case, cohort: Cohort, glimpse: Glimpse) -> Activity:
    """Return what the cohort did then. Where it has not moved since, the whole window tells more than one sample."""
    same_condition = glimpse.sample.view.condition == cohort.view.condition
    if same_condition and case.reader.place(glimpse.thread) == cohort.place:
        return cohort.activity
    activity = case.reader.activity(glimpse.thread)
    return Activity("running", activity.depth) if activity.role == "unknown" else activity


def _likeness(case: Case, seen: _Seen) -> Hashable:
    """As in the last sample, running ranks are alike at whatever line they are."""
    place = () if seen.activity.state == "running" else case.reader.place(seen.glimpse.thread)
    return seen.suspect, seen.activity.label, place


def _classify(case: Case, sightings: list[_Seen]) -> Classified:
    reader = case.reader
    firsts = [(min(seen.part.members, key=Member.order), seen) for seen in sightings]
    member, (_, shared, activity, suspect) = min(firsts, key=lambda first: first[0].order())
    process = member.process
    own = Glimpse(process.samples[shared.number], shared.number, shared.position)
    columns: Columns = read_columns(((seen.glimpse, seen.part.members) for seen in sightings), reader)
    frames = reader.locations(own.thread)
    site = reader.site(own.thread)
    rank_class = RankClass(
        members=Members.union(seen.part.who for seen in sightings),
        state=activity.state,
        label=activity.label,
        suspect=suspect,
        representative=ProcessRef(process.rank, member.host, process.pid, process.label),
        frames=frames,
        site=None if site is None else frames[site],
        locals=locals_beside(own, site, reader, omit=differing_names(columns)),
    )
    return Classified(rank_class, [seen.part for seen in sightings], columns)
