"""Everyone waits for peers, but not for the same thing."""

from __future__ import annotations

from stacktree.analysis.observe.case import Case, Finding
from stacktree.analysis.observe.cohorts import Group, Member, members_of, sides, size, who, who_in
from stacktree.analysis.observe.variables import Variable, shared_counters, split_by, spread
from stacktree.analysis.rules.states import POINT_TO_POINT
from stacktree.model.stacks import Value
from stacktree.util.words import are, listing, sentence, subject

_HEAD_COUNT = "The smaller side is named on a head count; the larger one may be the side that left a call out."
_NO_SIDE = "No side has a majority, so none is named."


def different_calls(case: Case) -> Finding | None:
    waiters = _all_waiting_for_peers(case)
    if len(places := sides(waiters, _call)) < 2 or all(group.state in POINT_TO_POINT for group in waiters):
        return None
    # The stages of a pipeline differ in any case, so a vote among them means little.
    staged = any(group.state in POINT_TO_POINT for group in waiters) and len(places) > 2
    odd = [] if staged or 2 * size(places[0]) <= size(waiters) else [group for side in places[1:] for group in side]
    ahead = any(group.activity.deferred or group.runs_backward_on_gpu for group in waiters)
    one_operation = len({group.activity.label for group in waiters}) == 1
    evidence = [
        "Every rank waits for peers, but " + ("from different call sites." if one_operation else "in different calls."),
        *_callers(case, places),
        *_uneven_batches(places),
        *_counter_evidence(case, waiters),
        _HEAD_COUNT if odd else _NO_SIDE,
    ]
    if ahead:
        evidence.append("A wait for an asynchronous operation does not show which call started it.")
    if case.partial:
        evidence.append("They may be separate groups that all wait for a rank that was not seen.")
    return Finding(
        kind="mismatch",
        status=case.hung_if(not (case.partial or ahead or staged)),
        confidence="medium" if odd and not (case.partial or ahead) and case.sample_count > 1 else "low",
        summary=sentence(f"the calls do not match: {_contrast(case, places)}"),
        suspects=members_of(odd),
        evidence=evidence,
    )


def different_steps(case: Case) -> Finding | None:
    """The stacks are the same, and a loop counter is not."""
    waiters = _all_waiting_for_peers(case)
    if not waiters or len(sides(waiters)) > 1 or waiters[0].state in POINT_TO_POINT:
        return None
    for variable, values in _differing_counters(case, waiters):
        common, *rare = values.values()
        majority = 2 * len(common) > size(waiters)
        if not majority and len(values) > 2:
            continue  # each rank counts its own share of something
        odd = [member for members in rare for member in members] if majority else []
        deferred = waiters[0].activity.deferred
        people = are(who(odd)) + " at another step than the rest" if odd else "the ranks are at different steps"
        return Finding(
            kind="mismatch",
            status=case.hung_if(majority and not (case.partial or deferred)),
            confidence="medium" if odd and not deferred else "low",
            summary=sentence(f"{people}, though all are {case.doing(waiters[0])}"),
            suspects=odd,
            evidence=[_tell(variable, values), _HEAD_COUNT if odd else _NO_SIDE],
        )
    return None


def _all_waiting_for_peers(case: Case) -> list[Group]:
    if case.having("elsewhere", "unsure"):
        return []
    waiters = case.having("waiting")
    # A device wait stands for some earlier call, which may well be the one that the others are in.
    return [] if any(group.state == "device" for group in waiters) else waiters


def _call(group: Group) -> object:
    # The rendezvous has several stages, and ranks that wait in different ones still wait together.
    return group.state if group.state == "rendezvous" else group.place


def _contrast(case: Case, places: list[list[Group]]) -> str:
    """Sides that share their last frames are told apart by the line at which they part."""
    groups = [group for side in places for group in side]
    if len(sides(groups, case.doing)) > 1:
        return case.describe(groups)
    return f"all are {case.doing(groups[0])}, but {_called_from(case, places)}"


def _callers(case: Case, places: list[list[Group]]) -> list[str]:
    """Where the table of classes would show one line for all."""
    alike = len({case.doing(side[0]) for side in places}) == 1
    return [sentence(f"it was {_called_from(case, places)}")] if alike else []


def _called_from(case: Case, places: list[list[Group]]) -> str:
    keys = zip(*(side[0].place for side in places), strict=False)
    fork = next((depth for depth, each in enumerate(keys) if len(set(each)) > 1), 0)
    callers = [
        f"from {case.reader.locate(side[0].thread.frames[fork]).place()} on {subject(who_in(side))}"
        for side in places[:3]
    ]
    return f"called {listing(callers)}"


def _uneven_batches(places: list[list[Group]]) -> list[str]:
    states = {side[0].state for side in places}
    if "backward" in states and "collective" in states:
        return ["Some ranks are still in a training step and some are past it, as when batch counts differ."]
    return []


def _counter_evidence(case: Case, waiters: list[Group]) -> list[str]:
    return [_tell(variable, values) for variable, values in _differing_counters(case, waiters)][:1]


def _differing_counters(case: Case, waiters: list[Group]) -> list[tuple[Variable, dict[Value, list[Member]]]]:
    counters = shared_counters(waiters, case.reader)
    return [(each, values) for each in counters if len(values := split_by(each, waiters, case.reader)) > 1]


def _tell(variable: Variable, values: dict[Value, list[Member]]) -> str:
    return f"`{variable[1]}` in {variable[0]} is {spread(values)}."
