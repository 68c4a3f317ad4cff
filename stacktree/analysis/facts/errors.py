"""Facts about ranks that raised an exception of their own, and did not only lose a peer."""

from __future__ import annotations

import re
from collections import defaultdict

from stacktree.analysis.facts.certainty import HINT, PRESUMED
from stacktree.analysis.facts.log import (
    comes_before,
    earliest,
    events_of,
    first_of_each_rank,
    hosts_of,
    last_of_each_rank,
    on_hosts,
    outlived,
    ranked,
    ranks_of,
    timeouts_of,
    unranked,
    writers,
)
from stacktree.analysis.facts.types import NOBODY, Facts, Fault
from stacktree.analysis.observe.case import Case
from stacktree.analysis.observe.cohorts import who_in
from stacktree.model.ranks import Members, RankSet
from stacktree.model.recorders import Event
from stacktree.util.words import sentence, subject

_SHOWN = 200  # characters of a message
_REMARKS = 2  # about other exceptions, at most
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
    found = Facts()
    if fault := _raised_by_ranks(case, own) or _raised_by_unknown(case, own):
        found.faults.append(fault)
        own = [event for event in own if not _tells_of(fault, event)]
    found.remarks += _other_exceptions(own)
    found.remarks += _only_a_launchers_traceback(case)
    return found


def _tells_of(fault: Fault, event: Event) -> bool:
    if event.rank in fault.who.ranks:
        return True
    return fault.logged is not None and event.text == fault.logged.text


def _other_exceptions(events: list[Event]) -> list[str]:
    """Return a remark for each of the last types of exception that were logged."""
    by_type = defaultdict(list)
    for event in reversed(events):
        by_type[event.facts.type].append(event)
    last_types = list(by_type.values())[:_REMARKS]
    return [sentence(f"{writers(same_type)} logged {same_type[0].text[:_SHOWN]}") for same_type in last_types]


def _raised_by_ranks(case: Case, own: list[Event]) -> Fault | None:
    """Return the ranks whose last exception was their own, and ended them."""
    last = last_of_each_rank(events_of(case, "exception"))
    own_last = [event for event in ranked(own) if last[event.rank] is event]
    caught = outlived(case, own_last)
    fatal = [event for event in own_last if event not in caught]
    if not fatal:
        return None
    victims = ranks_of(events_of(case, "exception", "watchdog"))
    victims -= ranks_of([*own_last, *events_of(case, "out-of-memory", "gpu-error")])
    return _fault_of_ranks(case, fatal, victims)


def _fault_of_ranks(case: Case, fatal: list[Event], victims: RankSet) -> Fault:
    first = earliest(fatal)[0]
    ranks = ranks_of(fatal)
    waiting = who_in(case.having("waiting")).ranks - ranks
    ended = ranks_of(events_of(case, "exit")) & ranks
    evidence = []
    if victims:
        evidence.append(sentence(f"{subject(victims)} only lost a peer, timed out or got a signal"))
    if ended:
        evidence.append(f"The launcher saw {subject(ended)} exit.")
    if any(event.text != first.text for event in fatal):
        evidence.append("The ranks raised different errors. The first is shown.")
    had_an_effect = victims or ended or waiting
    return Fault(
        kind="dead-rank" if ended else "exiting",
        certainty=PRESUMED if had_an_effect else HINT,
        reason=f"{subject(ranks)} raised {first.text[:_SHOWN]}",
        who=Members(ranks),
        hosts=hosts_of(case, fatal),
        evidence=evidence,
        advice=[f"Read that traceback in {first.file}."],
        logged=first,
    )


def _raised_by_unknown(case: Case, own: list[Event]) -> Fault | None:
    """Return an exception whose traceback names no rank, if the job ended of an error and not of a timeout."""
    exceptions = unranked(own)
    if not exceptions or not _ended_of_an_error(case):
        return None
    first = earliest(exceptions)[0]
    messages = {event.text for event in exceptions}
    ranks = _exited_alone(case) if len(messages) == 1 else NOBODY
    hosts = hosts_of(case, [first])
    who = writers([first])
    evidence = []
    if ranks:
        who = subject(ranks)
        evidence.append(f"The traceback has no rank, but the launcher saw only {who} fail.")
    return Fault(
        kind="dead-rank",
        certainty=PRESUMED if ranks or first.pid else HINT,
        reason=f"{who}{on_hosts(hosts)} raised {first.text[:_SHOWN]}",
        who=Members(ranks),
        hosts=hosts,
        evidence=evidence,
        advice=[f"Read that traceback in {first.file}."],
        logged=first,
    )


def _ended_of_an_error(case: Case) -> bool:
    """Return whether the log shows an end with no timeout, and no rank has a stack but no line in the log."""
    if timeouts_of(case):
        return False
    if case.roll.found - ranks_of(case.snapshot.events):
        return False
    return bool(events_of(case, "exit", "task-end", "lost-peer") or _launchers_exceptions(case))


def _exited_alone(case: Case) -> RankSet:
    ranks = ranks_of(events_of(case, "exit")) - ranks_of(events_of(case, "lost-peer"))
    return ranks if len(ranks) == 1 else NOBODY


def _own_exceptions(case: Case) -> list[Event]:
    """Return the exceptions that no signal, peer or earlier timeout caused, and that no rule for lines explains."""
    explained = {event.text for event in case.snapshot.events if event.kind != "exception"}
    timeouts = first_of_each_rank(ranked(timeouts_of(case)))
    own = []
    for event in events_of(case, "exception"):
        if event.text in explained or _comes_from_outside(event):
            continue
        timeout = timeouts.get(event.rank)
        if timeout and comes_before(timeout, event):
            continue
        own.append(event)
    return own


def _comes_from_outside(exception: Event) -> bool:
    """Return whether it only tells of a signal, or of another process's failure."""
    name = exception.facts.type
    if _FROM_A_SIGNAL.fullmatch(name) or _OF_A_LAUNCHER.fullmatch(name):
        return True
    return bool(_FROM_A_PEER.search(exception.text))


def _launchers_exceptions(case: Case) -> list[Event]:
    return [event for event in events_of(case, "exception") if _OF_A_LAUNCHER.fullmatch(event.facts.type)]


def _only_a_launchers_traceback(case: Case) -> list[str]:
    """Return a remark if a launcher's traceback is all that the input has."""
    events = _launchers_exceptions(case)
    has_other_evidence = len(events) < len(case.snapshot.events) or case.cohorts
    if not events or has_other_evidence:
        return []
    name = events[0].facts.type
    return [f"{name} comes from the launcher or driver. It only says that a worker failed. Add the workers' logs."]
