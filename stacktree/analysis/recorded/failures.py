"""Ranks that raised an exception or were killed, as against those that only lost a peer."""

from __future__ import annotations

import re
from collections.abc import Iterable

from stacktree.analysis.observe.case import Case, Finding
from stacktree.analysis.observe.cohorts import who_in
from stacktree.analysis.recorded.findings import blame, events_of, number, outlived, ranks_of, timed_out, writers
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


def killed(case: Case) -> Finding | None:
    events = [event for event in events_of(case, "exit") if number(event, "code") in _SIGNALS]
    if not (ranks := ranks_of(events)):
        return None
    signal = _SIGNALS[number(events[0], "code") or 0]
    finding = Finding(
        kind="dead-rank",
        status=case.hung_if(False),
        # A launcher also sends SIGKILL, to ranks that ignore its request to end.
        confidence="low" if signal == "SIGKILL" and timed_out(case) else "medium",
        summary=sentence(f"{says(ranks, 'was', 'were')} killed by {signal}, says the launcher"),
    )
    return blame(case, ranks, finding)


def raised(case: Case) -> Finding | None:
    last = {event.rank: event for event in events_of(case, "exception") if event.rank is not None}
    caught = outlived(case, last.values())
    own = [event for event in _own(case, last.values()) if event not in caught]
    if not own:
        return None
    ranks = ranks_of(own)
    victims = ranks_of([*last.values(), *events_of(case, "watchdog")]) - ranks_of(_own(case, last.values()))
    victims -= ranks_of(events_of(case, "out-of-memory"))
    waiting = who_in(case.having("waiting")).ranks - ranks
    ended = ranks_of(events_of(case, "exit")) & ranks
    evidence = [sentence(f"{subject(victims)} only lost a peer, timed out or got a signal")] * bool(victims)
    if ended:
        evidence.append(f"The launcher saw {subject(ended)} exit.")
    if any(event.text != own[0].text for event in own):
        evidence.append("Their messages differ; the first in the input is shown.")
    finding = Finding(
        kind="dead-rank" if ended else "exiting",
        status=case.hung_if(False),
        confidence="medium" if victims or ended or waiting else "low",
        summary=sentence(f"{subject(ranks)} raised {own[0].text[:200]}"),
        evidence=evidence,
        advice=[f"Read that traceback in {own[0].file}."],
    )
    return blame(case, ranks, finding)


def remarks(case: Case, told: str) -> list[str]:
    by_type: dict[str, list[Event]] = {}
    for event in _own(case, reversed(events_of(case, "exception"))):
        by_type.setdefault(event.fact("type"), []).append(event)
    fresh = [some for some in by_type.values() if not any(event.text[:200] in told for event in some)]
    return [sentence(f"{writers(some)} logged {some[0].text[:200]}") for some in fresh[:2]]


def _own(case: Case, exceptions: Iterable[Event]) -> list[Event]:
    """Not caused by a signal or a peer, and not one that memory.py tells of."""
    told = {event.text for event in events_of(case, "out-of-memory")}
    return [
        event
        for event in exceptions
        if not (_FROM_OUTSIDE.fullmatch(event.fact("type")) or _FROM_A_PEER.search(event.text) or event.text in told)
    ]
