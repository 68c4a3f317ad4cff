"""Facts about ranks that raised an exception or were killed, as against those that only lost a peer."""

from __future__ import annotations

import re
from collections import defaultdict

from stacktree.analysis.facts.certainty import HINT, PRESUMED
from stacktree.analysis.facts.log import events_of, number, outlived, ranks_of, writers
from stacktree.analysis.facts.types import Facts, Fault
from stacktree.analysis.observe.case import Case
from stacktree.analysis.observe.cohorts import who_in
from stacktree.model.ranks import Members
from stacktree.model.recorders import Event
from stacktree.util.words import says, sentence, subject

_SIGNALS = {-4: "SIGILL", -7: "SIGBUS", -8: "SIGFPE", -9: "SIGKILL", -11: "SIGSEGV"}  # SIGABRT is the watchdog's
_FROM_OUTSIDE = re.compile(
    r"KeyboardInterrupt|SystemExit|SignalException|ChildFailedError|Process(?:Raised|Exited)Exception|CalledProcessError"
)
_FROM_A_PEER = re.compile(
    r"Dist\w*Error|Connection (?:closed|reset|refused)|Broken pipe|\bgloo/|NCCL|\bnccl[A-Z]|Timed out"
    r"|[Ss]ocket [Tt]imeout|monitoredBarrier|mismatch between collectives"
)


def facts(case: Case) -> Facts:
    own = _own_exceptions(case)
    raised = _raised(case, own)
    told = raised[0].who.ranks if raised else ()
    by_type = defaultdict(list)
    for event in reversed(own):
        if event.rank not in told:
            by_type[event.fact("type")].append(event)
    remarks = [sentence(f"{writers(events)} logged {events[0].text[:200]}") for events in by_type.values()]
    return Facts(faults=[*_killed(case), *raised], remarks=remarks[:2])


def _killed(case: Case) -> list[Fault]:
    events = [event for event in events_of(case, "exit") if number(event, "code") in _SIGNALS]
    ranks = ranks_of(events)
    if not ranks:
        return []
    signal = _SIGNALS[number(events[0], "code") or 0]
    # A launcher also sends SIGKILL, to ranks that ignore its request to end.
    by_launcher = signal == "SIGKILL" and bool(events_of(case, "watchdog"))
    reason = f"{says(ranks, 'was', 'were')} killed by {signal}, says the launcher"
    return [Fault(kind="dead-rank", certainty=HINT if by_launcher else PRESUMED, reason=reason, who=Members(ranks))]


def _raised(case: Case, own: list[Event]) -> list[Fault]:
    last = {event.rank: event for event in events_of(case, "exception") if event.rank is not None}
    own_last = [event for event in own if last.get(event.rank or 0) is event]
    caught = outlived(case, own_last)
    fatal = [event for event in own_last if event not in caught]
    if not fatal:
        return []
    ranks = ranks_of(fatal)
    victims = ranks_of([*last.values(), *events_of(case, "watchdog")])
    victims -= ranks_of([*own_last, *events_of(case, "out-of-memory")])
    waiting = who_in(case.having("waiting")).ranks - ranks
    ended = ranks_of(events_of(case, "exit")) & ranks
    evidence = []
    if victims:
        evidence.append(sentence(f"{subject(victims)} only lost a peer, timed out or got a signal"))
    if ended:
        evidence.append(f"The launcher saw {subject(ended)} exit.")
    if any(event.text != fatal[0].text for event in fatal):
        evidence.append("Their messages differ; the first in the input is shown.")
    fault = Fault(
        kind="dead-rank" if ended else "exiting",
        certainty=PRESUMED if victims or ended or waiting else HINT,
        reason=f"{subject(ranks)} raised {fatal[0].text[:200]}",
        who=Members(ranks),
        evidence=evidence,
        advice=[f"Read that traceback in {fatal[0].file}."],
    )
    return [fault]


def _own_exceptions(case: Case) -> list[Event]:
    """Return those that no signal or peer caused, and that out_of_memory.py does not tell of."""
    out_of_memory = {event.text for event in events_of(case, "out-of-memory")}
    own = []
    for event in events_of(case, "exception"):
        is_effect = _FROM_OUTSIDE.fullmatch(event.fact("type")) or _FROM_A_PEER.search(event.text)
        if not is_effect and event.text not in out_of_memory:
            own.append(event)
    return own
