"""Facts from what PyTorch logs when a call times out: who waited, who did not, and whose watchdog was stuck."""

from __future__ import annotations

from stacktree.analysis.facts import certainty, watchdog_positions
from stacktree.analysis.facts.certainty import HINT, PRESUMED, SHOWN
from stacktree.analysis.facts.log import events_of, hosts_of, ranks_of, timeouts_of, unranked, writers
from stacktree.analysis.facts.progress import anyone_works
from stacktree.analysis.facts.silence import are_few, silent_ranks
from stacktree.analysis.facts.types import NOBODY, Elsewhere, Facts, Fault, Wait
from stacktree.analysis.facts.watchdog_positions import failed_call, has_unfinished_calls, is_failed_call
from stacktree.analysis.observe.case import Case
from stacktree.model.ranks import Members, RankSet
from stacktree.model.recorders import Event
from stacktree.util.words import duration, listing, says, sentence

_WHY_STUCK = "A CUDA call hangs in that process, or another thread holds the GIL."
_LOG_IS_CUT = "That proves little: this is not a whole log, since the launcher's last lines are missing."
_NCCL2 = "torch's nccl2 backend does not log sequence numbers, so the log cannot tell which rank is behind."


def facts(case: Case) -> Facts:
    events = events_of(case, "watchdog")
    if events and anyone_works(case):
        return Facts(
            remarks=[f"The log has a timeout on {writers(events)}, but the job was still working when it was sampled."]
        )
    failures = list(filter(is_failed_call, events))
    found = watchdog_positions.facts(case, events)
    if not found.waits:
        found.waits += _waits_of_unknown_ranks(failures)
    found.faults += _reported_mismatch(case)
    # A rank that is told to dump says "timeout" whatever its peer had, so it counts only if no peer says more.
    only_told_to_dump = bool(events) and not failures
    found.timed_out = only_told_to_dump or bool(timeouts_of(case))
    found.remarks += _remarks(case, failures)
    found.add(_stuck_watchdogs(case, events, failures))
    if failures and not found.elsewhere:
        found.add(_not_waiting(case, events, failures))
    return found


def _waits_of_unknown_ranks(failures: list[Event]) -> list[Wait]:
    events = unranked(failures)
    if not events:
        return []
    who = Members(unranked=(writers(events),))
    return [Wait(who, "a call", is_open=True, call=failed_call(events[0]))]


def _stuck_watchdogs(case: Case, events: list[Event], failures: list[Event]) -> Facts:
    """Return what follows from watchdogs that were stuck themselves. That depends on what else is known."""
    stuck = [event for event in events if event.facts.stuck_s is not None]
    if not stuck:
        return Facts()
    reason = f"the watchdog of {writers(stuck)} was itself stuck"
    explanation = f"{sentence(reason)} {_WHY_STUCK}"
    ranks = ranks_of(stuck) - ranks_of(failures) - case.roll.found
    if ranks and failures:
        fact = Elsewhere(Members(ranks), caveats=(certainty.WATCHDOG_STUCK,), doing="stuck", reason=explanation)
        return Facts(elsewhere=[fact])
    if failures or case.roll.found:
        return Facts(remarks=[explanation])
    evidence = [_WHY_STUCK, certainty.WATCHDOG_STUCK.text]
    fault = Fault(kind="all-waiting", certainty=HINT, reason=reason, evidence=evidence)
    if len(ranks) == 1:
        fault.kind = "straggler"
        fault.who = Members(ranks)
        fault.hosts = hosts_of(case, stuck)
    return Facts(faults=[fault])


def _not_waiting(case: Case, events: list[Event], failures: list[Event]) -> Facts:
    """Return the few ranks that have no timeout of their own."""
    has_better_evidence = case.having("elsewhere") or events_of(case, "absent")
    if has_better_evidence or not timeouts_of(case):
        return Facts()
    if told := _only_told_to_dump(case, events, failures):
        reason = sentence(f"{says(told, 'has', 'have')} no timeout, only a notice that other ranks timed out")
        return _without_timeout(told, "not seen to wait", reason)
    silent, log_is_whole = silent_ranks(case)
    if not silent:
        return Facts()
    reason = sentence(f"{says(silent, 'has', 'have')} no timeout in the input")
    if not log_is_whole:
        return Facts(remarks=[f"{reason} {_LOG_IS_CUT}"])
    return _without_timeout(silent, "silent", reason)


def _only_told_to_dump(case: Case, events: list[Event], failures: list[Event]) -> RankSet:
    """Return the ranks whose watchdog only heard of a peer's failure, if they are few."""
    # Only the default group answers the signal to dump, so its counts say nothing of the group that timed out.
    waiting = ranks_of(failures) | ranks_of(filter(has_unfinished_calls, events))
    logging = ranks_of(events)
    told = logging - waiting - case.roll.found - case.snapshot.ledger.recorded
    return told if are_few(told, len(logging)) else NOBODY


def _without_timeout(ranks: RankSet, doing: str, reason: str) -> Facts:
    fact = Elsewhere(Members(ranks), caveats=(certainty.NO_TIMEOUT,), doing=doing, reason=reason)
    return Facts(elsewhere=[fact])


def _reported_mismatch(case: Case) -> list[Fault]:
    """Return the mismatch that torch finds itself with TORCH_DISTRIBUTED_DEBUG=DETAIL. It compares only two ranks."""
    events = events_of(case, "mismatch")
    if not events:
        return []
    first = events[0]
    reason = "PyTorch found that the ranks' collectives do not match"
    if first.facts.number is not None:
        reason += f" at #{first.facts.number}"
    distinct = dict.fromkeys((first.facts.operation, first.facts.other))
    operations = [operation for operation in distinct if operation]
    if operations:
        reason += f" ({listing(operations)})"
    evidence = [f"{first.file}: {first.text}"]
    return [Fault(kind="mismatch", certainty=PRESUMED, reason=reason, stuck=SHOWN, evidence=evidence)]


def _remarks(case: Case, failures: list[Event]) -> list[str]:
    timeouts = timeouts_of(case)
    if not failures:
        return []
    if not timeouts:
        return [f"The watchdog of {writers(failures)} saw a call fail. No line says that it was a timeout."]
    limit = max(event.facts.timeout_ms or 0 for event in timeouts)
    after = f" after {duration(limit / 1000)}" if limit > 0 else ""
    remarks = [sentence(f"{writers(timeouts)} timed out{after}")]
    if any(event.facts.backend == "nccl2" for event in timeouts):
        remarks.append(_NCCL2)
    return remarks
