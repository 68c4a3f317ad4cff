"""What to do when a log shows that ranks waited, and nothing shows why."""

from __future__ import annotations

import shlex

from stacktree.analysis.facts.log import events_of, first_of_each_rank, timeouts_of
from stacktree.analysis.observe.case import Case
from stacktree.model.recorders import Event
from stacktree.model.report import Kind
from stacktree.model.steps import Unbroken

_FIRST_COLLECTIVE = (
    "The very first collective timed out, so suspect the set-up: the network interface, peer-to-peer access between "
    "the GPUs, or two ranks on one GPU. Run stacktree check collectives in the same allocation."
)
_OUT_OF_STEP = (
    "The ranks timed out at different sequence numbers, so they are out of step: some made calls that others did "
    "not. Look for a branch or a loop count that depends on the rank or its data."
)
_OTHER_CALLS = "Make every rank run the same collectives, with the same sizes. Look for rank-dependent code."
_READ_ITS_LOG = "Read the last lines that the suspect logged. To get its stack next time, use stacktree run --stall."
_TURN_RECORDER_ON = (
    "The Flight Recorder was off. stacktree run turns it on, and so does TORCH_FR_BUFFER_SIZE=2000 "
    "(before torch 2.8, TORCH_NCCL_TRACE_BUFFER_SIZE=2000)."
)
_DUMPS_MAY_EXIST = (
    "From torch 2.11, each rank has written a Flight Recorder dump to ~/.cache/torch/comm_lib_trace_rank_N on its "
    "host. Give those with the log, before the next job overwrites them. With an older torch, use stacktree run."
)
_ASK_RAS_AGAIN = (
    "Ask RAS again after ten seconds, and give both answers in one file. Warning: on NCCL 2.26.2 to 2.28.9, a query "
    "can crash a job that has a missing rank."
)


def advice(case: Case, kind: Kind) -> list[str]:
    if _is_one_ras_answer(case):
        return [_ASK_RAS_AGAIN]
    numbered = [event for event in timeouts_of(case) if event.facts.number is not None]
    if not numbered or kind not in ("all-waiting", "mismatch", "straggler"):
        return []
    numbers = {_sequence_number(event) for event in first_of_each_rank(numbered).values()}
    steps = _about_numbers(kind, numbers)
    if not case.snapshot.ledger.recorded:
        steps.append(_about_dumps(events_of(case, "recorder")))
    return steps


def _is_one_ras_answer(case: Case) -> bool:
    if case.cohorts or case.read_twice:
        return False
    recorders = {group.recorder for group in case.snapshot.ledger.groups}
    return recorders == {"ras"}


def _about_numbers(kind: Kind, numbers: set[int]) -> list[str]:
    """Return the advice that follows from the numbers of the collectives that timed out."""
    if kind == "straggler":
        return [_READ_ITS_LOG]
    if kind == "mismatch":
        return [_OUT_OF_STEP if len(numbers) > 1 else _OTHER_CALLS]
    if numbers == {1}:
        return [_FIRST_COLLECTIVE]
    return []


def _sequence_number(event: Event) -> int:
    return max(event.facts.number or 1, 1)


def _about_dumps(events: list[Event]) -> str:
    if any(event.facts.off for event in events):
        return _TURN_RECORDER_ON
    paths = [event.facts.path for event in events if event.facts.path]
    if paths:
        return Unbroken(f"The ranks wrote Flight Recorder dumps. Give them with the log: {shlex.quote(paths[0])}*")
    return _DUMPS_MAY_EXIST
