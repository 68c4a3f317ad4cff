"""The first screen's table: a row per class, with the user's own line of code."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from stacktree.model.report import RankClass
from stacktree.model.tree import Location
from stacktree.render import words
from stacktree.render.priority import classes_besides, leading_classes
from stacktree.render.text.lines import FAINT, LOCALS, SUSPECT, Line, Span, fit, length, pad, span, wrap
from stacktree.util.words import count

MAX_CLASSES = 6
MAX_DETAILS = 6  # in the whole table
GAP = 2
LOCALS_ROOM = 20  # the least that locals are cut to


class ClassRow(NamedTuple):
    ranks: Line
    label: Line
    site: Line
    source: Line
    locals: Line
    note: str = ""  # a sentence above the row


class Columns(NamedTuple):
    """Where each column starts."""

    label: int
    site: int
    source: int


def class_table(classes: Sequence[RankClass], width: int) -> list[Line]:
    if not classes:
        return []
    shown = leading_classes(classes, MAX_CLASSES)
    with_details = [index for index in shown if classes[index].details]
    details_per_class = MAX_DETAILS // max(len(with_details), 1)
    rows = []
    for index in shown:
        rows += _rows(classes[index], details_per_class, width)
    lines = _lay_out(rows, width)
    if rest := classes_besides(classes, shown):
        lines += wrap([Span("  ... ", FAINT)], [span(words.other_classes(rest), FAINT)], width)
    return lines


def _rows(rank_class: RankClass, max_details: int, width: int) -> list[ClassRow]:
    style = SUSPECT if rank_class.suspect else ""
    marker = "> " if rank_class.suspect else "  "
    ranks = [Span(marker, style), span(rank_class.members.brief(width // 4), style)]
    label = fit([span(rank_class.label, style or "bold")], width // 3)
    rows = [ClassRow(fit(ranks, width // 3 + 2), label, *_code(rank_class.site, rank_class.locals))]
    for detail in rank_class.details[:max_details]:
        rows.append(ClassRow([], [], *_code(detail.location, detail.locals), note=detail.text))
    more = len(rank_class.details) - max_details
    if more > 0:
        rows.append(ClassRow([], [], [], [], [], note=f"... {count(more, 'more detail')} in --format html"))
    return rows


def _code(location: Location | None, values: str) -> tuple[Line, Line, Line]:
    """Return the site, the source and the locals of a row."""
    shown_values = [span(values, LOCALS)] if values else []
    if not location:
        return [], [], shown_values
    source = [span(location.source, FAINT)] if location.source else []
    return [span(words.frame(location))], source, shown_values


def _lay_out(rows: list[ClassRow], width: int) -> list[Line]:
    """Return the table. Each row is one line if all fit in one; otherwise each has its source below."""
    columns = _columns(rows)
    all_fit = all(columns.source + _least_room(row) <= width for row in rows)
    lines = []
    for row in rows:
        if row.note:
            lines += wrap([Span(" " * columns.label)], [span(row.note)], width)
        lead = pad(pad(row.ranks, columns.label) + row.label, columns.site)
        if all_fit:
            lines.append(pad(lead + row.site, columns.source) + _statement(row, width - columns.source))
        else:
            lines += _stacked(row, lead, columns, width)
    return [line for line in lines if not _is_blank(line)]


def _columns(rows: list[ClassRow]) -> Columns:
    label = max(length(row.ranks) for row in rows) + GAP
    # A label with no site after it may run on.
    before_a_site = [row for row in rows if row.site]
    site = label + max(length(row.label) for row in (rows[0], *before_a_site)) + GAP
    source = site + max(length(row.site) for row in rows) + GAP
    return Columns(label, site, source)


def _is_blank(line: Line) -> bool:
    return not any(text.strip() for text, _ in line)


def _stacked(row: ClassRow, lead: Line, columns: Columns, width: int) -> list[Line]:
    """Return a row with its source below its site. On a narrow screen, the site too gets a line of its own."""
    sites_fit = columns.source - GAP <= width
    indent = columns.site if sites_fit else columns.label + GAP
    margin = [Span(" " * indent)]
    site_follows_label = length(lead) == indent
    lines = [lead + row.site] if site_follows_label else [lead, margin + row.site]
    lines.append([*margin, Span(" " * GAP), *_statement(row, width - indent - GAP)])
    return [fit(line, width) for line in lines]


def _least_room(row: ClassRow) -> int:
    """Return the cells that the source and the start of the locals need."""
    if not row.locals:
        return length(row.source)
    return length(row.source) + GAP + min(length(row.locals), LOCALS_ROOM)


def _statement(row: ClassRow, room: int) -> Line:
    """Return the source and the locals. The source is cut first, since no editor can show the locals."""
    if not row.source:
        return _whole_values(row.locals, room)
    if not row.locals:
        return fit(row.source, room)
    reserved = min(room // 2, LOCALS_ROOM)
    left_over = room - length(row.source) - GAP
    values = _whole_values(row.locals, max(reserved, left_over))
    return [*fit(row.source, room - length(values) - GAP), Span(" " * GAP), *values]


def _whole_values(values: Line, room: int) -> Line:
    """Return the values that fit whole: `step=1200` must never read as `step=12...`."""
    if length(values) <= room:
        return values
    kept = fit(values, room)[0].text.rpartition(" ")[0]
    return fit([Span(f"{kept} ...".lstrip(), LOCALS)], room)
