"""Puts a solution into words: a summary, and the evidence with the weightiest first."""

from __future__ import annotations

from collections.abc import Iterator

from stacktree.analysis.explain import cycles, no_suspect, suspects
from stacktree.analysis.explain.conclusion import Conclusion
from stacktree.analysis.explain.phrases import Account, what_they_do, where_they_wait
from stacktree.analysis.explain.step import values_in_words
from stacktree.analysis.facts import certainty, exceptions
from stacktree.analysis.facts.certainty import HINT, SHOWN
from stacktree.analysis.facts.types import Elsewhere, members_in
from stacktree.analysis.observe.cohorts import who
from stacktree.analysis.solve.solution import Solution
from stacktree.analysis.solve.stragglers import restricted_to
from stacktree.util.words import sentence, subject

_OTHER_FAULTS = 2


def account_of(conclusion: Conclusion) -> Account:
    if conclusion.status == "progressing":
        return no_suspect.progress(conclusion)
    main = _main_account(conclusion)
    evidence = [
        *main.evidence,
        *_handled_exception(conclusion),
        *_caveats(conclusion.solution),
        *_other_faults(conclusion),
        *_other_waits(conclusion),
        *_bystanders(conclusion),
        *conclusion.facts.remarks,
        *values_in_words(conclusion.counter),
    ]
    return Account(sentence(main.summary), evidence)


def _main_account(conclusion: Conclusion) -> Account:
    solution = conclusion.solution
    if solution.fault:
        return suspects.fault(conclusion, solution.fault)
    if solution.cycles:
        return Account(cycles.summary(conclusion), list(cycles.evidence(conclusion)))
    if _blames_stragglers(solution):
        if conclusion.facts.waits or not solution.ends[0].cohort:
            return suspects.stragglers(conclusion)
        return suspects.without_waiters(conclusion)
    if solution.unexplained:
        return no_suspect.all_waiting(conclusion)
    return no_suspect.nothing_stands_out(conclusion.case)


def _blames_stragglers(solution: Solution) -> bool:
    return bool(solution.ends and solution.suspects)


def _handled_exception(conclusion: Conclusion) -> list[str]:
    """Return a sentence on the first suspect that has an exception."""
    if conclusion.solution.fault and conclusion.kind == "exiting":
        return []  # the fault's own reason names it
    for member in conclusion.suspects:
        raised = member.process.exception
        if raised:
            verb = "has died of" if raised.fatal else "is handling"
            return [sentence(f"{subject(who([member]))} {verb} {exceptions.describe(conclusion.case, raised)}")]
    return []


def _caveats(solution: Solution) -> Iterator[str]:
    """Yield what lowers the confidence, the gravest first."""
    for caveat in sorted(solution.caveats, key=lambda caveat: caveat.at_most):
        if caveat is certainty.NO_SIDE:
            yield _about_the_blame(solution)
        elif caveat.at_most < SHOWN and caveat.text:
            yield caveat.text


def _about_the_blame(solution: Solution) -> str:
    """Return that no side was picked. A low confidence must not read as a doubt of the mismatch, if there is none."""
    gravest = [caveat for caveat in solution.caveats if caveat.at_most == HINT]
    if gravest != [certainty.NO_SIDE]:
        return certainty.NO_SIDE.text
    how_sure = "certain" if solution.stuck == SHOWN else "likely"
    return f"The mismatch is {how_sure}. The confidence is low only because either side may be at fault."


def _other_faults(conclusion: Conclusion) -> list[str]:
    others = [fault for fault in conclusion.facts.faults if fault is not conclusion.solution.fault]
    return [sentence(fault.reason) for fault in others[:_OTHER_FAULTS]]


def _other_waits(conclusion: Conclusion) -> Iterator[str]:
    """Yield what the main account leaves out when the waits end at several places."""
    case, solution = conclusion.case, conclusion.solution
    if solution.cycles:
        blamed_too = [end for end in solution.ends if end.who.ranks <= conclusion.blamed.ranks]
        if blamed_too:
            yield f"Also waited for, outside the cycle: {what_they_do(case, blamed_too)}."
    has_a_cause = solution.cycles or _blames_stragglers(solution)
    if has_a_cause and solution.unexplained:
        yield f"These calls have all their members, yet have not ended: {where_they_wait(case, solution.unexplained)}."


def _bystanders(conclusion: Conclusion) -> list[str]:
    """Return a sentence on the ranks that do not wait, and that no rank waits for."""
    solution, facts = conclusion.solution, conclusion.facts
    if solution.fault or not facts.waits:
        return []
    already_named = conclusion.blamed.ranks | members_in([*solution.ends, *solution.cleared]).ranks
    rest = restricted_to(facts.elsewhere, members_in(facts.elsewhere).ranks - already_named)
    bystanders = list(filter(_is_seen_elsewhere, rest))
    if not bystanders:
        return []
    return [f"Not suspected, because no rank is known to wait for them: {what_they_do(conclusion.case, bystanders)}."]


def _is_seen_elsewhere(fact: Elsewhere) -> bool:
    return bool(fact.cohort) and certainty.weakest(fact.caveats) > HINT
