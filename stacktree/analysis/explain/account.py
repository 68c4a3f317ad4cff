"""The one place where a solution is put into words: a summary, and the evidence with the weightiest first."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from stacktree.analysis.explain import cycles
from stacktree.analysis.explain.conclusion import Conclusion
from stacktree.analysis.explain.phrases import doing, issued_at, operations, what_they_do, where_they_wait
from stacktree.analysis.explain.step import movement, standing
from stacktree.analysis.facts import certainty, exceptions
from stacktree.analysis.facts.certainty import HINT, SHOWN
from stacktree.analysis.facts.positions import call_name
from stacktree.analysis.facts.progress import anyone_works, job_moves, standing_still
from stacktree.analysis.facts.types import Elsewhere, Fault, Wait, everyone
from stacktree.analysis.observe.case import Case, located
from stacktree.analysis.observe.cohorts import sides, who, who_in
from stacktree.analysis.observe.helpers import awaited
from stacktree.analysis.rules.states import STATES
from stacktree.analysis.solve.stragglers import only
from stacktree.model import ray
from stacktree.model.ranks import Members
from stacktree.model.states import State
from stacktree.util.words import are, says, sentence, subject, them

_OTHER_FAULTS = 2
_LEAVE_WAITERS = ("dead-rank", "stopped-rank", "unreachable", "rendezvous", "gpu-fault", "exiting")


class Account(NamedTuple):
    summary: str
    evidence: list[str]


def account_of(found: Conclusion) -> Account:
    case, solution = found.case, found.solution
    if found.status == "progressing":
        return _progress(found)
    if solution.fault:
        summary, evidence = _fault(found, solution.fault)
    elif solution.cycles:
        summary, evidence = cycles.summary(found), list(cycles.evidence(found))
    elif solution.ends and solution.suspects:
        summary, evidence = _stragglers(found) if found.facts.waits or not solution.ends[0].cohort else _blocked(found)
    elif solution.unexplained:
        summary, evidence = _waiting(found)
    else:
        summary, evidence = _nothing(case)
    evidence += _handled_exception(found)
    caveats = sorted(solution.caveats, key=lambda caveat: caveat.leaves)
    evidence += [caveat.text for caveat in caveats if caveat.leaves < SHOWN and caveat.text]
    others = [fault for fault in found.facts.faults if fault is not solution.fault]
    evidence += [sentence(fault.reason) for fault in others[:_OTHER_FAULTS]]
    return Account(sentence(summary), [*evidence, *_other_ends(found), *found.facts.remarks, *standing(found.counter)])


def _progress(found: Conclusion) -> Account:
    case = found.case
    evidence = movement(case, found.counter)
    if waiting := [cohort for cohort in case.having("waiting") if not cohort.advanced and not job_moves(case)]:
        evidence.append(sentence(f"these ranks did not move, and may be waiting by design: {case.describe(waiting)}"))
    elif still := standing_still(case):
        evidence.append(sentence(f"nobody waits for the ranks that did not move: {case.describe(still)}"))
    return Account("The job is making progress.", evidence)


def _handled_exception(found: Conclusion) -> Iterator[str]:
    if found.solution.fault and found.kind == "exiting":
        return
    member = next((member for member in found.suspects if member.process.exception), None)
    if member and (raised := member.process.exception):
        verb = "has died of" if raised.fatal else "is handling"
        yield sentence(f"{subject(who([member]))} {verb} {exceptions.describe(found.case, raised)}")


def _fault(found: Conclusion, fault: Fault) -> Account:
    summary = fault.reason
    waits = [wait for wait in found.facts.waits if wait.cohorts and not wait.who.ranks & fault.who.ranks]
    if waits and fault.kind in _LEAVE_WAITERS:
        summary += f"; {_held(waits, fault.who)}" if fault.who else f"; {where_they_wait(found.case, waits)}"
    # The first screen has the headline in place of the summary, and that names only the suspects.
    return Account(summary, [sentence(fault.reason), *fault.evidence, *_not_entered(found)])


def _held(waits: list[Wait], culprits: Members) -> str:
    """`ranks 0,2 wait for it in all_reduce`"""
    waiters = everyone(waits)
    waiters = Members(waiters.ranks - culprits.ranks, waiters.unranked)
    return f"{says(waiters, 'waits', 'wait')} for {them(culprits)} in {operations(waits)}"


def _stragglers(found: Conclusion) -> Account:
    case, solution = found.case, found.solution
    blamed = found.blamed.ranks
    # Unless an open wait may be for them, only those from which shown edges lead to the suspects wait for them.
    waits = found.facts.waits if found.graph.has_open_wait else list(found.distances)
    waits = [wait for wait in waits if wait.who.unranked or not wait.who.ranks <= blamed]
    summary = _what(found, solution.ends)
    if waits:
        summary += f"; {_held(waits, found.blamed)}"
    reasons = dict.fromkeys(end.reason for end in solution.ends if end.reason)
    evidence = [*list(reasons)[:2], *_not_entered(found)]
    if _have_no_task(found):
        evidence.insert(0, sentence(f"{says(found.blamed, 'was', 'were')} given no task"))
    if not evidence and all(end.cohort for end in solution.ends):
        evidence.append(_only_ones(found, waits))
    if found.status == "stalled":
        evidence.append(sentence(f"{are(found.blamed)} still at work: slow, or in a loop that will not end"))
    if not evidence:
        evidence.append(sentence(summary))
    if cleared := [sink for sink in solution.cleared if sink.cohort]:
        evidence.append(f"Not suspected, being further along or perhaps waiting too: {what_they_do(case, cleared)}.")
    return Account(summary, evidence)


def _have_no_task(found: Conclusion) -> bool:
    """Return whether the suspects are Ray actors that are idle, and whose titles agree."""
    idle = all(end.cohort and end.cohort.state is State.IDLE for end in found.solution.ends)
    labels = {member.process.label for member in found.suspects}
    return idle and all(ray.is_title(label) and not ray.names_a_task(label) for label in labels)


def _what(found: Conclusion, ends: list[Elsewhere]) -> str:
    case, members, cohort = found.case, found.suspects, ends[0].cohort
    if len({doing(case, end) for end in ends}) > 1 or len(members) != len(everyone(ends)):
        return what_they_do(case, ends)
    what = doing(case, ends[0])
    helpers = awaited(case, cohort, members[0]) if cohort and len(members) == 1 else []
    if cohort and helpers and cohort.gil_holder:
        what = f"{STATES[State.GIL].phrase}, which {helpers[0].name} holds"
    elif cohort and helpers and helpers[0].pid:
        what = f"{STATES[cohort.state].phrase}{case.at(cohort)}, and its {helpers[0].name} is {helpers[0].doing}"
    return f"{located(members)} {'is' if len(members) == 1 else 'are'} {what}"


def _not_entered(found: Conclusion) -> Iterator[str]:
    """Yield the numbered call that most ranks wait in for the suspects."""
    wait = next((wait for wait in found.nearest if wait.call), None)
    if not wait or not wait.call:
        return
    missing = Members(wait.awaited & found.blamed.ranks)
    name = call_name(wait.call, wait.group)
    issued = f", issued at {issued_at(wait.call)}" if wait.call.site else ""
    if wait.is_message:
        yield sentence(f"{says(wait.who, 'waits', 'wait')} for {subject(missing)} in {name}{issued}")
    else:
        queued = any(certainty.OWN_DEVICE in end.caveats for end in found.solution.ends)
        verb = "reached" if queued else "entered"
        absence = sentence(f"{says(missing, 'has', 'have')} not {verb} {name}{issued}")
        yield f"{absence} {sentence(says(wait.who, 'waits', 'wait') + ' in it')}"


def _only_ones(found: Conclusion, waits: list[Wait]) -> str:
    case, one = found.case, len(found.blamed) == 1
    if len(found.blamed) + len(everyone(waits)) < case.process_count:
        return f"{'It is' if one else 'They are'} not waiting for a peer, while others are."
    if case.partial or case.has_gaps:
        return "Every other rank that was seen is waiting for a peer."
    return "It is the only rank not waiting for a peer." if one else "They are the only ranks not waiting for a peer."


def _blocked(found: Conclusion) -> Account:
    """No rank is seen to wait for a peer."""
    case, solution = found.case, found.solution
    theirs = what_they_do(case, solution.ends)
    if solution.cleared:
        unseen = "No rank is seen to wait for a peer. The others may be waiting too: some calls show in no stack."
        return Account(f"{theirs}, while {what_they_do(case, solution.cleared)}", [unseen, *_parting(found)])
    if len(found.blamed) == 1:
        return Account(theirs, [])
    shared = "No rank waits for a peer, so look for something that they all depend on."
    return Account(f"{theirs}; nobody is communicating", [shared])


def _parting(found: Conclusion) -> Iterator[str]:
    """Stacks that differ only within a library are shown at the same line of the user's."""
    case, odd = found.case, found.solution.ends[0].cohort
    rest = sides(sink.cohort for sink in found.solution.cleared if sink.cohort)[0]
    if not odd or case.site(odd) != case.site(rest[0]):
        return
    for depth, (one, other) in enumerate(zip(odd.place, rest[0].place, strict=False)):
        if one != other:
            here, there = (case.reader.locate(cohort.thread.frames[depth]).place() for cohort in (odd, rest[0]))
            yield f"The stacks part at {here} on {subject(odd.who)} and {there} on {subject(who_in(rest))}."
            return


def _waiting(found: Conclusion) -> Account:
    """Ranks wait, and nobody is known to be missing."""
    case, waits = found.case, found.solution.unexplained
    summary = where_they_wait(case, waits)
    unseen = case.roll.not_asked - case.seen
    if found.kind == "rendezvous":
        summary += ", which has not completed"
        evidence = ["No rank is seen to be missing. They may not reach each other, or may disagree on the group."]
        return Account(summary, [f"They may be waiting for {subject(unseen)}, not seen here."] if unseen else evidence)
    if working := everyone(found.solution.ends):
        return Account(summary, [f"Native threads of {subject(working)} keep working, as in a long transfer."])
    if all(wait.has_met for wait in waits):
        evidence = ["Each send has met its receive, so the transfer itself is slow or stuck."]
    elif not any(wait.is_open or wait.awaited for wait in waits):
        evidence = ["Every member has entered the call, and the calls match. A GPU or the network may be at fault."]
    elif any(wait.cohorts for wait in waits):
        summary += "; stacks cannot tell why"
        evidence = ["Every rank that was seen is waiting, so stacks cannot tell which one is at fault."]
        evidence += _hint(found)
    else:
        evidence = ["Every rank that was seen is waiting. That shows who suffered, and not why."]
    if any(cohort.motion == "polling" and not cohort.may_use_gpu for cohort in case.having("waiting")):
        evidence.append("The waiting threads wake up, as they would if one call ended and the next began.")
    if unseen:
        evidence.append(f"They may be waiting for {subject(unseen)}, not seen here.")
    return Account(summary, evidence)


def _hint(found: Conclusion) -> Iterator[str]:
    if not found.blamed:
        return
    if len(sides(found.case.having("waiting", "unsure"))) > 1:
        yield sentence(f"{says(found.blamed, 'waits', 'wait')} at another line than the rest: only a hint")
    else:
        asleep = says(found.blamed, "sleeps", "sleep")
        yield sentence(f"{asleep} where the rest spin, perhaps in another call of that line: only a hint")


def _nothing(case: Case) -> Account:
    cohorts = case.having("waiting", "unsure", "elsewhere") or case.cohorts
    if not cohorts:
        return Account("no rank has an unfinished call" if case.records.recorded else "there are no stacks", [])
    evidence = ["Ranks are at work, as in a long step, and none was seen to finish one."] if anyone_works(case) else []
    return Account(f"no rank stands out: {case.describe(cohorts)}", evidence)


def _other_ends(found: Conclusion) -> Iterator[str]:
    """Yield what the main account leaves out, when waits end at several places or not at every rank that is stuck."""
    case, solution = found.case, found.solution
    blamed_too = [end for end in solution.ends if solution.cycles and end.who.ranks <= found.blamed.ranks]
    if blamed_too:
        yield sentence(f"other waits end where {what_they_do(case, blamed_too)}")
    if solution.unexplained and (solution.cycles or (solution.ends and solution.suspects)):
        yield f"Nobody is missing from a call that has not ended: {where_they_wait(case, solution.unexplained)}."
    told = found.blamed.ranks | everyone([*solution.ends, *solution.cleared]).ranks
    rest = only(found.facts.elsewhere, everyone(found.facts.elsewhere).ranks - told)
    bystanders = [fact for fact in rest if fact.cohort and certainty.weakest(fact.caveats) > HINT]
    if bystanders and found.facts.waits and not solution.fault:
        yield f"Not suspected, since nobody is shown to wait there: {what_they_do(case, bystanders)}."
