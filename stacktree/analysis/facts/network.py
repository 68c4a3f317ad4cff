"""Facts from the errors that name the other end: a link that failed, or a peer that closed its connections."""

from __future__ import annotations

from collections import Counter

from stacktree.analysis.facts.certainty import HINT, PRESUMED
from stacktree.analysis.facts.log import (
    earliest,
    events_of,
    not_after_timeouts,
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
_CHECK_PEER = "Also read the log of the host at the other end. A process that died there gives the same error."
_READ_PEER = "Read the log of the process that ended first, and its host's kernel log (dmesg)."


def facts(case: Case, is_explained: bool) -> Facts:
    """Return the failed links or lost peers. If another fault or a timeout explains them, they are only remarks."""
    events = events_of(case, "link-error", "lost-peer")
    if not events:
        return Facts()
    early = not_after_timeouts(case, events)
    links = [event for event in early if event.kind == "link-error"]
    if is_explained or not early:
        return _as_remark(events, "That is an effect of the failure, and not its cause.")
    if links:
        return Facts(faults=[_failed_link(links)])
    if timeouts_of(case):  # in an unknown order; a rank that times out closes its connections
        return _as_remark(events, "That also happens when a peer times out and exits.")
    return Facts(faults=[_lost_peer(case, early)])


def _as_remark(events: list[Event], meaning: str) -> Facts:
    lost = sentence(f"{writers(events)} lost a connection")
    return Facts(remarks=[f"{lost} {meaning}"])


def _failed_link(events: list[Event]) -> Fault:
    not_flushed = [event for event in events if event.facts.status != _FLUSHED]
    if not_flushed:
        events = not_flushed
    first = earliest(events)[0]
    links = {(event.host, event.facts.peer) for event in events}
    links_of_host = _count_links_by_host(links)
    on_every_link = [host for host, number in links_of_host.items() if number == len(links)]
    evidence = []
    if len(links) > 1:
        evidence.append(_several_links(len(links), on_every_link))
    evidence.append(quote(first))
    return Fault(
        kind="network",
        certainty=PRESUMED,
        reason=f"the network link {_from_and_to(first)} failed: {_error(first)}",
        hosts=on_every_link or list(links_of_host),
        evidence=evidence,
        advice=[_CHECK_LINK, _CHECK_PEER],
    )


def _count_links_by_host(links: set[tuple[str, str]]) -> Counter[str]:
    counts: Counter[str] = Counter()
    for link in links:
        counts.update(set(link) - {""})
    return counts


def _several_links(links: int, on_every_link: list[str]) -> str:
    if on_every_link:
        return f"{count(links, 'link')} failed. All of them start or end at {on_every_link[0]}."
    return f"{count(links, 'link')} failed, with no host in common. Check the switches and the network settings."


def _from_and_to(event: Event) -> str:
    """Return `from gpu01 (mlx5_0) to 192.0.2.9`, as far as the line says."""
    text = f"from {event.host or writers([event])}"
    if event.facts.adapter:
        text += f" ({event.facts.adapter})"
    if event.facts.peer:
        text += f" to {event.facts.peer}"
    return text


def _error(event: Event) -> str:
    status = event.facts.status
    if status is None:
        return event.facts.error or "see the line below"
    if status in _STATUSES:
        return f"RDMA status {status} ({_STATUSES[status]})"
    return f"RDMA status {status}"


def _lost_peer(case: Case, events: list[Event]) -> Fault:
    """Return the peer that closed first. The ranks that lose it exit too, and so close more connections."""
    named = [event for event in events if event.facts.peer]
    if not named:
        reason = f"NCCL on {writers(events)} says that a peer exited or the network failed"
        advice = ["Look for an earlier error in the other ranks' logs. NCCL_DEBUG=WARN makes NCCL name the peer."]
        return Fault(kind="network", certainty=HINT, reason=reason, evidence=[quote(events[0])], advice=advice)
    firsts = earliest(named)
    peers = _remote_peers(firsts)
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


def _remote_peers(events: list[Event]) -> set[str]:
    peers = {event.facts.peer for event in events}
    return {peer for peer in peers if not peer.startswith(_LOOPBACK)}
