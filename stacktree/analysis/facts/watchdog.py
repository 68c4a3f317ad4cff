"""Facts from what PyTorch logs when a call times out: how far each rank had come, and who was absent."""

from __future__ import annotations

from collections import defaultdict

from stacktree.analysis.facts import certainty, positions
from stacktree.analysis.facts.certainty import PRESUMED, SHOWN
from stacktree.analysis.facts.log import events_of, number, ranks_of, writers
from stacktree.analysis.facts.progress import anyone_works
from stacktree.analysis.facts.types import Elsewhere, Facts, Fault, Wait
from stacktree.analysis.observe.case import Case
from stacktree.model.ranks import Members, RankSet
from stacktree.model.recorders import UNKNOWN_OPERATION, Call, Communicator, Entry, Event
from stacktree.util.words import count, duration, listing, says, sentence

_MESSAGES = ("SEND", "RECV", "COALESCED")
_UNNAMED = ":"  # begins the id of a group that the log does not name in the same way on every rank


def facts(case: Case) -> Facts:
    events = events_of(case, "watchdog")
    if events and anyone_works(case):
        return Facts(remarks=[f"The log has a timeout on {writers(events)}, but the job was seen at work."])
    timeouts = [event for event in events if _is_timeout(event)]
    found = _positions(case, events)
    found.add(_monitored_barrier(events))
    found.faults += _reported_mismatch(case)
    found.timed_out = bool(events)
    for wait in found.waits:
        wait.timed_out = True
    if nameless := [event for event in timeouts if event.rank is None and not found.waits]:
        who = Members(unranked=(writers(nameless),))
        found.waits.append(Wait(who, "a call", is_open=True, call=_call(nameless[0])))
    found.remarks += _remarks(case, events, timeouts)
    return found


def _is_timeout(event: Event) -> bool:
    return bool(event.fact("timeout_ms") or event.fact("number")) and not event.fact("absent")


def _positions(case: Case, events: list[Event]) -> Facts:
    by_rank = defaultdict(list)
    for event in events:
        if event.rank is not None and event.rank not in case.records.recorded:
            by_rank[event.rank].append(event)
    entries = defaultdict(list)
    for rank, lines in by_rank.items():
        for entry in _entries(rank, lines):
            entries[entry.group].append(entry)
    # A paste may have only the line that names the operation, and not the one that names the group.
    named = [key for key in entries if key != _UNNAMED and any(entry.calls for entry in entries[key])]
    if len(named) == 1:
        entries[named[0]] += entries.pop(_UNNAMED, [])
    names = {_group_of(event): event.fact("group_name") for event in events}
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


def _entries(rank: int, lines: list[Event]) -> list[Entry]:
    """Return one rank's position in each group. One line names the call that timed out, and another its group."""
    timeouts = [line for line in lines if _is_timeout(line)]
    first = next((line for line in timeouts if line.fact("operation")), timeouts[0] if timeouts else None)
    counts: dict[str, Event] = {}
    timed_out_in = _UNNAMED
    for line in lines:
        if line.fact("entered"):
            counts.setdefault(_group_of(line), line)
            if first and line.fact("number") and line.fact("number") == first.fact("number"):
                timed_out_in = _group_of(line)
    entries = []
    for group in {*counts, timed_out_in} if first else counts:
        # A bare timeout does not prove that earlier calls finished.
        entered = number(counts[group], "entered") or 0 if group in counts else 0
        finished = max(number(counts[group], "finished") or 0, 0) if group in counts else 0
        calls: tuple[Call, ...] = ()
        if first and group == timed_out_in:
            calls = (_call(first),)
        elif not first and entered > finished:
            calls = (Call(finished + 1, UNKNOWN_OPERATION, oldest=True),)
        entries.append(Entry(group, RankSet([rank]), max(entered, 0), finished, calls, rough=True))
    return entries


def _call(timeout: Event) -> Call:
    operation = timeout.fact("operation")
    elements = number(timeout, "elements")
    if elements is None or not 0 <= elements < 1 << 62:
        elements = None
    return Call(
        number=number(timeout, "number") or 0,
        operation=operation or (UNKNOWN_OPERATION if timeout.fact("number") else "a wait for peers"),
        sizes="" if elements is None else count(elements, "element"),
        elements=elements or 0,
        p2p=operation in _MESSAGES or not timeout.fact("number"),
        oldest=True,
    )


def _group_of(event: Event) -> str:
    """Older releases give only the group's number within the process, which other groups have elsewhere."""
    local = event.fact("local_group")
    return event.fact("group") or (local if local == "0" else _UNNAMED + local)


def _monitored_barrier(events: list[Event]) -> Facts:
    event = next((event for event in events if event.fact("absent")), None)
    if not event:
        return Facts()
    absent = RankSet(int(word) for word in event.fact("absent").split(", ") if word.isdecimal() and len(word) < 8)
    waiter = Members(ranks_of([event])) or Members(unranked=(writers([event]),))
    late = Elsewhere(Members(absent), caveats=(certainty.NUMBERED_IN_GROUP,), doing="late for a monitored barrier")
    return Facts([Wait(waiter, "monitored_barrier", absent)], [late])


def _reported_mismatch(case: Case) -> list[Fault]:
    """With TORCH_DISTRIBUTED_DEBUG=DETAIL, torch compares the calls itself. It sets one rank against one other."""
    event = next(iter(events_of(case, "mismatch")), None)
    if not event:
        return []
    reason = "PyTorch found that the ranks' collectives do not match"
    if event.fact("number"):
        reason += f" at #{event.fact('number')}"
    if calls := list(dict.fromkeys(filter(None, (event.fact("operation"), event.fact("other"))))):
        reason += f" ({listing(calls)})"
    evidence = [f"{event.file}: {event.text}"]
    return [Fault(kind="mismatch", certainty=PRESUMED, reason=reason, stuck=SHOWN, evidence=evidence)]


def _remarks(case: Case, events: list[Event], timeouts: list[Event]) -> list[str]:
    remarks = []
    if timeouts:
        limit = next(filter(None, (number(event, "timeout_ms") for event in timeouts)), 0)
        after = f" after {duration(limit / 1000)}" if limit > 0 else ""
        remarks.append(sentence(f"{writers(timeouts)} timed out{after}"))
    # Never suspects: a rank may be absent from a paste, or have been ended before its own timeout.
    logged = ranks_of(events)
    if timeouts and logged:
        world = case.snapshot.job.world_size or logged.spans[-1][1]
        if silent := RankSet.below(world) - logged - case.snapshot.ledger.recorded - case.roll.found:
            advice = "If that is the whole log, look there first"
            remarks.append(sentence(f"{says(silent, 'has', 'have')} no timeout in the input. {advice}"))
    if stuck := [event for event in events if event.fact("stuck_s")]:
        reason = "a CUDA call hangs, or another thread keeps the GIL"
        remarks.append(f"The watchdog of {writers(stuck)} was itself stuck: {reason}.")
    return remarks
