"""How calls, waits and ranks that are elsewhere are spoken of."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from stacktree.analysis.facts.positions import call_name
from stacktree.analysis.facts.types import Elsewhere, Wait
from stacktree.analysis.observe.case import Case
from stacktree.model.ranks import Members
from stacktree.model.recorders import Call
from stacktree.util.words import are, listing

_AFTER_IN = {"wait": "wait()", "device wait": "a device wait", "store wait": "the store", "blocked": "native code"}
_SHOWN = 50  # waits that are looked at for a sentence, which names only a few


class Account(NamedTuple):
    summary: str
    evidence: list[str]  # the weightiest first


def operations(waits: Iterable[Wait]) -> str:
    """Return `all_reduce and barrier`, the commonest first."""
    waiting: dict[str, int] = defaultdict(int)
    for wait in waits:
        waiting[_AFTER_IN.get(wait.operation, wait.operation)] += len(wait.who)
    return listing(sorted(waiting, key=lambda name: -waiting[name]))


def issued_at(call: Call) -> str:
    """Return `model.py:88`, or nothing if the line is unknown."""
    return f"{call.site.file.rpartition('/')[2]}:{call.site.line}" if call.site else ""


def with_tensors(call: Call) -> str:
    """Return `all_reduce of Float [8] at model.py:88`."""
    text = call.operation
    if inputs := " ".join(filter(None, (call.dtype, call.sizes))):
        text += f" of {inputs}"
    return f"{text} at {issued_at(call)}" if call.site else text


def in_call(case: Case, wait: Wait) -> str:
    """Return `in all_reduce #4 of group 1 (data) at model.py:88`."""
    if wait.call:
        at = f" at {issued_at(wait.call)}" if wait.call.site else ""
        return f"in {call_name(wait.call, wait.group)}{at}"
    return case.doing(wait.cohorts[0]) if wait.cohorts else f"in {wait.operation}"


def where_they_wait(case: Case, waits: Iterable[Wait]) -> str:
    """Return `ranks 0,2 are in all_reduce at train.py:43; rank 1 is in barrier at train.py:50`."""
    places = []
    for wait in waits:
        if wait.cohorts and len(wait.who) == sum(map(len, wait.cohorts)):
            places += [(case.doing(cohort), cohort.who) for cohort in wait.cohorts]
        else:
            places.append((in_call(case, wait), wait.who))
    return _describe(places)


def what_they_do(case: Case, facts: Iterable[Elsewhere]) -> str:
    return _describe((doing(case, fact), fact.who) for fact in facts)


def doing(case: Case, fact: Elsewhere) -> str:
    return case.doing(fact.cohort) if fact.cohort else fact.doing


def _describe(places: Iterable[tuple[str, Members]]) -> str:
    alike = defaultdict(list)
    for place, who in places:
        alike[place].append(who)
    largest = sorted(alike, key=lambda place: -sum(map(len, alike[place])))
    clauses = [f"{are(Members.union(alike[place]))} {place}" for place in largest[:_SHOWN]]
    return listing(clauses + largest[_SHOWN:], 3, "; ")
