"""The faults that a log shows, with the first one first: it is the cause, and the later ones are its effects."""

from __future__ import annotations

from stacktree.analysis.facts import errors, hardware, launchers, network, out_of_memory
from stacktree.analysis.facts.certainty import HINT
from stacktree.analysis.facts.log import comes_before
from stacktree.analysis.facts.types import Facts, Fault
from stacktree.analysis.observe.case import Case


def facts(case: Case) -> Facts:
    found = Facts()
    if not case.snapshot.events:
        return found
    for source in (hardware, out_of_memory, errors, launchers):
        found.add(source.facts(case))
    faults = found.faults
    found.faults = sorted(faults, key=lambda fault: _count_earlier(fault, faults))
    # When a process dies, its peers see the network fail. That is often logged before the death is.
    is_explained = any(fault.certainty > HINT for fault in faults)
    connections = network.facts(case, is_explained)
    found.faults = [*connections.faults, *found.faults]
    found.remarks += connections.remarks
    return found


def _count_earlier(fault: Fault, faults: list[Fault]) -> int:
    """Return how many of the faults are known to have come before this one."""
    if not fault.logged:
        return 0
    return sum(comes_before(other.logged, fault.logged) for other in faults if other.logged)
