"""Some ranks wait for peers, and others are at something else."""

from __future__ import annotations

from stacktree.analysis.observe.case import Case, Finding, located
from stacktree.analysis.observe.cohorts import Group, members_of, sides, size, who_in
from stacktree.analysis.observe.helpers import awaited, waits_through_thread
from stacktree.analysis.rules.states import STATES
from stacktree.analysis.steps.doubts import doubts_about, may_await_peers
from stacktree.analysis.steps.run_ahead import late_ones
from stacktree.analysis.waitgraph import WaitGraph
from stacktree.model.report import Kind, Status
from stacktree.util.words import are, says, sentence, them

_FOLLOWED = 64  # suspects whose children and threads are looked at for signs of work
_DATA_ARRIVES = ("socket-io", "queue", "pipe", "poll")


def straggler(case: Case) -> Finding | None:
    waiters, unsure = case.having("waiting"), case.having("unsure")
    elsewhere = [group for group in case.having("elsewhere") if group.activity.role != "peers"]
    if elsewhere and not waiters:
        # Behind a GPU, ranks wait at any line that launches a kernel.
        waiters = [group for group in unsure if group.first.process.gpu_runtime]
    if not waiters:
        return None
    spinning = any(group.motion == "busy" for group in waiters)
    not_polling = [group for group in elsewhere if not may_await_peers(group)]
    on_their_own = [group for group in not_polling if not _may_wait_unseen(case, group, spinning)]
    candidates = on_their_own or not_polling or elsewhere or unsure
    if not candidates or (not elsewhere and _likely_device_waits(unsure, waiters)):
        return None
    if elsewhere and not not_polling and size(elsewhere) > size(waiters):
        return _outnumbered(case, waiters, elsewhere)
    suspects = late_ones(case, candidates, waiters)
    return _accuse(case, suspects, waiters)


def _may_wait_unseen(case: Case, group: Group, waiters_spin: bool) -> bool:
    spins_like_them = waiters_spin and group.motion == "busy" and not group.keeps_gil
    return spins_like_them or waits_through_thread(case, group)


def _likely_device_waits(unsure: list[Group], waiters: list[Group]) -> bool:
    return unsure[0].may_use_gpu and (bool(unsure[0].first.process.gpu_runtime) or size(unsure) > size(waiters))


def _outnumbered(case: Case, waiters: list[Group], majority: list[Group]) -> Finding:
    leaving = all(group.state == "exiting" for group in majority)
    return Finding(
        kind="mismatch",
        status=case.hung_if(leaving and all(group.motion != "moving" for group in majority)),
        confidence="medium" if leaving and not case.partial else "low",
        summary=sentence(f"{case.describe(waiters)}, while {case.describe(majority)}"),
        suspects=members_of(waiters),
        evidence=[
            "Most ranks have finished, so the rest wait for an operation that will not come."
            if leaving
            else "Most ranks poll or wait for a lock, perhaps for something that a waiting rank was to do first. "
            "Either side may be at fault."
        ],
        advice=[] if leaving else ["Find what the larger side waits for, and which rank was to provide it."],
    )


def _accuse(case: Case, suspects: list[Group], waiters: list[Group]) -> Finding:
    culprits, graph = who_in(suspects), WaitGraph(case)
    doubts = doubts_about(case, suspects, waiters)
    status = _status(case, suspects)
    evidence = [_only_ones(case, suspects, waiters), *(reason for _, reason in doubts)]
    counted = {*suspects, *waiters}
    if unclear := [group for group in case.having("unsure") if group not in counted]:
        evidence.append(sentence(f"it is unclear whether these wait for a peer: {case.describe(unclear)}"))
    if status == "stalled":
        evidence.append(sentence(f"{are(culprits)} still at work: slow, or in a loop that will not end"))
    held = f"{says(who_in(waiters), 'waits', 'wait')} for {them(culprits)} in {case.operations(waiters)}"
    return Finding(
        kind=_kind(suspects, waiters),
        status=status,
        confidence=min((level for level, _ in doubts), key=["low", "medium"].index, default="high"),
        summary=sentence(f"{_what(case, suspects)}; {held}"),
        suspects=members_of(suspects),
        evidence=evidence,
        waits=[] if graph.cycles() else graph.waits(),  # a cycle that gets here is not to be trusted
    )


def _kind(suspects: list[Group], waiters: list[Group]) -> Kind:
    if all(group.state == "exiting" for group in suspects):
        return "exiting"
    return "rendezvous" if all(group.state == "rendezvous" for group in waiters) else "straggler"


def _status(case: Case, suspects: list[Group]) -> Status:
    if case.sample_count < 2:
        return "unknown"
    if all(group.stance == "unsure" for group in suspects):
        return case.hung_if(not suspects[0].may_use_gpu)
    return case.hung_if(True) if any(not _at_work(case, group) for group in suspects[:_FOLLOWED]) else "stalled"


def _at_work(case: Case, group: Group) -> bool:
    if group.gil_holder:
        return False
    # A loader wakes to check on its workers, which is not work. Between sleeps, anything may happen.
    if group.motion in ("moving", "busy") or (group.motion == "polling" and group.activity.block == "sleep"):
        return True
    if _is_fed(case, group):
        return True
    return all(any(each.works for each in awaited(case, group, member)) for member in group.members[:_FOLLOWED])


def _is_fed(case: Case, group: Group) -> bool:
    """It wakes again and again where data arrives, as in a download, and what feeds it is not at a standstill."""
    if group.activity.block not in _DATA_ARRIVES or group.state == "data-loading" or not group.wakes_steadily:
        return False
    feeders = awaited(case, group, group.first)
    return not feeders or any(each.motion != "still" for each in feeders)


def _what(case: Case, suspects: list[Group]) -> str:
    if len(sides(suspects, case.doing)) > 1:
        return case.describe(suspects)
    group, members = suspects[0], members_of(suspects)
    doing = case.doing(group)
    helpers = awaited(case, group, group.first) if len(members) == 1 else []
    if helpers and group.gil_holder:
        doing = f"{STATES['gil'].phrase}, which {helpers[0].name} holds"
    elif helpers and helpers[0].pid:
        doing = f"{STATES[group.state].phrase}{case.at(group)}, and its {helpers[0].name} is {helpers[0].doing}"
    return f"{located(members)} {'is' if len(members) == 1 else 'are'} {doing}"


def _only_ones(case: Case, suspects: list[Group], waiters: list[Group]) -> str:
    one = size(suspects) == 1
    if size(suspects) + size(waiters) < size(case.groups):
        return f"{'It is' if one else 'They are'} not waiting for a peer, while others are."
    if case.partial:
        return "Every other rank that was seen is waiting for a peer."
    return "It is the only rank not waiting for a peer." if one else "They are the only ranks not waiting for a peer."
