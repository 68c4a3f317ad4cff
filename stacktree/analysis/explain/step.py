"""The job's step counter: where it stands, and how fast it rises."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator

from stacktree.analysis.observe.case import Case
from stacktree.analysis.observe.cohorts import Cohort, Member, who_in
from stacktree.analysis.observe.motion import CHANGES, Glimpse, changed_locals
from stacktree.analysis.observe.variables import GROUPS_MADE
from stacktree.model.ranks import RankSet
from stacktree.model.report import CounterValue, StepCounter
from stacktree.util.words import count, duration, listing, sentence, subject

_COMPARED = 100  # cohorts that the counter is chosen from
_UNNAMED = 3  # the priority of an integer that only its movement shows to be a counter
_STEPS = re.compile(r"step|iter|^it$", re.IGNORECASE)


def step_counter(case: Case) -> StepCounter | None:
    """Return the variable that best counts the job's steps, or None if no rank shows one."""
    name = _choose(case)
    if name is None:
        return None
    ranks = defaultdict(list)
    for cohort in case.cohorts:
        slot = _slot(cohort.glimpses[-1], name) if cohort.glimpses else None
        if slot is None:
            continue
        number = cohort.glimpses[-1].number
        for member in cohort.members:
            if member.process.rank is not None:
                ranks[_value(member, number, slot)].append(member.process.rank)
    values = [CounterValue(RankSet(some), value) for value, some in ranks.items() if value is not None]
    values.sort(key=lambda value: (-len(value.ranks), value.value))
    return StepCounter(name, tuple(values), _per_second(case, name)) if values else None


def _choose(case: Case) -> str | None:
    shown_by: dict[str, int] = defaultdict(int)
    moved: set[str] = set()
    for cohort in sorted(case.cohorts, key=len, reverse=True)[:_COMPARED]:
        if cohort.advanced:
            moved |= changed_locals(cohort.glimpses, case.reader)
        for name in {name for _, name in cohort.thread.variables}:
            shown_by[name] += len(cohort)
    priorities = {name: case.reader.rules.counter_priority(name) for name in shown_by}
    names = [name for name in shown_by if priorities[name] is not None or name in moved - {GROUPS_MADE, CHANGES}]

    def rank(name: str) -> tuple[bool, bool, int, int, int, str]:
        priority = _UNNAMED if priorities[name] is None else priorities[name] or 0
        is_epoch = "epoch" in name.rpartition(".")[2].lower()
        stands = bool(moved) and name not in moved
        return stands, is_epoch, priority, -shown_by[name], case.reader.rules.counter_order(name), name

    return min(names, key=rank, default=None)


def _slot(glimpse: Glimpse, name: str) -> int | None:
    """Return where the sample keeps the outermost variable of that name."""
    start = sum(len(thread.variables) for thread in glimpse.sample.view.threads[: glimpse.position])
    slots = [(depth, slot) for slot, (depth, own) in enumerate(glimpse.thread.variables, start) if own == name]
    return min(slots)[1] if slots else None


def _value(member: Member, sample: int, slot: int) -> int | None:
    values = member.process.samples[sample].values
    value = values[slot] if slot < len(values) else None
    return value if type(value) is int else None


def _per_second(case: Case, name: str) -> float | None:
    """Return the highest rate among the cohorts, or None if the counter was not read twice or has started again."""
    if not case.window:
        return None
    rises = [rise for cohort in case.cohorts[:_COMPARED] if (rise := _rise(cohort, name)) is not None]
    return round(max(rises) / case.window, 3) if rises and max(rises) >= 0 else None


def _rise(cohort: Cohort, name: str) -> int | None:
    values = []
    for glimpse in (*cohort.glimpses[:1], *cohort.glimpses[1:][-1:]):
        slot = _slot(glimpse, name)
        values.append(None if slot is None else _value(cohort.first, glimpse.number, slot))
    if len(values) < 2 or values[0] is None or values[1] is None:
        return None
    return values[1] - values[0]


def position(counter: StepCounter) -> str:
    """`at step 18,204`"""
    name = counter.name.rpartition(".")[2].strip("_")
    value = counter.values[0].value
    if _STEPS.search(name) or not name:
        return f"at step {value:,}"
    return f"at epoch {value:,}" if "epoch" in name.lower() else f"at {counter.name}={value:,}"


def speed(counter: StepCounter) -> str:
    """`9.1 steps a second`, or nothing if it was not seen to rise."""
    if not counter.per_second:
        return ""
    unit = " steps" if position(counter).startswith("at step") else ""
    figure = f"{counter.per_second:,.0f}" if counter.per_second >= 10 else f"{counter.per_second:.2g}"
    return f"{figure}{unit} a second"


def standing(counter: StepCounter | None) -> Iterator[str]:
    """Yield the counter's values in a sentence, as they would be written in the job's own log."""
    if counter:
        values = [f"{value.value} on {subject(value.ranks)}" for value in counter.values]
        yield f"`{counter.name}` is {listing(values)}."


def movement(case: Case, counter: StepCounter | None) -> list[str]:
    """Return what shows that the job moves."""
    advanced = [cohort for cohort in case.cohorts if cohort.advanced]
    within = f" in {duration(case.window)}" if case.window else ""
    lines = []
    if counter and any(counter.name in changed_locals(cohort.glimpses, case.reader) for cohort in advanced[:_COMPARED]):
        lines.append(f"`{counter.name}` advanced to {max(value.value for value in counter.values)}{within}.")
    if calls := max((entry.moved or 0 for entry in case.snapshot.ledger.entries), default=0):
        finishers = subject(RankSet(case.records.moving))
        lines.append(sentence(f"{finishers} finished calls{within}: {count(calls, 'call')} in the busiest group"))
    return lines or [sentence(f"{subject(who_in(advanced))} came out of a wait for peers{within}")]
