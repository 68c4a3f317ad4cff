"""Ranks that cannot take part, or cannot be seen: dead, stopped, unreachable, unreadable."""

from __future__ import annotations

from stacktree.analysis.observe.case import Case, Finding, located
from stacktree.analysis.observe.cohorts import Group, members_of, who_in
from stacktree.model.ranks import Members, RankSet
from stacktree.util.words import are, brief_hosts, says, sentence, subject, them


def dead(case: Case) -> Finding | None:
    roll, waiters = case.roll, case.having("waiting")
    corpses = [group for group in case.groups if group.state == "dead"]
    absent = RankSet.union([*roll.vanished.values(), roll.missing])
    if not (corpses or absent):
        return None
    lost = Members(who_in(corpses).ranks | absent) if absent else who_in(corpses)
    hosts = [*roll.vanished, *(roll.empty_hosts if roll.missing else ())]
    where = brief_hosts([*hosts, *(member.host for member in members_of(corpses))])
    never_came = not (corpses or roll.vanished) and {group.state for group in waiters} == {"rendezvous"}
    fate = says(lost, "has", "have") + " not started" if never_came else f"{are(lost)} gone"
    evidence = [sentence(f"{subject(group.who)}: {group.view.problem or 'it has exited'}") for group in corpses[:3]]
    if roll.vanished:
        evidence.append(f"A launcher on {brief_hosts(roll.vanished)} started ranks that are no longer there.")
    if roll.missing:
        evidence.append(f"Every node of the job answered, and none runs {subject(roll.missing)}.")
    return Finding(
        kind="rendezvous" if never_came else "dead-rank",
        status=case.hung_if(bool(waiters)),
        confidence="high" if waiters and (corpses or roll.vanished) else "medium",
        summary=sentence(
            f"{fate}{f' on {where}' if never_came and where else f' from {where}' if where else ''}{_held(case, lost)}"
        ),
        suspects=members_of(corpses),
        absent=absent,
        hosts=hosts,
        evidence=evidence,
    )


def stopped(case: Case) -> Finding | None:
    halted = [group for group in case.groups if group.state in ("stopped", "traced")]
    if not halted:
        return None
    people, members = who_in(halted), members_of(halted)
    how = "held by a debugger" if all(group.state == "traced" for group in halted) else "stopped"
    return Finding(
        kind="stopped-rank",
        status=case.hung_if(True),
        confidence="high" if case.sample_count > 1 else "medium",
        summary=sentence(f"{located(members)} {'is' if len(people) == 1 else 'are'} {how}{_held(case, people)}"),
        suspects=members,
        evidence=[sentence(f"the kernel says that {case.describe(halted)}")],
    )


def unreachable(case: Case) -> Finding | None:
    hosts = [node.host for node in case.roll.lost_nodes if node.reach == "silent"]
    if not hosts or any(_blocked_here(group) for group in case.having("elsewhere")):
        return None
    waiters, ranks = case.having("waiting"), case.roll.unreached
    all_wait = bool(waiters) and not case.having("elsewhere")
    holds = f", so {subject(ranks)} cannot be seen" if ranks else ""
    evidence = [f"{brief_hosts(hosts)} stayed silent, also when asked directly."]
    if all_wait:
        evidence.append("No rank that answered is at anything but waiting.")
    return Finding(
        kind="unreachable",
        status=case.hung_if(all_wait),
        confidence="medium" if all_wait else "low",
        summary=f"{brief_hosts(hosts)} {'does' if len(hosts) == 1 else 'do'} not answer{holds}"
        + (f"; {case.describe(waiters)}." if waiters else "."),
        absent=ranks,
        hosts=hosts,
        evidence=evidence,
    )


def unreadable(case: Case) -> Finding | None:
    """Everyone who can be seen waits, so the cause is likely among those who cannot."""
    hidden = [group for group in case.groups if group.state == "unreadable"]
    failed = [node.host for node in case.roll.lost_nodes]
    waiters = case.having("waiting")
    if not (hidden or failed) or not waiters or case.having("elsewhere", "unsure"):
        return None
    unseen = Members.union((who_in(hidden), Members(case.roll.unreached)))
    return Finding(
        kind="rendezvous" if {group.state for group in waiters} == {"rendezvous"} else "all-waiting",
        status=case.hung_if(False),
        confidence="low",
        summary=sentence(f"{case.describe(waiters)}; {subject(unseen) or brief_hosts(failed)} could not be read"),
        suspects=members_of(hidden),
        absent=case.roll.unreached,
        hosts=failed,
        evidence=["Every rank that could be read is waiting, perhaps for one that could not."],
    )


def _blocked_here(group: Group) -> bool:
    return bool(group.activity.block) and group.motion == "still"


def _held(case: Case, culprits: Members) -> str:
    """`; ranks 0,2 wait for it in all_reduce`"""
    waiters = case.having("waiting")
    if not waiters:
        return ""
    return f"; {says(who_in(waiters), 'waits', 'wait')} for {them(culprits)} in {case.operations(waiters)}"
