"""The job's step counter: where it stands, and how fast it rises."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterator

from stacktree.analysis.observe.case import Case
from stacktree.analysis.observe.cohorts import Cohort, PlacedProcess, who_in
from stacktree.analysis.observe.motion import CHANGES, ThreadSample, changed_locals
from stacktree.analysis.observe.variables import GROUPS_MADE
from stacktree.model.ranks import RankSet
from stacktree.model.report import CounterValue, StepCounter
from stacktree.util.words import count, duration, listing, sentence, subject

_COMPARED = 100  # cohorts that the counter is chosen from
_UNNAMED = 3  # the priority of an integer that only its movement shows to be a counter
_STEPS = re.compile(r"step|iter|^it$", re.IGNORECASE)


def step_counter(case: Case) -> StepCounter | None:
    """Return the variable that best counts the job's steps, or None if no rank shows one."""
    name = _best_name(case)
    if name is None:
        return None
    ranks_at = _ranks_by_value(case, name)
    values = [CounterValue(RankSet(ranks), value) for value, ranks in ranks_at.items() if value is not None]
    if not values:
        return None
    values.sort(key=lambda value: (-len(value.ranks), value.value))
    return StepCounter(name, tuple(values), _per_second(case, name))


def _ranks_by_value(case: Case, name: str) -> dict[int | None, list[int]]:
    ranks_at = defaultdict(list)
    for cohort in case.cohorts:
        if not cohort.thread_samples:
            continue
        last = cohort.thread_samples[-1]
        slot = _slot(last, name)
        if slot is None:
            continue
        for member in cohort.members:
            if member.process.rank is not None:
                ranks_at[_value(member, last.number, slot)].append(member.process.rank)
    return ranks_at


def _best_name(case: Case) -> str | None:
    ranks_with: Counter[str] = Counter()
    moved: set[str] = set()
    for cohort in sorted(case.cohorts, key=len, reverse=True)[:_COMPARED]:
        if cohort.advanced:
            moved |= changed_locals(cohort.thread_samples, case.reader)
        for name in {name for _, name in cohort.thread.variables}:
            ranks_with[name] += len(cohort)

    rules = case.reader.rules
    names = set(filter(rules.is_counter, ranks_with))
    names |= (moved - {GROUPS_MADE, CHANGES}) & ranks_with.keys()

    def best_first(name: str) -> tuple[bool, bool, int, int, int, str]:
        priority = rules.counter_priority(name)
        if priority is None:
            priority = _UNNAMED
        stands_while_others_move = bool(moved) and name not in moved
        is_epoch = "epoch" in name.rpartition(".")[2].lower()
        return stands_while_others_move, is_epoch, priority, -ranks_with[name], rules.counter_order(name), name

    return min(names, key=best_first, default=None)


def _slot(thread_sample: ThreadSample, name: str) -> int | None:
    """Return where the sample keeps the outermost variable of that name."""
    start = sum(len(thread.variables) for thread in thread_sample.sample.view.threads[: thread_sample.position])
    slots = [(depth, slot) for slot, (depth, own) in enumerate(thread_sample.thread.variables, start) if own == name]
    return min(slots)[1] if slots else None


def _value(member: PlacedProcess, sample: int, slot: int) -> int | None:
    values = member.process.samples[sample].values
    value = values[slot] if slot < len(values) else None
    return value if type(value) is int else None


def _per_second(case: Case, name: str) -> float | None:
    """Return the highest rate among the cohorts, or None if the counter was not read twice or has started again."""
    if not case.window:
        return None
    rises = [_rise(cohort, name) for cohort in case.cohorts[:_COMPARED]]
    highest = max((rise for rise in rises if rise is not None), default=-1)
    if highest < 0:
        return None
    return round(highest / case.window, 3)


def _rise(cohort: Cohort, name: str) -> int | None:
    """Return the counter's last value less its first, or None if either is unknown."""
    if len(cohort.thread_samples) < 2:
        return None
    first = _value_in(cohort, cohort.thread_samples[0], name)
    last = _value_in(cohort, cohort.thread_samples[-1], name)
    if first is None or last is None:
        return None
    return last - first


def _value_in(cohort: Cohort, thread_sample: ThreadSample, name: str) -> int | None:
    slot = _slot(thread_sample, name)
    return None if slot is None else _value(cohort.first, thread_sample.number, slot)


def position(counter: StepCounter) -> str:
    """Return `at step 18,204`."""
    name = counter.name.rpartition(".")[2].strip("_")
    value = counter.values[0].value
    if _STEPS.search(name) or not name:
        return f"at step {value:,}"
    return f"at epoch {value:,}" if "epoch" in name.lower() else f"at {counter.name}={value:,}"


def speed(counter: StepCounter) -> str:
    """Return `9.1 steps a second`, or nothing if it was not seen to rise."""
    if not counter.per_second:
        return ""
    unit = " steps" if position(counter).startswith("at step") else ""
    figure = f"{counter.per_second:,.0f}" if counter.per_second >= 10 else f"{counter.per_second:.2g}"
    return f"{figure}{unit} a second"


def values_in_words(counter: StepCounter | None) -> Iterator[str]:
    """Yield the counter's values in a sentence, as they would be written in the job's own log."""
    if counter:
        values = [f"{value.value} on {subject(value.ranks)}" for value in counter.values]
        yield f"`{counter.name}` is {listing(values)}."


def movement(case: Case, counter: StepCounter | None) -> list[str]:
    """Return the sentences that show that the job moves."""
    advanced = [cohort for cohort in case.cohorts if cohort.advanced]
    within = f" in {duration(case.window)}" if case.window else ""
    lines = []
    if counter and _has_changed(case, counter.name, advanced):
        lines.append(f"`{counter.name}` advanced to {_highest(counter)}{within}.")
    calls = _most_calls_finished(case)
    if calls:
        finishers = subject(RankSet(case.records.moving))
        lines.append(sentence(f"{finishers} finished up to {count(calls, 'call')} in a group{within}"))
    if not lines:
        lines.append(sentence(f"{subject(who_in(advanced))} finished at least one call with peers{within}"))
    return lines


def _has_changed(case: Case, name: str, cohorts: list[Cohort]) -> bool:
    return any(name in changed_locals(cohort.thread_samples, case.reader) for cohort in cohorts[:_COMPARED])


def _highest(counter: StepCounter) -> int:
    return max(value.value for value in counter.values)


def _most_calls_finished(case: Case) -> int:
    """Return how many calls the busiest group finished between the first read and the last."""
    return max((entry.moved or 0 for entry in case.snapshot.ledger.entries), default=0)
