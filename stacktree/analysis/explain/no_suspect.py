"""The words for a job in which no rank is shown to hold up the rest."""

from __future__ import annotations

from stacktree.analysis.explain.conclusion import Conclusion
from stacktree.analysis.explain.phrases import Account, where_they_wait
from stacktree.analysis.explain.step import movement
from stacktree.analysis.facts.progress import anyone_works, job_moves, standing_still
from stacktree.analysis.facts.types import Wait, members_in
from stacktree.analysis.observe.case import Case
from stacktree.analysis.observe.cohorts import sides
from stacktree.util.words import says, sentence, subject


def progress(conclusion: Conclusion) -> Account:
    case = conclusion.case
    return Account("The job is making progress.", movement(case, conclusion.counter) + _ranks_that_did_not_move(case))


def all_waiting(conclusion: Conclusion) -> Account:
    """Return the account of ranks that wait, where nobody is known to be missing."""
    case, waits = conclusion.case, conclusion.solution.unexplained
    summary = where_they_wait(case, waits)
    if conclusion.kind == "rendezvous":
        all_came = "No rank is seen to be missing. They may not reach each other, or may disagree on the group."
        return Account(f"{summary}, which has not completed", _unseen_ranks(case) or [all_came])
    working = members_in(conclusion.solution.ends)
    if working:
        return Account(summary, [f"Native threads of {subject(working)} keep working, as in a long transfer."])
    summary, evidence = _what_the_waits_show(conclusion, summary, waits)
    return Account(summary, [*evidence, *_waking_threads(case), *_unseen_ranks(case)])


def nothing_stands_out(case: Case) -> Account:
    cohorts = case.having("waiting", "unsure", "elsewhere") or case.cohorts
    if not cohorts:
        return Account("no rank has an unfinished call" if case.records.recorded else "there are no stacks", [])
    evidence = []
    if anyone_works(case):
        evidence.append("The ranks are working, but none was seen to finish a step. It may be a long step.")
    return Account(f"no rank stands out: {case.describe(cohorts)}", evidence)


def _ranks_that_did_not_move(case: Case) -> list[str]:
    waiting = [cohort for cohort in case.having("waiting") if not cohort.advanced]
    if waiting and not job_moves(case):
        return [sentence(f"these ranks did not move, and may be waiting by design: {case.describe(waiting)}")]
    still = standing_still(case)
    if still:
        return [sentence(f"nobody waits for the ranks that did not move: {case.describe(still)}")]
    return []


def _what_the_waits_show(conclusion: Conclusion, summary: str, waits: list[Wait]) -> Account:
    if all(wait.has_met for wait in waits):
        return Account(summary, ["Each send has met its receive, so the transfer itself is slow or stuck."])
    if all(map(_has_every_member, waits)):
        calls_match = "Every member has entered the call, and the calls match. A GPU or the network may be at fault."
        return Account(summary, [calls_match])
    if any(wait.cohorts for wait in waits):
        all_wait = "Every rank that was seen is waiting, so stacks cannot tell which one is at fault."
        return Account(f"{summary}; stacks cannot tell why", [all_wait, *_hint(conclusion)])
    return Account(summary, ["Every rank that was seen is waiting. The evidence does not show what they wait for."])


def _has_every_member(wait: Wait) -> bool:
    return not wait.is_open and not wait.awaited


def _hint(conclusion: Conclusion) -> list[str]:
    """Return how the outlier differs from the rest, if there is one."""
    outlier = conclusion.blamed
    if not outlier:
        return []
    if len(sides(conclusion.case.having("waiting", "unsure"))) > 1:
        return [sentence(f"{says(outlier, 'waits', 'wait')} at another line than the rest. That is only a hint")]
    asleep = says(outlier, "sleeps", "sleep")
    return [sentence(f"{asleep} while the rest spin, so the calls on that line may differ. That is only a hint")]


def _waking_threads(case: Case) -> list[str]:
    for cohort in case.having("waiting"):
        if cohort.motion == "polling" and not cohort.may_use_gpu:
            return ["The waiting threads keep waking up. Calls may be finishing between the samples."]
    return []


def _unseen_ranks(case: Case) -> list[str]:
    unseen = case.roll.not_asked - case.seen
    if not unseen:
        return []
    return [f"They may be waiting for {subject(unseen)}, of which nothing was read."]
