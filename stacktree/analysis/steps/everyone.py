"""No rank is provably holding up another. These steps say what can be said, and no more."""

from __future__ import annotations

from stacktree.analysis.observe.case import Case, Finding
from stacktree.analysis.observe.cohorts import Group, members_of, sides, size, who_in
from stacktree.analysis.observe.helpers import awaited
from stacktree.analysis.rules.states import POINT_TO_POINT
from stacktree.analysis.waitgraph import WaitGraph
from stacktree.util.words import brief_hosts, says, sentence, subject

_FORM_SUBGROUPS = ("new_group", "new_subgroups", "new_subgroups_by_enumeration", "split_group")


def all_blocked(case: Case) -> Finding | None:
    groups = case.having("waiting", "unsure", "elsewhere")
    if not groups or not all(_blocked(case, group) for group in groups):
        return None
    alike = sides(groups, lambda group: (group.state, group.activity.block, group.polls))
    if len(alike) > 1:
        return None
    # A healthy job may sleep, and polling may be a wait for something outside it.
    weak = any(group.activity.block == "sleep" for group in groups) or case.sample_count < 2
    leaving = groups[0].state == "exiting"
    return Finding(
        kind="exiting" if leaving else "all-blocked",
        status=case.hung_if(False),
        confidence="low" if weak or case.partial else "medium",
        summary=sentence(f"{case.describe(groups)}{'; nobody is communicating' if size(groups) > 1 else ''}"),
        suspects=members_of(groups),
        evidence=["No rank waits for a peer, so look for something that they all depend on."] * (size(groups) > 1),
    )


def _blocked(case: Case, group: Group) -> bool:
    return group.stance == "elsewhere" and not _at_work(case, group)


def _at_work(case: Case, group: Group) -> bool:
    return group.motion in ("moving", "busy") or any(helper.works for helper in awaited(case, group, group.first))


def all_waiting(case: Case) -> Finding | None:
    waiters = case.having("waiting")
    on_gpu = [group for group in case.having("unsure") if group.first.process.gpu_runtime or waiters]
    groups = waiters + on_gpu
    if not groups or size(groups) < size(case.having("waiting", "unsure", "elsewhere")):
        return None
    if all(group.state == "rendezvous" for group in groups):
        return _rendezvous(case, groups)
    graph, odd = WaitGraph(case), _minority(groups)
    if any(group.state in POINT_TO_POINT for group in groups):
        odd = []  # the stages of a pipeline differ in any case
    evidence = ["Every rank that was seen is waiting, so stacks cannot tell which one is at fault."]
    if odd:
        evidence.append(sentence(f"{says(who_in(odd), 'waits', 'wait')} at another line than the rest: only a hint"))
    elif odd := _asleep_among_spinners(groups):
        asleep = says(who_in(odd), "sleeps", "sleep")
        evidence.append(sentence(f"{asleep} where the rest spin, perhaps in another call of that line: only a hint"))
    if pairs := [rank for rank in graph.edges if graph.meets(rank)][:2]:
        evidence.append(sentence(f"a send has met its receive, so the transfer itself is slow: {graph.tell(pairs)}"))
    if any(group.motion == "polling" and not group.may_use_gpu for group in waiters):
        evidence.append("The waiting threads wake up, as they would if one call ended and the next began.")
    if case.roll.not_asked:
        evidence.append(f"They may be waiting for {subject(case.roll.not_asked)}, not seen here.")
    return Finding(
        kind="all-waiting",
        status=case.hung_if(False) if all(map(_provably_parked, groups)) else "unknown",
        confidence="low",
        summary=sentence(f"{case.describe(groups)}; stacks cannot tell why"),
        suspects=members_of(odd),
        evidence=evidence,
        waits=graph.waits(),
    )


def _asleep_among_spinners(groups: list[Group]) -> list[Group]:
    asleep, spinning = ([group for group in groups if group.motion == motion] for motion in ("still", "busy"))
    return asleep if size(asleep) < size(spinning) and len(sides(groups)) == 1 else []


def _provably_parked(group: Group) -> bool:
    """A thread that runs may be passing through one call again and again, unless a counter says otherwise."""
    return group.motion == "still" or group.shows_counter


def _rendezvous(case: Case, groups: list[Group]) -> Finding:
    unseen, empty = case.roll.not_asked, case.roll.empty_hosts
    if empty and case.snapshot.job.whole:
        return Finding(
            kind="rendezvous",
            status=case.hung_if(False),
            confidence="medium",
            summary=sentence(f"{case.describe(groups)}, and nothing has started on {brief_hosts(empty)}"),
            hosts=empty,
            evidence=[f"No launcher or rank runs on {brief_hosts(empty)}, though the job has a place there."],
        )
    if not unseen and all(group.activity.operation in _FORM_SUBGROUPS for group in groups):
        return _subgroups(case, groups)
    return Finding(
        kind="rendezvous",
        status=case.hung_if(False),
        confidence="low",
        summary=sentence(f"{case.describe(groups)}, which has not completed"),
        evidence=[
            f"They may be waiting for {subject(unseen)}, not seen here."
            if unseen
            else "No rank is seen to be missing, so they may not reach one another or may disagree on the world size."
        ],
    )


def _subgroups(case: Case, groups: list[Group]) -> Finding:
    """The world has formed, so its address and size are right."""
    return Finding(
        kind="rendezvous",
        status=case.hung_if(False),
        confidence="low",
        summary=sentence(f"{case.describe(groups)}, which has not completed"),
        evidence=["Groups are told apart by the order of their creation, so ranks may be forming different ones."],
        advice=["Make every rank create every group, in the same order, even the groups that it is not in."],
    )


def odd_one_out(case: Case) -> Finding | None:
    """Nothing shows a wait for peers, but a few ranks are parked apart from the rest."""
    groups = case.having("waiting", "unsure", "elsewhere")
    blocked = [group for group in groups if group.activity.block and group.motion != "moving" and not group.polls]
    if any(group.advanced or group.motion == "moving" for group in groups if not group.polls):
        return None
    odd = blocked if 0 < len(blocked) < len(groups) else _minority(groups)
    if not odd:
        return None
    apart = set(odd)
    rest = [group for group in groups if group not in apart]
    return Finding(
        kind="straggler",
        status=case.hung_if(False),
        confidence="low",
        summary=sentence(f"{case.describe(odd)}, while {case.describe(rest)}"),
        suspects=members_of(odd),
        evidence=[
            "No rank is seen to wait for a peer, but the others may do so in a call that has no frame.",
            *_parting(case, odd[0], sides(rest)[0]),
        ],
    )


def _parting(case: Case, odd: Group, rest: list[Group]) -> list[str]:
    """Stacks that differ only within a library are shown at the same line of the user's."""
    forks = (depth for depth, (one, other) in enumerate(zip(odd.place, rest[0].place, strict=False)) if one != other)
    if case.site(odd) != case.site(rest[0]) or (depth := next(forks, None)) is None:
        return []
    here, there = (case.reader.locate(group.thread.frames[depth]).place() for group in (odd, rest[0]))
    return [f"The stacks part at {here} on {subject(odd.who)} and {there} on {subject(who_in(rest))}."]


def nothing_stands_out(case: Case) -> Finding:
    groups = case.having("waiting", "unsure", "elsewhere") or case.groups
    computing = any(_at_work(case, group) for group in groups)
    return Finding(
        kind="none",
        status="unknown",
        confidence="low",
        summary=sentence(f"no rank stands out: {case.describe(groups)}") if groups else "There are no stacks.",
        evidence=["Ranks are at work, as in a long step, and none was seen to finish one."] * computing,
    )


def _minority(groups: list[Group]) -> list[Group]:
    largest, *rest = sides(groups) or [[]]
    return [group for side in rest for group in side] if 2 * size(largest) > size(groups) else []
