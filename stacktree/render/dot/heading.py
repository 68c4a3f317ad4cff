"""The top of the picture: the verdict, and a legend of the classes."""

from __future__ import annotations

import textwrap
from collections.abc import Iterator

from stacktree.model.report import Detail, RankClass, Report
from stacktree.render import words
from stacktree.render.dot.markup import ALARM, GREY, SANS, Font, cell, key, nested, table, width_of
from stacktree.render.leading import classes_besides
from stacktree.render.palette import WHITE, Swatch, unlettered
from stacktree.render.safe import clip

COLUMNS = 100  # of 11-point text
EVIDENCE, DETAILS, PROBLEMS = 4, 2, 3
KEY_WIDTH = 24
STATUS_COLOURS = {"hung": ALARM, "stalled": "#8a6100", "progressing": "#00714f", "unknown": GREY}
TEXT, QUIET = Font(face=SANS), Font(face=SANS, colour=GREY)
CAUTION = Font(12, "#8a6100", bold=True, face=SANS)
SPACE = nested("", height=8)
WIDTH = width_of("x" * (COLUMNS + 2), TEXT)


def heading(report: Report, colours: dict[int, Swatch]) -> str:
    """Graphviz spreads spare room over all columns, so each inner table gives it to its last one beforehand."""
    verdict = report.verdict
    legend = {index: _description(report.classes[index]) for index in colours}
    columns = [max(width_of(text, Font()) + 8 for text in column) for column in zip(*legend.values(), strict=True)]
    width = max(WIDTH, KEY_WIDTH + sum(columns))
    columns[-1:] = [width - KEY_WIDTH - sum(columns[:-1])]
    rows = [nested(_status(report, width)), SPACE, *_paragraph(words.headline(report), Font(15, bold=True, face=SANS))]
    if verdict.confidence == "low":
        rows += _paragraph("Confidence: low. Read the evidence before you act.", CAUTION)
    rows += (row for sentence in verdict.evidence[:EVIDENCE] for row in _paragraph(sentence, TEXT))
    rows += _paragraph(" ".join(_provenance(report)), QUIET)
    rows += [SPACE, nested(table(_legend(report, colours, columns), cellspacing=2))] if legend else []
    return table([*rows, *_problems(report), SPACE], cellpadding=0)


def _status(report: Report, width: int) -> str:
    status, font = report.verdict.status, Font(13, WHITE, True, SANS)
    room = round(len(status) * font.size * 0.8) + 18  # capitals are wide
    badge = cell(status.upper(), font, bgcolor=STATUS_COLOURS[status], width=room, cellpadding=5)
    clauses, columns = words.scope(report), COLUMNS - 16
    lines = [" ".join(clauses)] if sum(map(len, clauses)) < columns else clauses
    scope = [cell(line, TEXT, columns) for line in lines]
    return table([badge + nested(table(scope, cellpadding=0), width=width - room + 12, cellpadding=5)])


def _provenance(report: Report) -> Iterator[str]:
    if report.verdict.confidence != "low":
        yield f"Confidence: {report.verdict.confidence}."
    if (more := len(report.verdict.evidence) - EVIDENCE) > 0:
        yield f"{words.count(more, 'more finding')} in the report."
    if report.taken:
        yield f"Taken {words.moment(report.taken)}."


def _paragraph(text: str, font: Font, columns: int = COLUMNS) -> list[str]:
    width = columns * 9 // font.size if font.bold else columns
    return [cell(line, font, width) for line in textwrap.wrap(clip(text, 400), width, break_on_hyphens=False)]


def _legend(report: Report, colours: dict[int, Swatch], columns: list[int]) -> Iterator[str]:
    for index, swatch in colours.items():
        rank_class = report.classes[index]
        loud = Font(colour=ALARM, bold=True) if rank_class.suspect else Font()
        texts = zip(_description(rank_class), (loud, loud, Font(), Font(colour=GREY)), columns, strict=True)
        yield _key(swatch) + "".join(cell(text, font, width=width) for text, font, width in texts)
        if swatch.letter == "A":
            yield from map(_detail, rank_class.details[:DETAILS])
    if rest := classes_besides(report.classes, list(colours)):
        yield _key(unlettered(rest[0])) + cell(words.other_classes(rest), Font(colour=GREY), 88, colspan=4)


def _key(swatch: Swatch) -> str:
    return key(swatch, fixedsize="true", width=KEY_WIDTH, height=22)


def _description(rank_class: RankClass) -> tuple[str, ...]:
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
    for problem in report.problems[:PROBLEMS]:
        yield from _paragraph(f"! {words.problem(problem)}", TEXT)
    if (more := len(report.problems) - PROBLEMS) > 0:
        yield cell(f"... {words.count(more, 'more problem')} in the report", QUIET)
