"""Facts about ranks that cannot take part, or cannot be seen: dead, stopped, unreachable or unreadable."""

from __future__ import annotations

from stacktree.analysis.facts import certainty
from stacktree.analysis.facts.certainty import HINT, PRESUMED, SHOWN, Certainty
from stacktree.analysis.facts.types import Elsewhere, Facts, Fault
from stacktree.analysis.observe.case import Case, located
from stacktree.analysis.observe.cohorts import Cohort, members_of, who_in
from stacktree.model.ranks import Members, RankSet
from stacktree.model.report import Kind
from stacktree.model.states import State
from stacktree.util.words import are, brief_hosts, says, sentence, subject

_MAX_DESCRIBED = 3


def facts(case: Case) -> Facts:
    faults = [_dead(case), _stopped(case), _unreachable(case), _never_started(case)]
    found = Facts(faults=[fault for fault in faults if fault])
    unreadable = [cohort for cohort in case.cohorts if cohort.state is State.UNREADABLE]
    unseen = Members.union((who_in(unreadable), Members(case.roll.unreached)))
    if unseen:
        found.elsewhere.append(Elsewhere(unseen, caveats=(certainty.UNREADABLE,), doing="unreadable"))
    return found


def _dead(case: Case) -> Fault | None:
    """Return the fault of ranks that have exited, or that no node has."""
    roll = case.roll
    exited = [cohort for cohort in case.cohorts if cohort.state is State.DEAD]
    absent = RankSet.union([*roll.vanished.values(), roll.missing])
    if not exited and not absent:
        return None
    lost = Members(who_in(exited).ranks | absent) if absent else who_in(exited)
    hosts = list(roll.vanished)
    if roll.missing:
        hosts += roll.empty_hosts
    where = brief_hosts(hosts + [member.host for member in members_of(exited)])
    kind, sure, stuck = _what_absence_means(case, were_there=bool(exited or roll.vanished))
    return Fault(
        kind=kind,
        certainty=sure,
        reason=_not_started(lost, where) if kind == "rendezvous" else _gone(lost, where),
        who=lost,
        hosts=hosts,
        stuck=stuck,
        evidence=_evidence_of_absence(case, exited),
    )


def _what_absence_means(case: Case, were_there: bool) -> tuple[Kind, Certainty, Certainty]:
    """Return the kind of hang, how sure that is, and how sure it is that the job is stuck."""
    waiters = case.having("waiting")
    if not waiters:
        return "dead-rank", PRESUMED, HINT
    if were_there:
        return "dead-rank", SHOWN, SHOWN
    if _are_in_rendezvous(waiters):
        return "rendezvous", PRESUMED, PRESUMED
    return "dead-rank", PRESUMED, PRESUMED


def _are_in_rendezvous(cohorts: list[Cohort]) -> bool:
    return {cohort.state for cohort in cohorts} == {State.RENDEZVOUS}


def _not_started(who: Members, hosts: str) -> str:
    reason = f"{says(who, 'has', 'have')} not started"
    return f"{reason} on {hosts}" if hosts else reason


def _gone(who: Members, hosts: str) -> str:
    reason = f"{are(who)} gone"
    return f"{reason} from {hosts}" if hosts else reason


def _evidence_of_absence(case: Case, exited: list[Cohort]) -> list[str]:
    roll = case.roll
    evidence = []
    for cohort in exited[:_MAX_DESCRIBED]:
        problem = cohort.view.problem or "it has exited"
        evidence.append(sentence(f"{subject(cohort.who)}: {problem}"))
    if roll.vanished:
        evidence.append(f"A launcher on {brief_hosts(roll.vanished)} started ranks that are no longer there.")
    if roll.missing:
        evidence.append(f"Every node of the job answered, and none of them runs {subject(roll.missing)}.")
    return evidence


def _stopped(case: Case) -> Fault | None:
    halted = [cohort for cohort in case.cohorts if cohort.state in (State.STOPPED, State.TRACED)]
    if not halted:
        return None
    members = members_of(halted)
    all_traced = all(cohort.state is State.TRACED for cohort in halted)
    how = "held by a debugger" if all_traced else "stopped"
    verb = "is" if len(members) == 1 else "are"
    return Fault(
        kind="stopped-rank",
        certainty=SHOWN if case.sample_count > 1 else PRESUMED,
        reason=f"{located(members)} {verb} {how}",
        who=who_in(halted),
        stuck=SHOWN,
        evidence=[sentence(f"the kernel says that {case.describe(halted)}")],
    )


def _unreachable(case: Case) -> Fault | None:
    hosts = [node.host for node in case.roll.lost_nodes if node.reach == "silent"]
    if not hosts:
        return None
    ranks = case.roll.unreached
    verb = "does" if len(hosts) == 1 else "do"
    reason = f"{brief_hosts(hosts)} {verb} not answer"
    if ranks:
        reason += f", so {subject(ranks)} cannot be seen"
    evidence = [f"{brief_hosts(hosts)} did not answer, even when asked directly."]
    others_wait = bool(case.having("waiting"))
    stuck = HINT
    if others_wait and not case.having("elsewhere"):
        stuck = PRESUMED
        evidence.append("Every rank that answered is waiting.")
    return Fault(
        kind="unreachable",
        certainty=PRESUMED if others_wait else HINT,
        reason=reason,
        who=Members(ranks),
        hosts=hosts,
        stuck=stuck,
        condemns_hosts=others_wait and 2 * len(hosts) <= len(case.snapshot.nodes),
        evidence=evidence,
    )


def _never_started(case: Case) -> Fault | None:
    """Return the fault of empty hosts that the other launchers wait for, before any rank has a number."""
    hosts = case.roll.empty_hosts
    if not hosts or not case.snapshot.job.whole:
        return None
    if not _are_in_rendezvous(case.cohorts):
        return None
    return Fault(
        kind="rendezvous",
        certainty=PRESUMED,
        reason=f"nothing has started on {brief_hosts(hosts)}",
        hosts=hosts,
        evidence=[f"No launcher or rank runs on {brief_hosts(hosts)}, though it is part of the job."],
    )
