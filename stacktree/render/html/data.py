"""What the page's script reads. script/load.js unpacks it."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import chain

from stacktree.model.ranks import RankSet
from stacktree.model.report import HOST_MARK, PID_MARK, Collective, Placement, Report, StepCounter, WaitEdge
from stacktree.model.steps import ShellCommand
from stacktree.render import palette, words
from stacktree.render.html.tables import Data, PageTables, differences
from stacktree.render.html.views import views
from stacktree.render.html.wait_graph import Box, draw_waits
from stacktree.render.safe import plain
from stacktree.render.wait_order import nodes_of, waits_from_the_root
from stacktree.util.words import duration


def page_data(report: Report) -> Data:
    tables = PageTables()
    data: Data = {
        "verdict": _verdict(report),
        "options": _options(report),
        "palette": _palette(),
        "size": _size(report),
        "sampleCount": report.sample_count,
        "hasStacks": any(rank_class.frames for rank_class in report.classes),
        "seen": tables.ranks(report.ranks_seen),
        "suspects": tables.ranks(report.verdict.suspects),
        "hosts": _hosts(report.placements),
        "views": views(report, tables),
        "waits": [_wait(wait, tables) for wait in waits_from_the_root(report)],
        "waitGraph": _wait_graph(report, tables),
        "collectives": [_collective(call, tables) for call in report.collectives],
        "steps": _steps(report.progress, tables),
        "commandTemplate": {"text": plain(report.command_template), "host": HOST_MARK, "pid": PID_MARK},
    }
    return data | tables.data(report.options)


def _verdict(report: Report) -> Data:
    verdict = report.verdict
    footer = []
    if verdict.kind != "none":
        footer.append(f"Kind: {verdict.kind}.")
    if report.taken:
        footer.append(f"Taken {words.timestamp(report.taken)}.")
    return {
        "status": verdict.status,
        "confidence": verdict.confidence,
        "scope": plain(" ".join(words.scope(report))),
        "headline": plain(words.headline(report)),
        "summary": plain(verdict.summary),
        "evidence": [plain(sentence) for sentence in verdict.evidence if sentence != verdict.summary],
        "steps": [{"text": plain(str(step)), "command": isinstance(step, ShellCommand)} for step in verdict.steps],
        "problems": [plain(words.problem(problem)) for problem in report.problems],
        "footer": plain(" ".join(footer)),
    }


def _options(report: Report) -> Data:
    """Return how the controls start, by their ids."""
    options = report.options
    return {
        "by": options.by,
        "sample": str(options.sample or ""),
        "allThreads": options.all_threads,
        "fullStacks": options.full_stacks,
        "search": str(options.ranks or ""),
        "focus": plain(options.focus or ""),
        "hide": plain(options.hide or ""),
        "colour": "group" if report.collectives and not report.classes else "class",
    }


def _palette() -> Data:
    def colours(swatch: palette.Swatch) -> Data:
        return {"colour": swatch.colour, "ink": swatch.ink}

    return {
        "alarm": colours(palette.ALARM),
        "other": colours(palette.OTHER),
        "otherSuspect": colours(palette.OTHER_SUSPECT),
        "cool": [colours(swatch) for swatch in palette.spare_swatches([])],
    }


def _size(report: Report) -> int:
    """Return one more than the highest rank that the job is known to have."""
    sets = [report.ranks_seen, report.verdict.suspects, RankSet.below(report.world_size or 0)]
    sets += [rank_class.members.ranks for rank_class in report.classes]
    sets += [call.members for call in report.collectives]
    sets += [node.ranks for node in nodes_of(report.waits)]
    highest = [ranks.spans[-1][1] for ranks in sets if ranks]
    highest += [placement.ranks[-1] for placement in report.placements if placement.ranks]
    return max(highest, default=-1) + 1


def _hosts(placements: Sequence[Placement]) -> Data:
    pids = (placement.pids or [0] * len(placement.ranks) for placement in placements)
    return {
        "names": [plain(placement.host) for placement in placements],
        "sizes": [len(placement.ranks) for placement in placements],
        "silent": [index for index, placement in enumerate(placements) if not placement.answered],
        "ranks": differences(chain.from_iterable(placement.ranks for placement in placements)),
        "pids": differences(chain.from_iterable(pids)),
    }


def _wait(wait: WaitEdge, tables: PageTables) -> Data:
    return {
        "waiter": tables.members(wait.waiter),
        "awaited": tables.members(wait.awaited),
        "operation": plain(wait.operation),
        "inCycle": wait.in_cycle,
    }


def _wait_graph(report: Report, tables: PageTables) -> Data:
    drawing = draw_waits(report)
    return {
        "title": words.waits_title(report.waits),
        "width": drawing.width,
        "height": drawing.height,
        "nodes": [_box(box, tables) for box in drawing.boxes],
        "arrows": drawing.arrows,
    }


def _box(box: Box, tables: PageTables) -> Data:
    return {
        "members": tables.members(box.members),
        "title": box.title,
        "doing": box.doing,
        "root": box.root,
        "rest": box.rest,
        "x": box.x,
        "y": box.y,
        "width": box.width,
        "height": box.height,
    }


def _collective(call: Collective, tables: PageTables) -> Data:
    title = call.operation if call.number is None else f"{call.operation} #{call.number}"
    group = f"group {call.group} ({call.description})" if call.description else f"group {call.group}"
    return {
        "title": plain(title),
        "group": plain(group),
        "kind": plain(call.description),
        "members": tables.ranks(call.members),
        "entered": tables.ranks(call.entered),
        "missing": tables.ranks(call.missing),
        "site": tables.frame(call.site),
        "age": "" if call.age is None else duration(call.age),
    }


def _steps(counter: StepCounter | None, tables: PageTables) -> list[Data]:
    if counter is None:
        return []
    steps: list[Data] = []
    for step in counter.values:
        steps.append({"label": plain(f"{counter.name}={step.value}"), "members": tables.ranks(step.ranks)})
    return steps
