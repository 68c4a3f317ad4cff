"""Equivalence classes: the ranks that do the same thing at the same place, and one to look at for each."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterator
from itertools import chain
from typing import NamedTuple

import msgspec

from stacktree.analysis.explain.commands import native_stack
from stacktree.analysis.explain.conclusion import Conclusion
from stacktree.analysis.explain.locals import Columns, differing_names, odd_values, read_columns
from stacktree.analysis.explain.verdict import reference
from stacktree.analysis.observe.case import Case
from stacktree.analysis.observe.cohorts import Cohort, CohortPart, PlacedProcess, who
from stacktree.analysis.observe.helpers import Helper, awaited, children_of, threads_of
from stacktree.analysis.observe.motion import ThreadSample
from stacktree.analysis.observe.variables import locals_beside
from stacktree.analysis.rules.states import STATES
from stacktree.model.ranks import Members, RankSet
from stacktree.model.report import Detail, HelperStack, RankClass
from stacktree.model.states import State

_HELPERS_SHOWN = 2
_DETAILED_CLASSES = 200  # only these get threads, children and remarks


class Classified(NamedTuple):
    """A class, with the processes that it was made from."""

    rank_class: RankClass
    parts: list[CohortPart]
    columns: Columns  # its members' locals


class _Alike(NamedTuple):
    suspect: bool
    members: Members
    parts: list[CohortPart]


def classify(case: Case, conclusion: Conclusion) -> list[Classified]:
    """Return the job's classes: the suspects first, then the largest."""
    classes = []
    for index, alike in enumerate(_alike_ranks(case, conclusion)):
        classified = _classified(case, alike)
        if index < _DETAILED_CLASSES:
            classified = classified._replace(rank_class=_with_details(case, classified))
        classes.append(classified)
    for rank_class in _classes_without_a_process(case, conclusion):
        classes.append(Classified(rank_class, parts=[], columns={}))
    return sorted(classes, key=lambda classified: not classified.rank_class.suspect)


def _alike_ranks(case: Case, conclusion: Conclusion) -> list[_Alike]:
    suspects = {id(member.process) for member in conclusion.suspects}
    parts_of: dict[tuple[bool, Hashable], list[CohortPart]] = defaultdict(list)
    for cohort in case.cohorts:
        for suspect, part in _split_off_suspects(cohort, suspects):
            parts_of[suspect, _class_key(cohort)].append(part)
    found = []
    for (suspect, _), parts in parts_of.items():
        found.append(_Alike(suspect, Members.union(part.who for part in parts), parts))
    return sorted(found, key=lambda alike: (not alike.suspect, -len(alike.members), alike.members.order()))


def _split_off_suspects(cohort: Cohort, suspects: set[int]) -> list[tuple[bool, CohortPart]]:
    """Return the cohort in one part or two, each with whether it is suspect. `suspects` holds ids of processes."""
    whole = CohortPart(cohort, cohort.members, cohort.who)
    if not suspects:
        return [(False, whole)]
    suspected = [member for member in cohort.members if id(member.process) in suspects]
    if not suspected:
        return [(False, whole)]
    if len(suspected) == len(cohort):
        return [(True, whole)]
    others = [member for member in cohort.members if id(member.process) not in suspects]
    return [(True, CohortPart(cohort, suspected, who(suspected))), (False, CohortPart(cohort, others, who(others)))]


def _class_key(cohort: Cohort) -> Hashable:
    """Return what the cohorts of one class share.

    The line that a running rank was last seen at is chance, so only its outermost function counts.
    """
    if cohort.state is State.RUNNING and cohort.motion == "moving":
        outermost_function = cohort.place[0][:2] if cohort.place else ()
        return cohort.state, outermost_function
    return cohort.state, cohort.activity.label, cohort.place


def _classified(case: Case, alike: _Alike) -> Classified:
    suspect, members, parts = alike
    cohort, member = _representative(parts)
    rank_class = RankClass(
        members=members,
        state=cohort.state,
        label=cohort.activity.label,
        suspect=suspect,
        representative=reference(member),
        frames=case.deep_looks.stack(cohort, member),
        site=case.site(cohort),
    )
    last_seen = ((part.cohort.thread_samples[-1], part.members) for part in parts if part.cohort.thread_samples)
    return Classified(rank_class, parts, read_columns(last_seen, case.reader))


def _with_details(case: Case, classified: Classified) -> RankClass:
    """Return the class with its locals, remarks, threads, children and command."""
    rank_class, parts, columns = classified
    cohort, member = _representative(parts)
    if not cohort.thread_samples:
        return rank_class
    _, number, position = cohort.thread_samples[-1]
    thread_sample = ThreadSample(member.process.samples[number], number, position)

    details: list[Detail] = []
    if rank_class.suspect:
        details += _suspect_details(case, cohort, member)
    details += case.deep_looks.details(cohort, member, rank_class.suspect)
    details += case.gpus.details(chain.from_iterable(part.members for part in parts))
    # The values of ranks that move differ by chance.
    if all(part.cohort.motion != "moving" for part in parts):
        details += odd_values(columns)

    threads = [_helper_stack(case, helper) for helper in threads_of(case, cohort, member)]
    threads += case.deep_looks.helper_stacks(cohort, member)
    command = ""
    if cohort.wait_status != "out":
        command = str(native_stack(case.snapshot.job, member.host, member.process.pid))
    return msgspec.structs.replace(
        rank_class,
        locals=locals_beside(
            thread_sample, case.reader.site(cohort.thread), case.reader, omit=differing_names(columns)
        ),
        details=tuple(details),
        threads=tuple(threads),
        children=tuple(_helper_stack(case, helper) for helper in children_of(case, member)),
        command=command,
    )


def _representative(parts: list[CohortPart]) -> tuple[Cohort, PlacedProcess]:
    """Return the lowest rank, and its cohort."""
    part = min(parts, key=lambda part: lowest_member(part).order())
    return part.cohort, lowest_member(part)


def lowest_member(part: CohortPart) -> PlacedProcess:
    if part.members is part.cohort.members:
        return part.cohort.first  # which is known without a search
    return min(part.members, key=PlacedProcess.order)


def _suspect_details(case: Case, cohort: Cohort, member: PlacedProcess) -> Iterator[Detail]:
    """Yield what a suspect waits for: its threads and workers, or the call that blocks it."""
    helpers = awaited(case, cohort, member)
    for helper in helpers[:_HELPERS_SHOWN]:
        yield _helper_detail(case, cohort, helper)
    if len(helpers) > _HELPERS_SHOWN:
        yield Detail(f"and {len(helpers) - _HELPERS_SHOWN} more threads or child processes that are not idle")

    thread = cohort.thread
    if cohort.activity.block is State.DISK_WAIT and thread.wchan:
        yield Detail(f"in the kernel's {thread.wchan}, where no signal can reach it")
    elif not helpers:
        yield from _what_blocks_the_task(case, cohort)

    has_main_thread = any(other.main for other in cohort.view.threads)
    if has_main_thread and not thread.main:
        yield Detail(f"on thread {thread.name}" if thread.name else "on an unnamed thread")


def _what_blocks_the_task(case: Case, cohort: Cohort) -> list[Detail]:
    activity = cohort.activity
    if activity.role != "task" or not activity.block:
        return []
    phrase = STATES[activity.block].phrase
    innermost = case.reader.locations(cohort.thread)[-1]
    if innermost == case.site(cohort):
        return [Detail(phrase)]
    return [Detail(f"{phrase} in", innermost)]


def _helper_detail(case: Case, cohort: Cohort, helper: Helper) -> Detail:
    thread = helper.thread_sample.thread
    doing = "holds the GIL" if cohort.gil_holder else f"is {helper.doing}"
    site = case.reader.site(thread)
    location = None if site is None else case.reader.locate(thread.frames[site])
    # A forked worker has a copy of the rank's counters, which says nothing of the worker.
    omitted = case.reader.rules.counters if helper.pid else ()
    return Detail(f"{helper.name} {doing}", location, locals_beside(helper.thread_sample, site, case.reader, omitted))


def _helper_stack(case: Case, helper: Helper) -> HelperStack:
    return HelperStack(helper.name, helper.doing, case.reader.locations(helper.thread_sample.thread), helper.idle)


def _classes_without_a_process(case: Case, conclusion: Conclusion) -> Iterator[RankClass]:
    roll, suspects = case.roll, conclusion.absent
    if dead := RankSet.union([*roll.vanished.values(), roll.missing]):
        yield RankClass(members=Members(dead), state=State.DEAD, label="missing", suspect=dead <= suspects)
    if unreached := roll.unreached:
        yield RankClass(
            members=Members(unreached), state=State.UNREACHED, label="unreached", suspect=unreached <= suspects
        )
    named_by_records = suspects & roll.not_asked
    if case.cohorts and named_by_records:
        yield RankClass(members=Members(named_by_records), state=State.UNREADABLE, label="no stack", suspect=True)
