"""Facts from what PyTorch logs when a call times out: how far each rank had come, and who was absent."""

from __future__ import annotations

from collections import defaultdict

from stacktree.analysis.facts import certainty, positions
from stacktree.analysis.facts.certainty import HINT, PRESUMED, SHOWN
from stacktree.analysis.facts.log import events_of, hosts_of, is_timeout, ranks_of, timeouts_of, writers
from stacktree.analysis.facts.progress import anyone_works
from stacktree.analysis.facts.silence import are_few, silent_ranks
from stacktree.analysis.facts.types import Elsewhere, Facts, Fault, Wait
from stacktree.analysis.observe.case import Case
from stacktree.model.ranks import Members, RankSet
from stacktree.model.recorders import UNKNOWN_OPERATION, Call, Communicator, Entry, Event
from stacktree.model.stacks import Frame
from stacktree.util.words import count, duration, listing, says, sentence

_MESSAGES = ("SEND", "RECV", "COALESCED")
_UNNAMED = ":"  # begins the id of a group that the log does not name in the same way on every rank
_WHY_STUCK = "A CUDA call hangs there, or another thread keeps the GIL."
_NCCL2 = "torch's nccl2 backend logs no numbers of collectives, so the log cannot tell which rank is behind."


def facts(case: Case) -> Facts:
    events = events_of(case, "watchdog")
    if events and anyone_works(case):
        return Facts(remarks=[f"The log has a timeout on {writers(events)}, but the job was seen at work."])
    failures = [event for event in events if _is_failed_call(event)]
    found = _positions(case, events)
    found.faults += _reported_mismatch(case)
    # A rank that is told to dump says "timeout" whatever its peer had, so it counts only if no peer says more.
    found.timed_out = bool(timeouts_of(case)) or (bool(events) and not failures)
    for wait in found.waits:
        wait.timed_out = True
    unranked = [event for event in failures if event.rank is None]
    if unranked and not found.waits:
        who = Members(unranked=(writers(unranked),))
        found.waits.append(Wait(who, "a call", is_open=True, call=_call(unranked[0])))
    found.remarks += _remarks(case, failures)
    found.add(_stuck_watchdogs(case, events, failures))
    if failures and not found.elsewhere:
        found.add(_not_waiting(case, events, failures))
    return found


def _is_failed_call(event: Event) -> bool:
    return is_timeout(event) or event.facts.number is not None


def _positions(case: Case, events: list[Event]) -> Facts:
    by_rank = defaultdict(list)
    for event in events:
        if event.rank is not None and event.rank not in case.records.recorded:
            by_rank[event.rank].append(event)
    sites = {event.rank: _site(event) for event in events_of(case, "recorder") if event.facts.file}
    entries = defaultdict(list)
    for rank, lines in by_rank.items():
        for entry in _entries(rank, lines, sites.get(rank)):
            entries[entry.group].append(entry)
    # A paste may have only the line that names the operation, and not the one that names the group.
    named = [key for key in entries if key != _UNNAMED and any(entry.calls for entry in entries[key])]
    if len(named) == 1:
        entries[named[0]] += entries.pop(_UNNAMED, [])
    names = {_group_of(event): event.facts.group_name for event in events if event.facts.group_name}
    groups = [(Communicator(key, "watchdog", names.get(key, "")), entries[key]) for key in sorted(entries)]
    found = positions.facts(groups, set(), set())
    for wait in found.waits:
        if wait.group and wait.group.id.startswith(_UNNAMED):
            wait.caveats = (certainty.GROUP_ASSUMED,)
    waiting = RankSet.union(wait.who.ranks for wait in found.waits)
    waiting |= RankSet.union(held.who.ranks for held in found.elsewhere)
    if idle := RankSet.union(wait.awaited for wait in found.waits) - waiting - case.roll.found:
        doing = "in no call of that group"
        found.elsewhere.append(Elsewhere(Members(idle), caveats=(certainty.ONE_GROUP_ONLY,), doing=doing))
    return found


def _site(event: Event) -> Frame:
    return Frame(event.facts.function, event.facts.file, event.facts.line or 0)


def _entries(rank: int, lines: list[Event], site: Frame | None) -> list[Entry]:
    """Return one rank's position in each group. One line names the call that failed, and another its group."""
    failures = [line for line in lines if _is_failed_call(line)]
    failures.sort(key=lambda line: (not line.facts.operation, line.facts.number is None))
    counts: dict[str, Event] = {}
    for line in lines:
        if line.facts.entered is not None:
            counts.setdefault(_group_of(line), line)
    if not failures:
        return [_entry(group, rank, line, _oldest_unfinished(line)) for group, line in counts.items()]
    first = failures[0]
    same_call = [line for line in failures if line.facts.number == first.facts.number]
    failed_in = next((group for group in map(_group_of, same_call) if group != _UNNAMED), _UNNAMED)
    entries = [_entry(group, rank, line, ()) for group, line in counts.items() if group != failed_in]
    return [*entries, _entry(failed_in, rank, counts.get(failed_in), (_call(first, site),))]


def _entry(group: str, rank: int, counts: Event | None, calls: tuple[Call, ...]) -> Entry:
    # A bare timeout does not prove that earlier calls finished.
    entered, finished = _counts(counts) if counts else (0, 0)
    return Entry(group, RankSet([rank]), entered, finished, calls, rough=True)


def _counts(line: Event) -> tuple[int, int]:
    """Return the collectives that were entered and finished. torch prints -1 for none."""
    return max(line.facts.entered or 0, 0), max(line.facts.finished or 0, 0)


def _oldest_unfinished(line: Event) -> tuple[Call, ...]:
    entered, finished = _counts(line)
    if entered <= finished:
        return ()
    return (Call(finished + 1, UNKNOWN_OPERATION, oldest=True),)


def _call(failure: Event, site: Frame | None = None) -> Call:
    operation = failure.facts.operation
    is_numbered = failure.facts.number is not None
    elements = failure.facts.elements
    if elements is None or not 0 <= elements < 1 << 62:
        elements = None
    return Call(
        number=failure.facts.number or 0,
        operation=operation or (UNKNOWN_OPERATION if is_numbered else "a wait for peers"),
        sizes="" if elements is None else count(elements, "element"),
        elements=elements or 0,
        p2p=operation in _MESSAGES or not is_numbered,
        site=site,
        oldest=True,
    )


def _group_of(event: Event) -> str:
    """Return the group's id. Older releases give only its number within the process, which is not unique."""
    if event.facts.group:
        return event.facts.group
    if event.facts.local_group is None:
        return _UNNAMED
    if event.facts.local_group == 0:  # the default group on every rank
        return "0"
    return f"{_UNNAMED}{event.facts.local_group}"


def _stuck_watchdogs(case: Case, events: list[Event], failures: list[Event]) -> Facts:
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
    if case.having("elsewhere") or events_of(case, "absent") or not timeouts_of(case):
        return Facts()
    # Only the default group answers the signal to dump, so its counts say nothing of the group that timed out.
    busy = [event for event in events if _oldest_unfinished(event)]
    told = ranks_of(events) - ranks_of([*failures, *busy]) - case.roll.found - case.snapshot.ledger.recorded
    if told and are_few(told, len(ranks_of(events))):
        reason = sentence(f"{says(told, 'has', 'have')} no timeout, and only heard of the others'")
        fact = Elsewhere(Members(told), caveats=(certainty.NO_TIMEOUT,), doing="not seen to wait", reason=reason)
        return Facts(elsewhere=[fact])
    silent, log_is_whole = silent_ranks(case)
    if not silent:
        return Facts()
    reason = sentence(f"{says(silent, 'has', 'have')} no timeout in the input")
    if not log_is_whole:
        return Facts(remarks=[f"{reason} That counts only in a whole log, and this one lacks the launcher's end."])
    return Facts(elsewhere=[Elsewhere(Members(silent), caveats=(certainty.NO_TIMEOUT,), doing="silent", reason=reason)])


def _reported_mismatch(case: Case) -> list[Fault]:
    """Return the mismatch that torch finds itself with TORCH_DISTRIBUTED_DEBUG=DETAIL. It compares only two ranks."""
    event = next(iter(events_of(case, "mismatch")), None)
    if not event:
        return []
    reason = "PyTorch found that the ranks' collectives do not match"
    if event.facts.number is not None:
        reason += f" at #{event.facts.number}"
    if calls := list(dict.fromkeys(filter(None, (event.facts.operation, event.facts.other)))):
        reason += f" ({listing(calls)})"
    evidence = [f"{event.file}: {event.text}"]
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
