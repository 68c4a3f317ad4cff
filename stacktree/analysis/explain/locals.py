"""The locals of all ranks side by side, to show where they differ."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable
from itertools import chain
from operator import itemgetter

from stacktree.analysis.observe.activity import StackReader
from stacktree.analysis.observe.cohorts import PlacedProcess, who
from stacktree.analysis.observe.motion import ThreadSample
from stacktree.analysis.observe.variables import KNOWN_ALREADY, Variable, is_private, slots_in
from stacktree.model.report import Detail, Local
from stacktree.model.stacks import Value
from stacktree.util.words import count, subject

_USUAL_SHARE = 0.75  # of a class. With fewer, no value is the usual one
_MAX_REMARKS = 2


class Column:
    """One local of some processes. It is kept in pieces, so that a local that is the same everywhere costs little."""

    def __init__(self) -> None:
        self.pieces: list[tuple[list[PlacedProcess], list[Value]]] = []

    def members(self) -> Iterable[PlacedProcess]:
        return chain.from_iterable(members for members, _ in self.pieces)

    def values(self) -> Iterable[Value]:
        return chain.from_iterable(values for _, values in self.pieces)

    def differs(self) -> bool:
        first = next(iter(self.values()))
        return any(values.count(first) < len(values) for _, values in self.pieces)


Columns = dict[Variable, Column]


def read_columns(parts: Iterable[tuple[ThreadSample, list[PlacedProcess]]], reader: StackReader) -> Columns:
    """Return every local of these members, outermost first. Each thread sample says where its members' values are."""
    columns: Columns = defaultdict(Column)
    for thread_sample, members in parts:
        slots = slots_in(thread_sample, reader)
        if not slots:
            continue
        rows = [member.process.samples[thread_sample.number].values for member in members]
        shortest = min(map(len, rows))
        for (function, name), slot in slots.items():
            if slot < shortest and name not in KNOWN_ALREADY:
                values = list(map(itemgetter(slot), rows))
                columns[function, name].pieces.append((members, values))
    return columns


def differing_names(columns: Columns) -> set[str]:
    return {name for (_, name), column in columns.items() if column.differs()}


def differing_locals(columns_of_classes: Iterable[Columns]) -> tuple[Local, ...]:
    """Return the locals that have more than one value in the job, the private ones last."""
    merged: Columns = defaultdict(Column)
    for columns in columns_of_classes:
        for variable, column in columns.items():
            merged[variable].pieces += column.pieces
    differing = [_local(variable, column) for variable, column in merged.items() if column.differs()]
    return tuple(sorted(differing, key=lambda local: is_private(local.name)))


def _local(variable: Variable, column: Column) -> Local:
    ranks, values = [], []
    names, unranked_values = [], []
    for member, value in zip(column.members(), column.values(), strict=True):
        if member.process.rank is None:
            names.append(member.name)
            unranked_values.append(value)
        else:
            ranks.append(member.process.rank)
            values.append(value)
    return Local(*variable, tuple(ranks), tuple(names), (*values, *unranked_values))


def odd_values(columns: Columns) -> list[Detail]:
    """Return a remark on each local in which a few members of a class differ from the rest; the innermost first."""
    remarks = []
    for (_, name), column in reversed(columns.items()):
        if is_private(name) or not column.differs():
            continue
        if remark := _odd_value(name, column):
            remarks.append(Detail(remark))
        if len(remarks) == _MAX_REMARKS:
            break
    return remarks


def _odd_value(name: str, column: Column) -> str:
    """Return `size=7 on rank 3, but size=8 on 63 others`, or nothing if no value is the usual one."""
    counts = Counter(column.values())
    usual, usual_count = counts.most_common(1)[0]
    if usual_count < _USUAL_SHARE * counts.total():
        return ""
    pairs = zip(column.members(), column.values(), strict=True)
    odd_ranks = subject(who(member for member, value in pairs if value != usual))
    odd = [value for value in counts if value != usual]
    others = count(usual_count, "other")
    if len(odd) == 1:
        return f"{name}={odd[0]} on {odd_ranks}, but {name}={usual} on {others}"
    return f"{name} has {len(odd):,} different values on {odd_ranks}, but {name}={usual} on {others}"
