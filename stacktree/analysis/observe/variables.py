"""The values of locals: how far along a rank is, and where ranks differ."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container, Iterable
from itertools import islice

from stacktree.analysis.observe.activity import StackReader
from stacktree.analysis.observe.cohorts import Cohort, PlacedProcess, who
from stacktree.analysis.observe.motion import CHANGES, ThreadSample
from stacktree.model.stacks import Value
from stacktree.util.words import subject

Variable = tuple[str, str]  # function, name
GROUPS_MADE = "torch.groups_made"  # from the agent. All ranks must make every group, members or not
KNOWN_ALREADY = ("rank", "local_rank", "world_size", CHANGES)  # not worth showing
_MOST_SHOWN = 4  # values or variables on one line


def slots(cohort: Cohort, reader: StackReader) -> dict[Variable, int]:
    """Return where each local of the thread that matters is in its members' last values."""
    return slots_in(cohort.thread_samples[-1], reader) if cohort.thread_samples else {}


def slots_in(thread_sample: ThreadSample, reader: StackReader) -> dict[Variable, int]:
    """Return where each local of the thread is in its sample's values; outermost first."""
    thread = thread_sample.thread
    start = sum(len(earlier.variables) for earlier in thread_sample.sample.view.threads[: thread_sample.position])
    by_depth = sorted((depth, slot, name) for slot, (depth, name) in enumerate(thread.variables, start))
    found: dict[Variable, int] = {}
    for depth, slot, name in by_depth:
        function, _, _ = reader.key(thread.frames[depth])
        found.setdefault((function, name), slot)
    return found


def value_at(cohort: Cohort, member: PlacedProcess, slot: int) -> Value | None:
    """Return this rank's last value of the local in one of the cohort's `slots`."""
    values = member.process.samples[cohort.thread_samples[-1].number].values
    return values[slot] if slot < len(values) else None


def shared_counters(cohorts: list[Cohort], reader: StackReader) -> list[Variable]:
    """Return the step counters that all these cohorts show, the slowest first."""
    if not cohorts:
        return []
    first, *others = cohorts
    common = [(function, name) for function, name in slots(first, reader) if _shows_how_far(name, reader)]
    for cohort in others:
        shown = slots(cohort, reader)
        common = [variable for variable in common if variable in shown]
    return sorted(common, key=lambda variable: reader.rules.counter_order(variable[1]))


def _shows_how_far(name: str, reader: StackReader) -> bool:
    return name == GROUPS_MADE or reader.rules.counts_steps(name)


def split_by(variable: Variable, cohorts: Iterable[Cohort], reader: StackReader) -> dict[Value, list[PlacedProcess]]:
    """Return the members by their value of one local, the commonest value first."""
    by_value: dict[Value, list[PlacedProcess]] = defaultdict(list)
    for cohort in cohorts:
        slot = slots(cohort, reader).get(variable)
        if slot is None:
            continue
        for member in cohort.members:
            value = value_at(cohort, member, slot)
            if value is not None:
                by_value[value].append(member)
    commonest_first = sorted(by_value, key=lambda value: (-len(by_value[value]), repr(value)))
    return {value: by_value[value] for value in commonest_first}


def spread(values: dict[Value, list[PlacedProcess]]) -> str:
    """Return `3 on ranks 0,2-3; 4 on rank 1`."""
    shown = [f"{value} on {subject(who(members))}" for value, members in islice(values.items(), _MOST_SHOWN)]
    if len(values) > _MOST_SHOWN:
        shown.append(f"{len(values) - _MOST_SHOWN:,} more values")
    return "; ".join(shown)


def is_private(name: str) -> bool:
    """Return whether the name is like `_x` or `loader._x`. Those mostly hold a library's own state."""
    return name.startswith("_") or "._" in name


def locals_beside(
    thread_sample: ThreadSample, depth: int | None, reader: StackReader, omit: Container[str] = ()
) -> str:
    """Return `step=3 index=13`: the thread's counters, then what one frame holds."""
    known = thread_sample.sample.locals_of(thread_sample.position)
    shown = _distinct_counters(known, reader)
    if depth is not None:
        # A script's globals are mostly settings, such as a port. A function's locals say what it is working on.
        in_function = thread_sample.thread.frames[depth].function != "<module>"
        if in_function or not shown:
            shown |= _public_locals(known, depth)
            shown.pop(GROUPS_MADE, None)
    pairs = []
    for name, value in shown.items():
        if name not in omit and name not in KNOWN_ALREADY:
            pairs.append(f"{name}={value}")
    return " ".join(pairs[:_MOST_SHOWN])


def _distinct_counters(known: dict[tuple[int, str], Value], reader: StackReader) -> dict[str, Value]:
    """Return the step counters, each under its shortest name: `sampler.epoch` only repeats `epoch`."""
    counters = {}
    seen = set()
    for depth, name in sorted(known, key=_shortest_path_first):
        value = known[depth, name]
        attribute = name.rpartition(".")[2]
        if reader.rules.counts_steps(name) and (attribute, value) not in seen:
            seen.add((attribute, value))
            counters[name] = value
    return counters


def _shortest_path_first(local: tuple[int, str]) -> tuple[int, int, str]:
    depth, name = local
    return name.count("."), depth, name


def _public_locals(known: dict[tuple[int, str], Value], frame_depth: int) -> dict[str, Value]:
    in_frame = {name: value for (depth, name), value in known.items() if depth == frame_depth}
    return {name: value for name, value in in_frame.items() if not is_private(name)}
