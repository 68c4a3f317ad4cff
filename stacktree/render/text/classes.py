"""The first screen's table: a row per class, with the user's own line of code."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from stacktree.model.report import RankClass
from stacktree.model.tree import Location
from stacktree.render import words
from stacktree.render.leading import classes_besides, leading_classes
from stacktree.render.text.lines import FAINT, LOCALS, SUSPECT, Line, Span, fit, length, pad, span, wrap

CLASSES = 6
DETAILS = 6  # in the whole table
GAP = 2
LOCALS_ROOM = 20  # the least that locals are cut to


class Row(NamedTuple):
    ranks: Line
    label: Line
    site: Line
    source: Line
    locals: Line
    note: str = ""  # a sentence above the row


def class_table(classes: Sequence[RankClass], width: int) -> list[Line]:
    if not classes:
        return []
    shown = leading_classes(classes, CLASSES)
    details = max(DETAILS // max(sum(bool(classes[index].details) for index in shown), 1), 1)
    lines = _lay_out([row for index in shown for row in _rows(classes[index], details, width)], width)
    if rest := classes_besides(classes, shown):
        lines += wrap([Span("  ... ", FAINT)], [span(words.other_classes(rest), FAINT)], width)
    return lines


def _rows(rank_class: RankClass, details: int, width: int) -> list[Row]:
    style = SUSPECT if rank_class.suspect else ""
    ranks = [Span("> " if rank_class.suspect else "  ", style), span(rank_class.members.brief(width // 4), style)]
    label = fit([span(rank_class.label, style or "bold")], width // 3)
    rows = [Row(fit(ranks, width // 3 + 2), label, *_code(rank_class.site, rank_class.locals))]
    rows += [Row([], [], *_code(each.location, each.locals), each.text) for each in rank_class.details[:details]]
    if (more := len(rank_class.details) - details) > 0:
        rows.append(Row([], [], [], [], [], f"... {words.count(more, 'more detail')} in --format html"))
    return rows


def _code(location: Location | None, values: str) -> tuple[Line, Line, Line]:
    site = [span(words.frame(location))] if location else []
    source = [span(location.source, FAINT)] if location and location.source else []
    return site, source, [span(values, LOCALS)] if values else []


def _lay_out(rows: list[Row], width: int) -> list[Line]:
    """All rows take the same shape: one line if they all fit in one, otherwise with the source below."""
    label_at = max(length(row.ranks) for row in rows) + GAP
    site_at = label_at + max(length(row.label) for row in rows if row.site or row is rows[0]) + GAP
    source_at = site_at + max(length(row.site) for row in rows) + GAP
    inline = all(source_at + _least_room(row) <= width for row in rows)
    lines = []
    for row in rows:
        lines += wrap([Span(" " * label_at)], [span(row.note)], width) if row.note else []
        lead = pad([*pad(row.ranks, label_at), *row.label], site_at)
        if inline:
            lines.append([*pad([*lead, *row.site], source_at), *_statement(row, width - source_at)])
        else:
            lines += _stacked(row, lead, site_at if source_at - GAP <= width else label_at + GAP, width)
    return [line for line in lines if any(each.text.strip() for each in line)]


def _stacked(row: Row, lead: Line, column: int, width: int) -> list[Line]:
    margin = [Span(" " * column)]
    site = [[*lead, *row.site]] if length(lead) == column else [lead, [*margin, *row.site]]
    statement = [*margin, Span(" " * GAP), *_statement(row, width - column - GAP)]
    return [fit(line, width) for line in (*site, statement)]


def _least_room(row: Row) -> int:
    return length(row.source) + (GAP + min(length(row.locals), LOCALS_ROOM) if row.locals else 0)


def _statement(row: Row, room: int) -> Line:
    """The source gives way to the locals, which no editor can show."""
    if not row.source or not row.locals:
        return fit(row.source, room) or _whole_values(row.locals, room)
    values = _whole_values(row.locals, max(min(room // 2, LOCALS_ROOM), room - length(row.source) - GAP))
    return [*fit(row.source, room - length(values) - GAP), Span(" " * GAP), *values]


def _whole_values(values: Line, room: int) -> Line:
    """`step=1200` must never read as `step=12...`."""
    if length(values) <= room:
        return values
    kept = fit(values, room)[0].text.rpartition(" ")[0]
    return fit([Span(f"{kept} ...".lstrip(), LOCALS)], room)
