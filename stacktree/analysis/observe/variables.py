"""The values of locals: how far along a rank is, and where ranks differ."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container, Iterable
from itertools import islice

from stacktree.analysis.observe.activity import Reader
from stacktree.analysis.observe.cohorts import Cohort, Member, who
from stacktree.analysis.observe.motion import CHANGES, Glimpse
from stacktree.model.stacks import Value
from stacktree.util.words import subject

Variable = tuple[str, str]  # function, name
GROUPS_MADE = "torch.groups_made"  # from the agent. All ranks must make every group, members or not
KNOWN_ALREADY = ("rank", "local_rank", "world_size", CHANGES)


def slots(cohort: Cohort, reader: Reader) -> dict[Variable, int]:
    """Return where each local of the thread that matters is in its members' last values."""
    return slots_in(cohort.glimpses[-1], reader) if cohort.glimpses else {}


def slots_in(glimpse: Glimpse, reader: Reader) -> dict[Variable, int]:
    """Return where each local of the thread is in its sample's values; outermost first."""
    thread = glimpse.thread
    start = sum(len(earlier.variables) for earlier in glimpse.sample.view.threads[: glimpse.position])
    by_depth = sorted((depth, slot, name) for slot, (depth, name) in enumerate(thread.variables, start))
    found: dict[Variable, int] = {}
    for depth, slot, name in by_depth:
        function = reader.key(thread.frames[depth])[0]
        found.setdefault((function, name), slot)
    return found


def value_at(cohort: Cohort, member: Member, slot: int) -> Value | None:
    values = member.process.samples[cohort.glimpses[-1].number].values
    return values[slot] if slot < len(values) else None


def shared_counters(cohorts: list[Cohort], reader: Reader) -> list[Variable]:
    """Return the step counters that all these cohorts show, the slowest first."""
    if not cohorts:
        return []
    common = [variable for variable in slots(cohorts[0], reader) if _is_position(variable[1], reader)]
    for cohort in cohorts[1:]:
        shown = slots(cohort, reader)
        common = [variable for variable in common if variable in shown]
    return sorted(common, key=lambda variable: reader.rules.counter_order(variable[1]))


def _is_position(name: str, reader: Reader) -> bool:
    return name == GROUPS_MADE or reader.rules.counts_steps(name)


def split_by(variable: Variable, cohorts: Iterable[Cohort], reader: Reader) -> dict[Value, list[Member]]:
    """Members by their value of one local; the commonest value first."""
    found: dict[Value, list[Member]] = defaultdict(list)
    for cohort in cohorts:
        if (slot := slots(cohort, reader).get(variable)) is not None:
            _sort_into(found, cohort, cohort.members, slot)
    return _commonest_first(found)


def _sort_into(found: dict[Value, list[Member]], cohort: Cohort, members: list[Member], slot: int) -> None:
    for member in members:
        if (value := value_at(cohort, member, slot)) is not None:
            found[value].append(member)


def _commonest_first(found: dict[Value, list[Member]]) -> dict[Value, list[Member]]:
    return dict(sorted(found.items(), key=lambda item: (-len(item[1]), repr(item[0]))))


def spread(values: dict[Value, list[Member]]) -> str:
    """Return `3 on ranks 0,2-3; 4 on rank 1`."""
    shown = [f"{value} on {subject(who(members))}" for value, members in islice(values.items(), 4)]
    return "; ".join(shown) + (f"; {len(values) - 4:,} more values" if len(values) > 4 else "")


def is_private(name: str) -> bool:
    """Return whether the name is like `_x` or `loader._x`. Those mostly hold a library's own state."""
    return name.startswith("_") or "._" in name


def locals_beside(glimpse: Glimpse, depth: int | None, reader: Reader, omit: Container[str] = ()) -> str:
    """Return `step=3 index=13`: the thread's counters, then what one frame holds."""
    known = glimpse.sample.locals_of(glimpse.position)
    counters: dict[tuple[str, Value], str] = {}
    for (_, name), value in sorted(known.items(), key=lambda item: (item[0][1].count("."), item[0])):
        if reader.rules.counts_steps(name):
            counters.setdefault((name.rpartition(".")[2], value), name)  # `sampler.epoch` repeats `epoch`
    shown = {name: value for (_, value), name in counters.items()}
    # A script's globals are mostly settings, such as a port. A function's locals say what it is working on.
    if depth is not None and not (shown and glimpse.thread.frames[depth].function == "<module>"):
        shown |= {name: value for (at, name), value in known.items() if at == depth and not is_private(name)}
        shown.pop(GROUPS_MADE, None)
    telling = [f"{name}={value}" for name, value in shown.items() if name not in omit and name not in KNOWN_ALREADY]
    return " ".join(telling[:4])
