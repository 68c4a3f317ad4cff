"""Facts from the exceptions that were read from the ranks' memory, often before anything is logged."""

from __future__ import annotations

from stacktree.analysis.facts.certainty import PRESUMED, SHOWN
from stacktree.analysis.facts.types import Facts, Fault
from stacktree.analysis.observe.case import Case, located
from stacktree.analysis.observe.cohorts import PlacedProcess, members_of, who
from stacktree.model.snapshot import Raised
from stacktree.model.states import State

_FROM_OUTSIDE = ("KeyboardInterrupt", "SystemExit", "SignalException", "GeneratorExit")


def facts(case: Case) -> Facts:
    """Return the fault of ranks that raised and are shutting down. Others may be in a retry loop."""
    exiting = members_of(cohort for cohort in case.cohorts if cohort.state is State.EXITING)
    failed = [member for member in exiting if _is_own(member.process.exception)]
    if not failed:
        return Facts()
    first = min(failed, key=PlacedProcess.order)
    assert first.process.exception
    verb = "is" if len(failed) == 1 else "are"
    others_keep_waiting = case.having("waiting") and case.read_twice
    fault = Fault(
        kind="exiting",
        certainty=SHOWN if others_keep_waiting else PRESUMED,
        reason=f"{located(failed)} raised {describe(case, first.process.exception)}, and {verb} shutting down",
        who=who(failed),
        stuck=PRESUMED,
    )
    return Facts(faults=[fault])


def _is_own(raised: Raised | None) -> bool:
    """Return whether the exception is the rank's own failure. What torch.distributed raises comes from a peer."""
    if raised is None or raised.type in _FROM_OUTSIDE:
        return False
    return raised.frame is None or "torch/distributed/" not in raised.frame.file


def describe(case: Case, raised: Raised) -> str:
    """Return text such as `ValueError at train.py:38 (the batch is empty)`."""
    text = raised.type
    if raised.frame:
        text += f" at {case.reader.locate(raised.frame).place()}"
    return f"{text} ({raised.message})" if raised.message else text
