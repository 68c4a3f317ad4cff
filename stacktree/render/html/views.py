"""The classes, stacks and locals that the page shows: those of the last sample, and of each that differs from it."""

from __future__ import annotations

from collections.abc import Hashable, Sequence

from stacktree.model.report import Detail, HelperStack, Local, ProcessRef, RankClass, Report
from stacktree.model.states import State
from stacktree.model.tree import Trace
from stacktree.render.html.tables import Data, PageTables, differences
from stacktree.render.palette import Swatch, spare_swatches, swatches, unlettered
from stacktree.render.safe import plain

# No command looks deeper at a process in one of these states.
_UNREADABLE_STATES = (State.DEAD, State.STOPPED, State.TRACED, State.UNREADABLE, State.UNREACHED)
_EXACT_IN_JAVASCRIPT = 2**52  # with room for the difference between two numbers


def views(report: Report, tables: PageTables) -> list[Data]:
    """Return the last sample's view, then the others, each with its sample counted from 1."""
    colours = swatches(report.classes)
    found = [_view(report.classes, report.traces, report.locals, colours, tables)]
    earlier_colours = _EarlierColours(report.classes, colours)
    for sample in report.earlier_samples:
        colours = earlier_colours.of(sample.classes)
        view = _view(sample.classes, sample.traces, sample.locals, colours, tables)
        found.append(view | {"sample": sample.number + 1})
    return found


class _EarlierColours:
    """A class keeps its letter and colour in all samples. One that the last sample lacks gets a spare one."""

    def __init__(self, last_classes: Sequence[RankClass], colours: dict[int, Swatch]) -> None:
        self._spare = spare_swatches(list(colours.values()))
        self._known: dict[Hashable, Swatch] = {}
        for index, swatch in colours.items():
            self._known.setdefault(_identity(last_classes[index]), swatch)

    def of(self, classes: Sequence[RankClass]) -> dict[int, Swatch]:
        colours = {}
        for index, rank_class in enumerate(classes):
            identity = _identity(rank_class)
            if identity not in self._known and self._spare:
                self._known[identity] = self._spare.pop() if rank_class.suspect else self._spare.pop(0)
            if identity in self._known:
                colours[index] = self._known[identity]
        return colours


def _identity(rank_class: RankClass) -> Hashable:
    """Return what makes a class the same in two samples. A running class is at a random line, which is left out."""
    site = None if rank_class.state is State.RUNNING else rank_class.site
    return rank_class.suspect, rank_class.label, site


def _view(
    classes: Sequence[RankClass],
    traces: Sequence[Trace],
    differing: Sequence[Local],
    colours: dict[int, Swatch],
    tables: PageTables,
) -> Data:
    packed_classes = []
    for index, rank_class in enumerate(classes):
        swatch = colours.get(index) or unlettered(rank_class)
        packed_classes.append(_rank_class(rank_class, tables) | swatch._asdict())
    return {
        "classes": packed_classes,
        "traces": [_trace(trace, tables) for trace in traces],
        "locals": [_local(local) for local in differing],
    }


def _rank_class(rank_class: RankClass, tables: PageTables) -> Data:
    return {
        "members": tables.members(rank_class.members),
        "label": plain(rank_class.label),
        "suspect": rank_class.suspect,
        "representative": _process(rank_class.representative) if rank_class.representative else None,
        "frames": tables.stack(rank_class.frames),
        "site": tables.frame(rank_class.site),
        "locals": plain(rank_class.locals),
        "details": [_detail(detail, tables) for detail in rank_class.details],
        "threads": [_helper(helper, tables) for helper in rank_class.threads],
        "children": [_helper(helper, tables) for helper in rank_class.children],
        "readable": rank_class.state not in _UNREADABLE_STATES,
        "command": plain(rank_class.command),
    }


def _process(process: ProcessRef) -> Data:
    if process.rank is not None:
        name = f"rank {process.rank}"
    elif process.pid:
        name = f"pid {process.pid}"
    else:
        name = "one process"
    return {"rank": process.rank, "name": name, "program": plain(process.label)}


def _detail(detail: Detail, tables: PageTables) -> Data:
    return {"text": plain(detail.text), "location": tables.frame(detail.location), "locals": plain(detail.locals)}


def _helper(helper: HelperStack, tables: PageTables) -> Data:
    return {
        "name": plain(helper.name),
        "doing": plain(helper.doing),
        "frames": tables.stack(helper.locations),
        "idle": helper.idle,
    }


def _trace(trace: Trace, tables: PageTables) -> Data:
    return {
        "frames": tables.stack(trace.locations),
        "shown": trace.shown,
        "members": tables.members(trace.members),
        "classIndex": trace.rank_class,
        "samples": trace.samples,
        "thread": plain(trace.thread),
    }


def _local(local: Local) -> Data:
    data: Data = {
        "function": plain(local.function),
        "name": plain(local.name),
        "ranks": differences(local.ranks),
        "unranked": [plain(name) for name in local.unranked],
    }
    # Only small integers go as numbers: JavaScript would round a 64-bit seed. Other values go as indices of texts.
    numbers = [value for value in local.values if type(value) is int]
    all_numbers = len(numbers) == len(local.values)
    if all_numbers and max(map(abs, numbers), default=0) < _EXACT_IN_JAVASCRIPT:
        return data | {"numbers": differences(numbers)}
    index_of: dict[str, int] = {}
    indices = [index_of.setdefault(str(value), len(index_of)) for value in local.values]
    return data | {"numbers": differences(indices), "texts": [plain(text) for text in index_of]}
