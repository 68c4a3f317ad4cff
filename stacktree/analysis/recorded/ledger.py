"""What Flight Recorder dumps say: calls that do not match, and who has not come."""

from __future__ import annotations

from collections.abc import Iterator

from msgspec.structs import replace

from stacktree.analysis.observe.case import Case, Finding
from stacktree.analysis.observe.cohorts import size
from stacktree.analysis.recorded.findings import (
    HEAD_COUNT,
    NO_SIDE,
    blame,
    contrast,
    groups_of,
    minority,
    split,
    timed_out,
)
from stacktree.analysis.recorded.stalls import Stall, entries_by_group, find_stalls, group_name, knots, unfinished
from stacktree.analysis.steps.doubts import may_await_peers
from stacktree.model.ranks import Members, RankSet
from stacktree.model.recorders import Call, Entry
from stacktree.model.report import Confidence, Status, Wait
from stacktree.util.words import listing, says, sentence, subject, them

# The others may differ in size from rank to rank, or have inputs only on the root.
_SAME_INPUT = ("all_reduce", "allreduce", "broadcast", "reduce", "all_gather_base", "all_gather_into_tensor")
_BLOCKING = ("collective", "send", "recv", "p2p", "async-wait", "store", "rendezvous")
_ONE_READING = "One dump of each rank cannot tell a stuck rank from a late one."


def calls_differ(case: Case) -> Finding | None:
    for group, entries in entries_by_group(case.snapshot.ledger, "flight-recorder"):
        for number, calls in _up_to_the_stall(entries):
            sides = split((rank, _signature(call)) for rank, call in calls)
            if len(sides) < 2:
                continue
            odd = minority(sides.values())
            shown = {ranks: next(call for rank, call in calls if rank in ranks) for ranks in sides.values()}
            told = contrast({call: ranks for ranks, call in shown.items()}, _tell)
            finding = Finding(
                kind="mismatch",
                status=_cannot_meet(case),
                confidence="medium",
                summary=f"Collective #{number} of {group_name(group)} does not match: {told}.",
                evidence=[HEAD_COUNT if odd else NO_SIDE],
            )
            return blame(case, odd, finding)
    return None


def _cannot_meet(case: Case) -> Status:
    """Such waits need no window, unless the stacks show that the dumps caught a job in motion."""
    return "unknown" if any(group.advanced for group in case.groups) else "hung"


def _up_to_the_stall(entries: list[Entry]) -> Iterator[tuple[int, list[tuple[int, Call]]]]:
    """The calls with each number, oldest first. A mismatch can pass, and stall a later call."""
    stalled = min((call.number for entry in entries if (call := unfinished(entry))), default=-1)
    by_number: dict[int, dict[int, Call]] = {}
    for entry in entries:
        for call in entry.calls:
            if not call.p2p and call.number <= stalled:
                by_number.setdefault(call.number, {})[entry.rank] = call  # of a batch, the last stands for all
    return ((number, list(by_number[number].items())) for number in sorted(by_number))


def _signature(call: Call) -> tuple[str, int, str]:
    exact = call.operation in _SAME_INPUT or call.operation.startswith("reduce_scatter")
    return (call.operation, call.elements, call.dtype) if exact else (call.operation, 0, "")


def _tell(call: Call) -> str:
    tensors = " ".join(filter(None, (call.dtype, call.sizes)))
    site = f" at {call.site.file.rpartition('/')[2]}:{call.site.line}" if call.site else ""
    return f"{call.operation}{f' of {tensors}' * bool(tensors)}{site}"


def waits(case: Case) -> Finding | None:
    stalls = find_stalls(case.snapshot.ledger)
    if not stalls:
        return None
    waiting = RankSet.union(stall.waiters for stall in stalls)
    free = RankSet.union(stall.awaited for stall in stalls) - waiting
    recorded = case.snapshot.ledger.recorded
    # Of a group with no list of members, any rank that waits nowhere may be one.
    bystanders = recorded - waiting if any(stall.is_lone for stall in stalls) else RankSet()
    knot = next(iter(knots(stalls)), []) if len(stalls) > 1 and not free & recorded else []
    knot = knot or _strayed(stalls)
    if free & recorded:
        finding, knot = _late(case, stalls, free & recorded, "high"), []
    elif knot:
        finding = _crossed(case, knot)
    elif bystanders:
        finding = _late(case, stalls, bystanders, "medium")
    else:
        finding = _unrecorded(case, stalls, free) if free else _nobody_missing(case, stalls)
    return replace(finding, waits=_edges(stalls, knot))


def _late(case: Case, stalls: list[Stall], ranks: RankSet, at_best: Confidence) -> Finding:
    held = [stall for stall in stalls if stall.awaited & ranks] or stalls
    groups = groups_of(case, ranks)
    still = bool(groups) and all(group.motion == "still" for group in groups)
    evidence = [f"Flight Recorder shows no unfinished operation on {subject(ranks)}."]
    if behind := RankSet.union(stall.waiters for stall in stalls) - held[0].waiters:
        evidence.append(sentence(f"{says(behind, 'waits', 'wait')} in other operations"))
    confidence = at_best if still or timed_out(case) else "medium"
    if any(group.state in _BLOCKING for group in groups):
        confidence = "low"
        evidence.append("The stacks show a wait there that Flight Recorder does not record.")
    elif size(group for group in groups if may_await_peers(group)) > len(held[0].waiters):
        confidence = "low"
        evidence.append("They poll or wait for a lock, perhaps for something that a waiting rank was to do first.")
    elif not (still or timed_out(case) or case.sample_count > 1):
        evidence.append(_ONE_READING)
    finding = Finding(
        kind="straggler",
        status=case.hung_if(still),
        confidence=confidence,
        summary=sentence(
            f"{says(ranks, 'has', 'have')} not entered {held[0]}, "
            f"where {says(held[0].waiters, 'waits', 'wait')} for {them(ranks)}"
        ),
        evidence=evidence,
        advice=[f"Take the stack of {subject(ranks)}, with stacktree attach while the job runs."] * (not groups),
    )
    return blame(case, ranks, finding)


def _strayed(stalls: list[Stall]) -> list[Stall]:
    """Ranks that are awaited in one group have opened another, of unknown members."""
    for lone in (stall for stall in stalls if stall.is_lone):
        for stall in stalls:
            if lone.waiters <= stall.awaited:
                return [stall, lone]
    return []


def _crossed(case: Case, knot: list[Stall]) -> Finding:
    two_collectives = len(knot) == 2 and not any(stall.call.p2p for stall in knot)
    awaited = RankSet.union(stall.awaited for stall in knot)
    inside = RankSet.union(stall.waiters for stall in knot) & awaited
    ranks = minority(stall.waiters for stall in knot) if two_collectives else inside
    places = listing([f"{says(stall.waiters, 'is', 'are')} in {stall}" for stall in knot], 3, "; ")
    finding = Finding(
        kind="mismatch" if two_collectives else "deadlock",
        status=_cannot_meet(case),
        confidence="medium",
        summary=sentence(f"the ranks wait in different groups: {places}" if two_collectives else places),
        evidence=[
            "Flight Recorder shows that none of these can finish before another does.",
            *[HEAD_COUNT if ranks else NO_SIDE] * two_collectives,
        ],
        advice=["Check which group each rank passes there, and that all use their groups in the same order."]
        * two_collectives,
    )
    return blame(case, ranks, finding)


def _unrecorded(case: Case, stalls: list[Stall], ranks: RankSet) -> Finding:
    stall = next(stall for stall in stalls if stall.awaited & ranks)
    return Finding(
        kind="all-waiting",
        status=case.hung_if(False),
        confidence="low",
        summary=sentence(f"{says(stall.waiters, 'waits', 'wait')} in {stall}"),
        evidence=[f"There is no Flight Recorder dump of {subject(ranks)}; if none was written, look there first."],
    )


def _nobody_missing(case: Case, stalls: list[Stall]) -> Finding:
    stall = next((stall for stall in stalls if not stall.awaited), stalls[0])
    left_behind = len(stall.passed) > len(stall.waiters)
    if stall.passed:
        evidence = f"{says(stall.passed, 'has', 'have')} finished it, unless the dumps are from different moments"
    else:
        members = "member" if stall.group.members else "member whose dump is here"
        evidence = f"every {members} has entered it, and the calls match"
    finding = Finding(
        kind="all-waiting",
        status=case.hung_if(False),
        confidence="low",
        summary=sentence(f"{says(stall.waiters, 'has', 'have')} not finished {stall}"),
        evidence=[sentence(evidence)],
        advice=["If it stays so, suspect the network or a GPU: stacktree check collectives, stacktree check gpu."],
    )
    return blame(case, stall.waiters if left_behind else RankSet(), finding)


def _edges(stalls: list[Stall], knot: list[Stall]) -> list[Wait]:
    """A class of waiters is one node of the picture, so a stall points at those classes that it waits for."""
    nodes = {rank: stall.waiters for stall in reversed(stalls) for rank in stall.waiters}
    waiting = RankSet(nodes)
    cycle = {stall.waiters for stall in knot} if all(stall.awaited for stall in knot) else set()
    edges = []
    for stall in stalls:
        targets = {nodes[rank]: None for rank in stall.awaited & waiting} | {stall.awaited - waiting: None}
        label = f"{stall.operation}, {stall.group.name or group_name(stall.group)}"
        for target in filter(None, targets):
            edges.append(Wait(Members(stall.waiters), Members(target), label, {stall.waiters, target} <= cycle))
    return edges
