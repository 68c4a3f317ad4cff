"""What the page's script reads. Frames and rank sets are stored once, and referred to by index."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import chain
from operator import sub

from stacktree.model.ranks import Members
from stacktree.model.report import Placement, ProcessRef, RankClass, Report, Strand, Wait
from stacktree.model.tree import Location, Trace, TreeOptions
from stacktree.render import words
from stacktree.render.leading import waits_in_order
from stacktree.render.palette import Swatch, swatches, unlettered
from stacktree.render.safe import plain

Data = dict[str, object]


def page_data(report: Report) -> Data:
    tables, colours = _Tables(), swatches(report.classes)
    classes = [tables.rank_class(each, colours.get(at) or unlettered(each)) for at, each in enumerate(report.classes)]
    return {
        "verdict": _verdict(report),
        "options": _options(report.options),
        "sampleCount": report.sample_count,
        "hosts": _hosts(report.placements),
        "classes": classes,
        "traces": [tables.trace(trace) for trace in report.traces],
        "locations": [_location(location) for location in tables.locations],
        "groups": [_group(members) for members in tables.groups],
    }


def _verdict(report: Report) -> Data:
    verdict = report.verdict
    return {
        "status": verdict.status,
        "kind": verdict.kind,
        "confidence": verdict.confidence,
        "scope": plain(" ".join(words.scope(report))),
        "taken": plain(words.moment(report.taken)),
        "headline": plain(words.headline(report)),
        "summary": plain(verdict.summary) if verdict.headline else "",
        "evidence": [plain(sentence) for sentence in verdict.evidence],
        "steps": [{"text": plain(step), "command": words.is_command(step)} for step in verdict.next_steps],
        "waitsTitle": words.waits_title(report.waits),
        "waits": [_wait(wait) for wait in waits_in_order(report.waits)],
        "problems": [plain(words.problem(problem)) for problem in report.problems],
    }


def _wait(wait: Wait) -> Data:
    ends = {"waiter": words.who(wait.waiter), "awaited": words.who(wait.awaited)}
    return {**ends, "operation": plain(wait.operation), "inCycle": wait.in_cycle}


def _options(options: TreeOptions) -> Data:
    return {
        "by": options.by,
        "sample": str(options.sample or ""),
        "allThreads": options.all_threads,
        "fullStacks": options.full_stacks,
        "search": str(options.ranks or ""),
    }


def _hosts(placements: Sequence[Placement]) -> Data:
    return {
        "names": [plain(each.host) for each in placements],
        "sizes": [len(each.ranks) for each in placements],
        "silent": [index for index, each in enumerate(placements) if not each.answered],
        "ranks": _steps(chain.from_iterable(each.ranks for each in placements)),
    }


def _group(members: Members) -> Data:
    return {"spans": _steps(chain.from_iterable(members.ranks.spans)), "unranked": list(map(plain, members.unranked))}


def _steps(numbers: Iterable[int]) -> list[int]:
    """Each number less the one before: any regular pattern then compresses to almost nothing."""
    listed = list(numbers)
    return list(map(sub, listed, chain([0], listed)))


def _location(location: Location) -> Data:
    return {
        "name": plain(location.function),
        "file": plain(location.file),
        "path": plain(location.path),
        "line": location.line,
        "source": plain(location.source),
        "library": location.library,
        "note": location.kind == "note",
    }


def _process(process: ProcessRef | None) -> str:
    if process is None:
        return ""
    rank, pid = "" if process.rank is None else f"rank {process.rank}", f"pid {process.pid}" if process.pid else ""
    return plain(", ".join(filter(None, (" on ".join(filter(None, (rank, process.host))), pid, process.label))))


class _Tables:
    def __init__(self) -> None:
        self.locations: dict[Location, int] = {}
        self.groups: dict[Members, int] = {}

    def rank_class(self, rank_class: RankClass, swatch: Swatch) -> Data:
        details = [(plain(each.text), self._frame(each.location), plain(each.locals)) for each in rank_class.details]
        return {
            **swatch._asdict(),
            "group": self._group(rank_class.members),
            "label": plain(rank_class.label),
            "suspect": rank_class.suspect,
            "representative": _process(rank_class.representative),
            "frames": self._stack(rank_class.frames),
            "site": self._frame(rank_class.site),
            "locals": plain(rank_class.locals),
            "details": details,
            "threads": [self._strand(strand) for strand in rank_class.threads],
            "children": [self._strand(strand) for strand in rank_class.children],
            "variables": [(plain(name), plain(values)) for name, values in rank_class.variables],
            "command": plain(rank_class.command),
        }

    def trace(self, trace: Trace) -> Data:
        return {
            "frames": self._stack(trace.locations),
            "shown": trace.shown,
            "group": self._group(trace.members),
            "rankClass": trace.rank_class,
            "samples": trace.samples,
            "thread": plain(trace.thread),
        }

    def _strand(self, strand: Strand) -> Data:
        frames = self._stack(strand.locations)
        return {"name": plain(strand.name), "doing": plain(strand.doing), "frames": frames, "idle": strand.idle}

    def _stack(self, locations: Iterable[Location]) -> list[int]:
        return [self.locations.setdefault(location, len(self.locations)) for location in locations]

    def _frame(self, location: Location | None) -> int | None:
        return self._stack([location])[0] if location else None

    def _group(self, members: Members) -> int:
        return self.groups.setdefault(members, len(self.groups))
