"""The values of locals: how far along a rank is, and where ranks differ."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container, Iterable
from heapq import nsmallest
from itertools import islice

from stacktree.analysis.observe.activity import Reader
from stacktree.analysis.observe.cohorts import Cohort, Member, Part, who
from stacktree.analysis.observe.motion import Glimpse
from stacktree.model.stacks import Value

Variable = tuple[str, str]  # function, name
_COMPARED = 1024
_KNOWN_ALREADY = ("rank", "local_rank", "world_size")


def slots(cohort: Cohort, reader: Reader) -> dict[Variable, int]:
    """Where each local of the thread that matters is in its members' last values; outermost first."""
    if not cohort.glimpses:
        return {}
    sample, _, position = cohort.glimpses[-1]
    start = sum(len(thread.variables) for thread in sample.view.threads[:position])
    found: dict[Variable, int] = {}
    for slot, (depth, name) in sorted(enumerate(cohort.thread.variables, start), key=lambda each: each[1][0]):
        found.setdefault((reader.key(cohort.thread.frames[depth])[0], name), slot)
    return found


def value_at(cohort: Cohort, member: Member, slot: int) -> Value | None:
    values = member.process.samples[cohort.glimpses[-1].number].values
    return values[slot] if slot < len(values) else None


def shared_counters(cohorts: list[Cohort], reader: Reader) -> list[Variable]:
    """The counters that all these cohorts show, the slowest first."""
    order = reader.rules.counters
    each = [[variable for variable in slots(cohort, reader) if variable[1] in order] for cohort in cohorts]
    common = [variable for variable in each[0] if all(variable in some for some in each)] if each else []
    return sorted(common, key=lambda variable: order.index(variable[1]))


def split_by(variable: Variable, cohorts: Iterable[Cohort], reader: Reader) -> dict[Value, list[Member]]:
    """Members by their value of one local; the commonest value first."""
    found: dict[Value, list[Member]] = defaultdict(list)
    for cohort in cohorts:
        if (slot := slots(cohort, reader).get(variable)) is not None:
            _sort_into(found, cohort, cohort.members, slot)
    return _commonest_first(found)


def differing_locals(parts: list[Part], reader: Reader) -> dict[Variable, dict[Value, list[Member]]]:
    """For display, so in a large job only the lowest ranks of each part are compared."""
    found: dict[Variable, dict[Value, list[Member]]] = defaultdict(lambda: defaultdict(list))
    for cohort, members, _ in parts[:_COMPARED]:
        some = members if len(members) <= _COMPARED else nsmallest(_COMPARED, members, key=Member.order)
        for variable, slot in slots(cohort, reader).items():
            if variable[1] not in _KNOWN_ALREADY:
                _sort_into(found[variable], cohort, some, slot)
    return {variable: _commonest_first(values) for variable, values in found.items() if len(values) > 1}


def _sort_into(found: dict[Value, list[Member]], cohort: Cohort, members: list[Member], slot: int) -> None:
    for member in members:
        if (value := value_at(cohort, member, slot)) is not None:
            found[value].append(member)


def _commonest_first(found: dict[Value, list[Member]]) -> dict[Value, list[Member]]:
    return dict(sorted(found.items(), key=lambda item: (-len(item[1]), repr(item[0]))))


def spread(values: dict[Value, list[Member]]) -> str:
    """`3 on 0,2-3; 4 on 1`"""
    shown = [f"{value} on {who(members).brief(24)}" for value, members in islice(values.items(), 4)]
    return "; ".join(shown) + (f"; {len(values) - 4:,} more values" if len(values) > 4 else "")


def locals_beside(glimpse: Glimpse, depth: int | None, reader: Reader, omit: Container[str] = ()) -> str:
    """`step=3 index=13`: the thread's counters, then what one frame holds."""
    known = glimpse.sample.locals_of(glimpse.position)
    shown = {name: value for (_, name), value in sorted(known.items()) if name in reader.rules.counters}
    shown |= {name: value for (at, name), value in known.items() if at == depth and not name.startswith("_")}
    telling = [f"{name}={value}" for name, value in shown.items() if name not in omit and name not in _KNOWN_ALREADY]
    return " ".join(telling[:4])
