"""The top of the picture: the verdict, and a legend of the classes."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Iterator

from stacktree.model.report import Detail, RankClass, Report
from stacktree.render import words
from stacktree.render.dot.markup import ALARM, GREY, SANS, Font, cell, key, nested, table, width_of
from stacktree.render.palette import WHITE, Swatch, unlettered
from stacktree.render.priority import classes_besides
from stacktree.render.safe import clip
from stacktree.util.words import count

COLUMNS = 100  # of 11-point text
MAX_EVIDENCE = 4
MAX_DETAILS = 2
MAX_PROBLEMS = 3
KEY_WIDTH = 24
STATUS_COLOURS = {"hung": ALARM, "stalled": "#8a6100", "progressing": "#00714f", "unknown": GREY}
HEADLINE = Font(15, bold=True, face=SANS)
TEXT = Font(face=SANS)
QUIET = Font(face=SANS, colour=GREY)
CAUTION = Font(12, "#8a6100", bold=True, face=SANS)
SPACE = nested("", height=8)
WIDTH = width_of("x" * (COLUMNS + 2), TEXT)
_CODE = re.compile("`([^`]+)`")


def heading(report: Report, colours: dict[int, Swatch]) -> str:
    """Return the heading as one table."""
    verdict = report.verdict
    columns = _legend_columns([report.classes[index] for index in colours])
    width = KEY_WIDTH + sum(columns)
    rows = [nested(_status(report, width)), SPACE]
    rows += _paragraph(words.headline(report), HEADLINE)
    if verdict.confidence == "low":
        rows += _paragraph("Confidence: low. Read the evidence before you act.", CAUTION)
    for sentence in verdict.evidence[:MAX_EVIDENCE]:
        rows += _paragraph(sentence, TEXT)
    rows += _paragraph(" ".join(_footnotes(report)), QUIET)
    if colours:
        rows += [SPACE, nested(table(_legend(report, colours, columns), cellspacing=2))]
    return table([*rows, *_problems(report), SPACE], cellpadding=0)


def _legend_columns(classes: list[RankClass]) -> list[int]:
    """Return the width of each column. The last takes the spare room, which Graphviz would spread over all."""
    if not classes:
        return [WIDTH - KEY_WIDTH]
    columns = []
    for texts in zip(*map(_description, classes), strict=True):
        columns.append(max(width_of(text, Font()) for text in texts) + 8)
    columns[-1] += max(WIDTH - KEY_WIDTH - sum(columns), 0)
    return columns


def _status(report: Report, width: int) -> str:
    status = report.verdict.status
    font = Font(13, WHITE, bold=True, face=SANS)
    room = round(len(status) * font.size * 0.8) + 18  # capitals are wide
    badge = cell(status.upper(), font, bgcolor=STATUS_COLOURS[status], width=room, cellpadding=5)
    clauses = words.scope(report)
    columns = COLUMNS - 16
    lines = [" ".join(clauses)] if sum(map(len, clauses)) < columns else clauses
    scope = [cell(line, TEXT, columns) for line in lines]
    return table([badge + nested(table(scope, cellpadding=0), width=width - room + 12, cellpadding=5)])


def _footnotes(report: Report) -> Iterator[str]:
    if report.verdict.confidence != "low":
        yield f"Confidence: {report.verdict.confidence}."
    more = len(report.verdict.evidence) - MAX_EVIDENCE
    if more > 0:
        yield f"{count(more, 'more finding')} in the report."
    if report.taken:
        yield f"Taken {words.timestamp(report.taken)}."


def _paragraph(text: str, font: Font) -> list[str]:
    """Return a row for each line. Fewer bold letters fit in one."""
    width = COLUMNS * 9 // font.size if font.bold else COLUMNS
    text = _CODE.sub(r"\1", clip(text, 400))
    return [cell(line, font, width) for line in textwrap.wrap(text, width, break_on_hyphens=False)]


def _legend(report: Report, colours: dict[int, Swatch], columns: list[int]) -> Iterator[str]:
    for index, swatch in colours.items():
        rank_class = report.classes[index]
        name_font = Font(colour=ALARM, bold=True) if rank_class.suspect else Font()
        fonts = (name_font, name_font, Font(), Font(colour=GREY))
        texts = zip(_description(rank_class), fonts, columns, strict=True)
        yield _key(swatch) + "".join(cell(text, font, width=width) for text, font, width in texts)
        if swatch.letter == "A":
            yield from map(_detail, rank_class.details[:MAX_DETAILS])
    if rest := classes_besides(report.classes, list(colours)):
        yield _key(unlettered(rest[0])) + cell(words.other_classes(rest), Font(colour=GREY), 88, colspan=4)


def _key(swatch: Swatch) -> str:
    return key(swatch, fixedsize="true", width=KEY_WIDTH, height=22)


def _description(rank_class: RankClass) -> tuple[str, ...]:
    """Return the texts of the class's row in the legend."""
    site = words.frame(rank_class.site) if rank_class.site else ""
    ranks = clip(words.who(rank_class.members, 24), 36)
    return ranks, words.label(rank_class), clip(site, 44), _whole_values(rank_class.locals)


def _whole_values(values: str) -> str:
    return textwrap.shorten(clip(values, 200), 28, placeholder=" ...", break_long_words=False)


def _detail(detail: Detail) -> str:
    text = f"{detail.text}: {words.frame(detail.location)}" if detail.location else detail.text
    return nested("") + cell(f"{text}  {detail.locals}".strip(), TEXT, COLUMNS - 4, colspan=4)


def _problems(report: Report) -> Iterator[str]:
    if report.problems:
        yield SPACE
    for problem in report.problems[:MAX_PROBLEMS]:
        yield from _paragraph(f"! {words.problem(problem)}", TEXT)
    more = len(report.problems) - MAX_PROBLEMS
    if more > 0:
        yield cell(f"... {count(more, 'more problem')} in the report", QUIET)
