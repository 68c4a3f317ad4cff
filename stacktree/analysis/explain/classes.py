"""Equivalence classes: the ranks that do the same thing at the same place, and one to look at for each."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterator
from typing import NamedTuple

import msgspec

from stacktree.analysis.explain.commands import native_stack
from stacktree.analysis.explain.conclusion import Conclusion
from stacktree.analysis.explain.locals import Columns, differing_names, odd_values, read_columns
from stacktree.analysis.explain.verdict import reference
from stacktree.analysis.observe.case import Case
from stacktree.analysis.observe.cohorts import Cohort, Member, Part, who
from stacktree.analysis.observe.helpers import Helper, awaited, children_of, threads_of
from stacktree.analysis.observe.motion import Glimpse
from stacktree.analysis.observe.variables import locals_beside
from stacktree.analysis.rules.states import STATES
from stacktree.model.ranks import Members, RankSet
from stacktree.model.report import Detail, RankClass, Strand

_HELPERS_SHOWN = 2
_DETAILED = 200  # classes that get threads, children and remarks


class Classified(NamedTuple):
    rank_class: RankClass
    parts: list[Part]
    columns: Columns  # its members' locals


def classify(case: Case, conclusion: Conclusion) -> list[Classified]:
    accused = {id(member.process) for member in conclusion.suspects}
    alike: dict[tuple[bool, Hashable], list[Part]] = defaultdict(list)
    for cohort in case.cohorts:
        guilty = [member for member in cohort.members if id(member.process) in accused] if accused else []
        if len(guilty) in (0, len(cohort)):
            alike[bool(guilty), _likeness(cohort)].append(Part(cohort, cohort.members, cohort.who))
            continue
        innocent = [member for member in cohort.members if id(member.process) not in accused]
        alike[True, _likeness(cohort)].append(Part(cohort, guilty, who(guilty)))
        alike[False, _likeness(cohort)].append(Part(cohort, innocent, who(innocent)))
    rows = [(suspect, Members.union(part.who for part in parts), parts) for (suspect, _), parts in alike.items()]
    rows.sort(key=lambda row: (not row[0], -len(row[1]), row[1].order()))
    found = [_classified(case, *row) for row in rows]
    for index, classified in enumerate(found[:_DETAILED]):
        found[index] = classified._replace(rank_class=_detailed(case, classified))
    return sorted([*found, *_absent(case, conclusion)], key=lambda each: not each.rank_class.suspect)


def _likeness(cohort: Cohort) -> Hashable:
    """The line that a running rank was last seen at is chance, so running ranks are alike."""
    if cohort.state == "running" and cohort.motion == "moving":
        return cohort.state, cohort.place[:1] and cohort.place[0][:2]
    return cohort.state, cohort.activity.label, cohort.place


def _classified(case: Case, suspect: bool, members: Members, parts: list[Part]) -> Classified:
    cohort, member = _representative(parts)
    rank_class = RankClass(
        members=members,
        state=cohort.state,
        label=cohort.activity.label,
        suspect=suspect,
        representative=reference(member),
        frames=case.depths.stack(cohort, member),
        site=case.site(cohort),
    )
    last_seen = ((part.cohort.glimpses[-1], part.members) for part in parts if part.cohort.glimpses)
    return Classified(rank_class, parts, read_columns(last_seen, case.reader))


def _detailed(case: Case, found: Classified) -> RankClass:
    cohort, member = _representative(found.parts)
    if not cohort.glimpses:
        return found.rank_class
    _, number, position = cohort.glimpses[-1]
    glimpse = Glimpse(member.process.samples[number], number, position)
    # The values of ranks that move differ by chance.
    parked = all(part.cohort.motion != "moving" for part in found.parts)
    return msgspec.structs.replace(
        found.rank_class,
        locals=locals_beside(glimpse, case.reader.site(cohort.thread), case.reader, differing_names(found.columns)),
        details=(
            *(_details(case, cohort, member) if found.rank_class.suspect else ()),
            *case.depths.details(cohort, member, found.rank_class.suspect),
            *case.gpus.details(each for part in found.parts for each in part.members),
            *(odd_values(found.columns) if parked else ()),
        ),
        threads=(
            *(_strand(case, helper) for helper in threads_of(case, cohort, member)),
            *case.depths.strands(cohort, member),
        ),
        children=tuple(_strand(case, helper) for helper in children_of(case, member)),
        command="" if cohort.stance == "out" else native_stack(case.snapshot.job, member.host, member.process.pid),
    )


def _representative(parts: list[Part]) -> tuple[Cohort, Member]:
    """The lowest rank."""
    firsts = (
        (part.cohort, part.cohort.first if part.members is part.cohort.members else min(part.members, key=Member.order))
        for part in parts
    )
    return min(firsts, key=lambda each: each[1].order())


def _details(case: Case, cohort: Cohort, member: Member) -> Iterator[Detail]:
    helpers = awaited(case, cohort, member)
    for helper in helpers[:_HELPERS_SHOWN]:
        thread = helper.glimpse.thread
        site = case.reader.site(thread)
        yield Detail(
            f"{helper.name} holds the GIL" if cohort.gil_holder else f"{helper.name} is {helper.doing}",
            None if site is None else case.reader.locate(thread.frames[site]),
            locals_beside(helper.glimpse, site, case.reader, case.reader.rules.counters if helper.pid else ()),
        )
    if len(helpers) > _HELPERS_SHOWN:
        yield Detail(f"and {len(helpers) - _HELPERS_SHOWN} more threads or children that are not idle")
    if cohort.activity.block == "disk-wait" and cohort.thread.wchan:
        yield Detail(f"in the kernel's {cohort.thread.wchan}, where no signal can reach it")
    elif not helpers and cohort.activity.role == "task" and cohort.activity.block:
        leaf, phrase = case.reader.locations(cohort.thread)[-1], STATES[cohort.activity.block].phrase
        yield Detail(phrase) if leaf == case.site(cohort) else Detail(f"{phrase} in", leaf)
    if cohort.glimpses and not cohort.thread.main and any(thread.main for thread in cohort.view.threads):
        yield Detail(f"on thread {cohort.thread.name}" if cohort.thread.name else "on an unnamed thread")


def _strand(case: Case, helper: Helper) -> Strand:
    return Strand(helper.name, helper.doing, case.reader.locations(helper.glimpse.thread), helper.idle)


def _absent(case: Case, conclusion: Conclusion) -> Iterator[Classified]:
    roll = case.roll
    for state, ranks in (
        ("dead", RankSet.union([*roll.vanished.values(), roll.missing])),
        ("unreached", roll.unreached),
    ):
        if ranks:
            label = "missing" if state == "dead" else state
            yield Classified(
                RankClass(members=Members(ranks), state=state, label=label, suspect=ranks <= conclusion.absent), [], {}
            )
    if case.cohorts and (unseen := conclusion.absent & roll.not_asked):  # named by a log or a recorder
        yield Classified(RankClass(members=Members(unseen), state="unreadable", label="no stack", suspect=True), [], {})
