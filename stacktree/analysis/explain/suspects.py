"""The words for suspects that are in no cycle: ranks that have a fault, and ranks that are busy with something else."""

from __future__ import annotations

from stacktree.analysis.explain.conclusion import Conclusion
from stacktree.analysis.explain.phrases import Account, doing, issued_at, operations, what_they_do, where_they_wait
from stacktree.analysis.facts.certainty import OWN_DEVICE
from stacktree.analysis.facts.positions import call_name
from stacktree.analysis.facts.types import Elsewhere, Fault, Wait, members_in
from stacktree.analysis.observe.case import Case, located
from stacktree.analysis.observe.cohorts import Cohort, PlacedProcess, sides, who_in
from stacktree.analysis.observe.helpers import awaited
from stacktree.analysis.rules.states import STATES
from stacktree.model import ray
from stacktree.model.ranks import Members
from stacktree.model.recorders import Call
from stacktree.model.states import State
from stacktree.util.words import are, says, sentence, subject, them

_FAULTS_THAT_LEAVE_WAITERS = ("dead-rank", "stopped-rank", "unreachable", "rendezvous", "gpu-fault", "exiting")
_REASONS_SHOWN = 2
_WAITS_MAY_NOT_SHOW = (
    "No rank is seen to wait for a peer. The other ranks may be waiting too: some calls do not show in Python stacks."
)


def fault(conclusion: Conclusion, fault: Fault) -> Account:
    summary = fault.reason
    seen_in_stacks = [wait for wait in conclusion.facts.waits if wait.cohorts]
    waits = [wait for wait in seen_in_stacks if not wait.who.ranks & fault.who.ranks]
    if waits and fault.kind in _FAULTS_THAT_LEAVE_WAITERS:
        if fault.who:
            summary += f"; {_who_waits_for(fault.who, waits)}"
        else:
            summary += f"; {where_they_wait(conclusion.case, waits)}"
    # The first screen has the headline in place of the summary, and that names only the suspects.
    return Account(summary, [sentence(fault.reason), *fault.evidence, *_missed_call(conclusion)])


def stragglers(conclusion: Conclusion) -> Account:
    """Return the account of suspects that other ranks wait for."""
    waits = _waits_for_suspects(conclusion)
    summary = _what_suspects_do(conclusion, conclusion.solution.ends)
    if waits:
        summary += f"; {_who_waits_for(conclusion.blamed, waits)}"

    evidence = _why_suspected(conclusion, waits)
    if conclusion.status == "stalled":
        evidence.append(sentence(f"{are(conclusion.blamed)} still at work, in slow code or an endless loop"))
    if not evidence:
        evidence.append(sentence(summary))

    cleared = [fact for fact in conclusion.solution.cleared if fact.cohort]
    if cleared:
        others = what_they_do(conclusion.case, cleared)
        evidence.append(f"Not suspected, because they are further along or may be waiting too: {others}.")
    return Account(summary, evidence)


def without_waiters(conclusion: Conclusion) -> Account:
    """Return the account of suspects in a job in which no rank is seen to wait for a peer."""
    case, solution = conclusion.case, conclusion.solution
    summary = what_they_do(case, solution.ends)
    if solution.cleared:
        summary += f", while {what_they_do(case, solution.cleared)}"
        return Account(summary, [_WAITS_MAY_NOT_SHOW, *_where_stacks_part(conclusion)])
    if len(conclusion.blamed) == 1:
        return Account(summary, [])
    shared = "No rank waits for a peer, so look for something that they all depend on."
    return Account(f"{summary}; nobody is communicating", [shared])


def _who_waits_for(suspects: Members, waits: list[Wait]) -> str:
    """Return `ranks 0,2 wait for it in all_reduce`."""
    waiters = members_in(waits)
    waiters = Members(waiters.ranks - suspects.ranks, waiters.unranked)
    return f"{says(waiters, 'waits', 'wait')} for {them(suspects)} in {operations(waits)}"


def _waits_for_suspects(conclusion: Conclusion) -> list[Wait]:
    """Return the other ranks' waits that lead to the suspects. Where one wait is open, any may."""
    waits = conclusion.facts.waits if conclusion.graph.has_open_wait else list(conclusion.distances)
    blamed = conclusion.blamed.ranks

    def is_of_others(wait: Wait) -> bool:
        return bool(wait.who.unranked) or not wait.who.ranks <= blamed

    return list(filter(is_of_others, waits))


def _why_suspected(conclusion: Conclusion, waits: list[Wait]) -> list[str]:
    ends = conclusion.solution.ends
    evidence = []
    if _were_given_no_task(conclusion):
        evidence.append(sentence(f"{says(conclusion.blamed, 'was', 'were')} given no task"))
    reasons = dict.fromkeys(end.reason for end in ends if end.reason)
    evidence += list(reasons)[:_REASONS_SHOWN]
    evidence += _missed_call(conclusion)
    all_have_stacks = all(end.cohort for end in ends)
    if all_have_stacks and not evidence:
        evidence.append(_only_ones_not_waiting(conclusion, waits))
    return evidence


def _were_given_no_task(conclusion: Conclusion) -> bool:
    """Return whether the suspects are Ray actors that are idle, and whose titles agree."""
    if not conclusion.ends_at_idle_ranks:
        return False
    labels = {member.process.label for member in conclusion.suspects}
    return all(ray.is_title(label) and not ray.names_a_task(label) for label in labels)


def _what_suspects_do(conclusion: Conclusion, ends: list[Elsewhere]) -> str:
    """Return `rank 1 on node2 is loading data at train.py:53`."""
    case, members = conclusion.case, conclusion.suspects
    activities = {doing(case, end) for end in ends}
    all_have_a_process = len(members) == len(members_in(ends))
    if len(activities) > 1 or not all_have_a_process:
        return what_they_do(case, ends)
    activity = activities.pop()
    if len(members) != 1:
        return f"{located(members)} are {activity}"
    if ends[0].cohort:
        activity = _held_by_helper(case, ends[0].cohort, members[0]) or activity
    return f"{located(members)} is {activity}"


def _held_by_helper(case: Case, cohort: Cohort, member: PlacedProcess) -> str:
    """Return what a rank does together with the thread or child that holds it up, or "" if there is none."""
    helpers = awaited(case, cohort, member)
    if not helpers:
        return ""
    helper = helpers[0]
    if cohort.gil_holder:
        return f"{STATES[State.GIL].phrase}, which {helper.name} holds"
    if helper.pid:
        return f"{STATES[cohort.state].phrase}{case.at(cohort)}, and its {helper.name} is {helper.doing}"
    return ""


def _missed_call(conclusion: Conclusion) -> list[str]:
    """Return a line on the numbered call in which the most ranks wait for the suspects, if one is known."""
    for wait in conclusion.nearest:
        if wait.call:
            return [_describe_missed_call(conclusion, wait, wait.call)]
    return []


def _describe_missed_call(conclusion: Conclusion, wait: Wait, call: Call) -> str:
    missing = Members(wait.awaited & conclusion.blamed.ranks)
    waiters_wait = says(wait.who, "waits", "wait")
    name = call_name(call, wait.group)
    if call.site:
        name += f", issued at {issued_at(call)}"
    if wait.is_message:
        return sentence(f"{waiters_wait} for {subject(missing)} in {name}")
    # A rank that its own device holds has queued the call, so it has "entered" it.
    verb = "reached" if conclusion.an_end_has(OWN_DEVICE) else "entered"
    absence = sentence(f"{says(missing, 'has', 'have')} not {verb} {name}")
    return f"{absence} {sentence(f'{waiters_wait} in it')}"


def _only_ones_not_waiting(conclusion: Conclusion, waits: list[Wait]) -> str:
    case = conclusion.case
    is_one = len(conclusion.blamed) == 1
    if len(conclusion.blamed) + len(members_in(waits)) < case.process_count:
        return f"{'It is' if is_one else 'They are'} not waiting for a peer, while others are."
    if case.partial or case.has_gaps:
        return "Every other rank that was seen is waiting for a peer."
    if is_one:
        return "It is the only rank not waiting for a peer."
    return "They are the only ranks not waiting for a peer."


def _where_stacks_part(conclusion: Conclusion) -> list[str]:
    """Return the first frames that differ, if the suspect and the rest are shown at the same line of the user's."""
    case, solution = conclusion.case, conclusion.solution
    suspect = solution.ends[0].cohort
    largest_side = sides(fact.cohort for fact in solution.cleared if fact.cohort)[0]
    other = largest_side[0]
    if not suspect or case.site(suspect) != case.site(other):
        return []
    for depth, (own_frame, other_frame) in enumerate(zip(suspect.place, other.place, strict=False)):
        if own_frame != other_frame:
            here = case.reader.locate(suspect.thread.frames[depth]).place()
            there = case.reader.locate(other.thread.frames[depth]).place()
            others = subject(who_in(largest_side))
            return [f"The stacks first differ at {here} on {subject(suspect.who)} and {there} on {others}."]
    return []
