"""Facts from the errors that name the other end: a link that failed, or a peer that closed its connections."""

from __future__ import annotations

from collections import Counter

from stacktree.analysis.facts.certainty import HINT, PRESUMED
from stacktree.analysis.facts.log import (
    after_timeouts,
    earliest,
    events_of,
    on_hosts,
    quote,
    timeouts_of,
    writers,
)
from stacktree.analysis.facts.silence import silent_ranks
from stacktree.analysis.facts.types import Facts, Fault
from stacktree.analysis.observe.case import Case
from stacktree.model.ranks import Members
from stacktree.model.recorders import Event
from stacktree.util.words import brief_hosts, count, says, sentence

_FLUSHED = 5  # what every request gets once its queue has failed
_STATUSES = {  # ibv_wc_status
    1: "wrong length",
    2: "queue error",
    4: "local protection error",
    _FLUSHED: "flushed after an earlier error",
    9: "invalid request",
    10: "remote access error",
    11: "remote operation error",
    12: "retries exceeded",
    13: "receiver not ready",
}
_LOOPBACK = ("127.", "::1", "localhost")
_CHECK_LINK = "Test the links between these hosts with stacktree check collectives."
_CHECK_PEER = "Read the other end's log too. A process that died there gives the same error."
_READ_PEER = "Read the log of the process that ended first, and its host's kernel log (dmesg)."


def facts(case: Case, is_explained: bool) -> Facts:
    """Return the failed links or lost peers. If another fault or a timeout explains them, they are only remarks."""
    events = events_of(case, "link-error", "lost-peer")
    if not events:
        return Facts()
    late = after_timeouts(case, events)
    early = [event for event in events if event not in late]
    links = [event for event in early if event.kind == "link-error"]
    if is_explained or not early:
        return Facts(remarks=[sentence(f"{writers(events)} lost a connection, which follows from that")])
    if links:
        return Facts(faults=[_failed_link(links)])
    if timeouts_of(case):  # in an unknown order; a rank that times out closes its connections
        return Facts(remarks=[sentence(f"{writers(events)} lost a connection, as when a peer times out and exits")])
    return Facts(faults=[_lost_peer(case, early)])


def _failed_link(events: list[Event]) -> Fault:
    events = [event for event in events if event.facts.status != _FLUSHED] or events
    first = earliest(events)[0]
    links = {(event.host, event.facts.peer) for event in events}
    ends = Counter(end for link in links for end in set(link) if end)
    shared = [end for end, links_with_it in ends.items() if links_with_it == len(links)]
    here = first.host or writers([first])
    if first.facts.adapter:
        here += f" ({first.facts.adapter})"
    there = f" to {first.facts.peer}" if first.facts.peer else ""
    evidence = []
    if len(links) > 1 and shared:
        evidence.append(f"{count(len(links), 'link')} failed, and {shared[0]} is an end of each.")
    elif len(links) > 1:
        evidence.append(f"{count(len(links), 'link')} failed, with no host in common: look at the switches or set-up.")
    return Fault(
        kind="network",
        certainty=PRESUMED,
        reason=f"the network link from {here}{there} failed: {_error(first)}",
        hosts=shared or list(ends),
        evidence=[*evidence, quote(first)],
        advice=[_CHECK_LINK, _CHECK_PEER],
    )


def _error(event: Event) -> str:
    status = event.facts.status
    if status is None:
        return event.facts.error or "see the line below"
    return f"RDMA status {status} ({_STATUSES[status]})" if status in _STATUSES else f"RDMA status {status}"


def _lost_peer(case: Case, events: list[Event]) -> Fault:
    """Return the peer that closed first. The ranks that lose it exit too, and so close more connections."""
    named = [event for event in events if event.facts.peer]
    if not named:
        reason = f"NCCL on {writers(events)} says that a peer exited or the network failed"
        advice = ["Look for an earlier error in the other ranks' logs. NCCL_DEBUG=WARN makes NCCL name the peer."]
        return Fault(kind="network", certainty=HINT, reason=reason, evidence=[quote(events[0])], advice=advice)
    firsts = earliest(named)
    peers = {event.facts.peer for event in firsts if not event.facts.peer.startswith(_LOOPBACK)}
    here = {event.host for event in named} - peers
    there = f"on {brief_hosts(peers)}" if peers else "on the same host"
    fault = Fault(
        kind="dead-rank",
        certainty=PRESUMED if len(peers) == 1 else HINT,
        reason=f"a peer {there} closed its connection to {writers(named)}{on_hosts(here)}",
        hosts=sorted(peers),
        evidence=["A process closes its connections when it ends, so that peer ended first.", quote(firsts[0])],
        advice=[_READ_PEER],
    )
    silence = silent_ranks(case)
    if silence.ranks and silence.log_is_whole:
        fault.who = Members(silence.ranks)
        fault.certainty = HINT
        fault.evidence = [sentence(f"only {says(silence.ranks, 'has', 'have')} logged no error"), *fault.evidence]
    return fault
