"""Facts about ranks that raised an exception of their own, as against those that only lost a peer."""

from __future__ import annotations

import re
from collections import defaultdict

from stacktree.analysis.facts.certainty import HINT, PRESUMED
from stacktree.analysis.facts.log import (
    comes_before,
    earliest,
    events_of,
    hosts_of,
    on_hosts,
    outlived,
    ranks_of,
    timeouts_of,
    writers,
)
from stacktree.analysis.facts.types import NOBODY, Facts, Fault
from stacktree.analysis.observe.case import Case
from stacktree.analysis.observe.cohorts import who_in
from stacktree.model.ranks import Members, RankSet
from stacktree.model.recorders import Event
from stacktree.util.words import sentence, subject

_SHOWN = 200  # characters of a message
_FROM_A_SIGNAL = re.compile(r"KeyboardInterrupt|SystemExit|SignalException")
_OF_A_LAUNCHER = re.compile(
    r"ChildFailedError|Process(?:Raised|Exited)Exception|CalledProcessError|EngineDeadError"
    r"|Ray(?:Task|Actor)Error|Actor(?:Died|Unavailable)Error|WorkerCrashedError|(?:TrainingFailed|WorkerGroup)Error"
)
_FROM_A_PEER = re.compile(
    r"Dist\w*Error|Connection (?:closed|reset|refused)|Broken pipe|\bgloo/|NCCL|\bnccl[A-Z]|Timed out"
    r"|[Ss]ocket [Tt]imeout|monitoredBarrier|mismatch between collectives|Barrier timed out|CoordinationService"
)


def facts(case: Case) -> Facts:
    own = _own_exceptions(case)
    fault = _raised_by_ranks(case, own) or _raised_by_unknown(case, own)
    by_type = defaultdict(list)
    for event in reversed(own):
        is_told = fault and fault.logged and (event.rank in fault.who.ranks or event.text == fault.logged.text)
        if not is_told:
            by_type[event.facts.type].append(event)
    remarks = [sentence(f"{writers(events)} logged {events[0].text[:_SHOWN]}") for events in by_type.values()]
    return Facts(faults=[fault] if fault else [], remarks=[*remarks[:2], *_of_launchers(case)])


def _raised_by_ranks(case: Case, own: list[Event]) -> Fault | None:
    last = {event.rank: event for event in events_of(case, "exception") if event.rank is not None}
    own_last = [event for event in own if event.rank is not None and last[event.rank] is event]
    caught = outlived(case, own_last)
    fatal = [event for event in own_last if event not in caught]
    if not fatal:
        return None
    first = earliest(fatal)[0]
    ranks = ranks_of(fatal)
    victims = ranks_of([*last.values(), *events_of(case, "watchdog")])
    victims -= ranks_of([*own_last, *events_of(case, "out-of-memory", "gpu-error")])
    waiting = who_in(case.having("waiting")).ranks - ranks
    ended = ranks_of(events_of(case, "exit")) & ranks
    evidence = []
    if victims:
        evidence.append(sentence(f"{subject(victims)} only lost a peer, timed out or got a signal"))
    if ended:
        evidence.append(f"The launcher saw {subject(ended)} exit.")
    if any(event.text != first.text for event in fatal):
        evidence.append("Their messages differ. The first is shown.")
    return Fault(
        kind="dead-rank" if ended else "exiting",
        certainty=PRESUMED if victims or ended or waiting else HINT,
        reason=f"{subject(ranks)} raised {first.text[:_SHOWN]}",
        who=Members(ranks),
        hosts=hosts_of(case, fatal),
        evidence=evidence,
        advice=[f"Read that traceback in {first.file}."],
        logged=first,
    )


def _raised_by_unknown(case: Case, own: list[Event]) -> Fault | None:
    """Return an exception with no rank before it, if the job ended of an error and not of a timeout."""
    unranked = [event for event in own if event.rank is None]
    ended = events_of(case, "exit", "task-end", "lost-peer") or _launchers_exceptions(case)
    if not unranked or not ended or timeouts_of(case) or case.roll.found - ranks_of(case.snapshot.events):
        return None
    first = earliest(unranked)[0]
    ranks = _exited_alone(case) if len({event.text for event in unranked}) == 1 else NOBODY
    hosts = hosts_of(case, [first])
    return Fault(
        kind="dead-rank",
        certainty=PRESUMED if ranks or first.pid else HINT,
        reason=f"{subject(ranks) or writers([first])}{on_hosts(hosts)} raised {first.text[:_SHOWN]}",
        who=Members(ranks),
        hosts=hosts,
        evidence=[f"The traceback has no rank, but the launcher saw only {subject(ranks)} fail."] if ranks else [],
        advice=[f"Read that traceback in {first.file}."],
        logged=first,
    )


def _exited_alone(case: Case) -> RankSet:
    ranks = ranks_of(events_of(case, "exit")) - ranks_of(events_of(case, "lost-peer"))
    return ranks if len(ranks) == 1 else NOBODY


def _own_exceptions(case: Case) -> list[Event]:
    """Return those that no signal, peer or earlier timeout caused, and that no rule for log lines knows better."""
    known = {event.text for event in case.snapshot.events if event.kind != "exception"}
    timeouts = {event.rank: event for event in reversed(timeouts_of(case)) if event.rank is not None}
    own = []
    for event in events_of(case, "exception"):
        name = event.facts.type
        if _FROM_A_SIGNAL.fullmatch(name) or _OF_A_LAUNCHER.fullmatch(name) or _FROM_A_PEER.search(event.text):
            continue
        has_timed_out = event.rank in timeouts and comes_before(timeouts[event.rank], event)
        if not has_timed_out and event.text not in known:
            own.append(event)
    return own


def _launchers_exceptions(case: Case) -> list[Event]:
    return [event for event in events_of(case, "exception") if _OF_A_LAUNCHER.fullmatch(event.facts.type)]


def _of_launchers(case: Case) -> list[str]:
    """Return a remark if a launcher's traceback is all that the input has."""
    events = _launchers_exceptions(case)
    if not events or len(events) < len(case.snapshot.events) or case.cohorts:
        return []
    name = events[0].facts.type
    return [f"{name} comes from the launcher or driver. It only says that a worker failed: give the workers' logs."]
