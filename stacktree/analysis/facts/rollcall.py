"""Facts about ranks that cannot take part, or cannot be seen: dead, stopped, unreachable or unreadable."""

from __future__ import annotations

from stacktree.analysis.facts import certainty
from stacktree.analysis.facts.certainty import HINT, PRESUMED, SHOWN
from stacktree.analysis.facts.types import Elsewhere, Facts, Fault
from stacktree.analysis.observe.case import Case, located
from stacktree.analysis.observe.cohorts import members_of, who_in
from stacktree.model.ranks import Members, RankSet
from stacktree.model.states import State
from stacktree.util.words import are, brief_hosts, says, sentence, subject


def facts(case: Case) -> Facts:
    faults = [_dead(case), _stopped(case), _unreachable(case), _never_started(case)]
    found = Facts(faults=[fault for fault in faults if fault])
    unreadable = [cohort for cohort in case.cohorts if cohort.state is State.UNREADABLE]
    unseen = Members.union((who_in(unreadable), Members(case.roll.unreached)))
    if unseen:
        found.elsewhere.append(Elsewhere(unseen, caveats=(certainty.UNREADABLE,), doing="unreadable"))
    return found


def _dead(case: Case) -> Fault | None:
    roll = case.roll
    exited = [cohort for cohort in case.cohorts if cohort.state is State.DEAD]
    absent = RankSet.union([*roll.vanished.values(), roll.missing])
    if not exited and not absent:
        return None
    lost = Members(who_in(exited).ranks | absent) if absent else who_in(exited)
    hosts = list(roll.vanished)
    evidence = [sentence(f"{subject(cohort.who)}: {cohort.view.problem or 'it has exited'}") for cohort in exited[:3]]
    if roll.vanished:
        evidence.append(f"A launcher on {brief_hosts(roll.vanished)} started ranks that are no longer there.")
    if roll.missing:
        hosts += roll.empty_hosts
        evidence.append(f"Every node of the job answered, and none runs {subject(roll.missing)}.")
    waiters = case.having("waiting")
    was_there = bool(exited or roll.vanished)
    never_came = not was_there and {cohort.state for cohort in waiters} == {State.RENDEZVOUS}
    reason = f"{says(lost, 'has', 'have')} not started" if never_came else f"{are(lost)} gone"
    if where := brief_hosts([*hosts, *(member.host for member in members_of(exited))]):
        reason += f" on {where}" if never_came else f" from {where}"
    return Fault(
        kind="rendezvous" if never_came else "dead-rank",
        certainty=SHOWN if waiters and was_there else PRESUMED,
        reason=reason,
        who=lost,
        hosts=hosts,
        stuck=HINT if not waiters else SHOWN if was_there else PRESUMED,
        evidence=evidence,
    )


def _stopped(case: Case) -> Fault | None:
    halted = [cohort for cohort in case.cohorts if cohort.state in (State.STOPPED, State.TRACED)]
    if not halted:
        return None
    members = members_of(halted)
    how = "held by a debugger" if all(cohort.state is State.TRACED for cohort in halted) else "stopped"
    return Fault(
        kind="stopped-rank",
        certainty=SHOWN if case.sample_count > 1 else PRESUMED,
        reason=f"{located(members)} {'is' if len(members) == 1 else 'are'} {how}",
        who=who_in(halted),
        stuck=SHOWN,
        evidence=[sentence(f"the kernel says that {case.describe(halted)}")],
    )


def _unreachable(case: Case) -> Fault | None:
    hosts = [node.host for node in case.roll.lost_nodes if node.reach == "silent"]
    if not hosts:
        return None
    ranks = case.roll.unreached
    reason = f"{brief_hosts(hosts)} {'does' if len(hosts) == 1 else 'do'} not answer"
    if ranks:
        reason += f", so {subject(ranks)} cannot be seen"
    evidence = [f"{brief_hosts(hosts)} stayed silent, also when asked directly."]
    others_wait = bool(case.having("waiting"))
    if others_wait and not case.having("elsewhere"):
        evidence.append("Every rank that answered is waiting.")
    return Fault(
        kind="unreachable",
        certainty=PRESUMED if others_wait else HINT,
        reason=reason,
        who=Members(ranks),
        hosts=hosts,
        stuck=PRESUMED if others_wait and not case.having("elsewhere") else HINT,
        condemns_hosts=others_wait and 2 * len(hosts) <= len(case.snapshot.nodes),
        evidence=evidence,
    )


def _never_started(case: Case) -> Fault | None:
    """Return the hosts that the launchers of the others wait for, before any rank has a number."""
    hosts = case.roll.empty_hosts
    if not hosts or not case.snapshot.job.whole or {cohort.state for cohort in case.cohorts} != {State.RENDEZVOUS}:
        return None
    return Fault(
        kind="rendezvous",
        certainty=PRESUMED,
        reason=f"nothing has started on {brief_hosts(hosts)}",
        hosts=hosts,
        evidence=[f"No launcher or rank runs on {brief_hosts(hosts)}, though the job has a place there."],
    )
