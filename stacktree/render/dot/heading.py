"""The top of the picture: the verdict, and a legend of the classes."""

from __future__ import annotations

import textwrap
from collections.abc import Iterator

from stacktree.model.report import Detail, RankClass, Report
from stacktree.render import words
from stacktree.render.dot.markup import ALARM, GREY, SANS, Font, cell, nested, table
from stacktree.render.outline import classes_besides
from stacktree.render.palette import OTHER, WHITE, Swatch
from stacktree.render.safe import clip

COLUMNS = 100  # of 11-point text
EVIDENCE, DETAILS, PROBLEMS = 3, 2, 3
STATUS_COLOURS = {"hung": ALARM, "stalled": "#8a6100", "progressing": "#00714f", "unknown": GREY}
TEXT, QUIET = Font(face=SANS), Font(face=SANS, colour=GREY)
SPACE = nested("", height=8)


def heading(report: Report, colours: dict[int, Swatch]) -> str:
    verdict = report.verdict
    rows = [nested(_status(report)), SPACE, *_paragraph(words.headline(report), Font(15, bold=True, face=SANS))]
    rows += (row for sentence in verdict.evidence[:EVIDENCE] for row in _paragraph(sentence, TEXT))
    rows += _paragraph(" ".join([f"Confidence: {verdict.confidence}.", *_provenance(report)]), QUIET)
    rows += [SPACE, nested(table(_legend(report, colours), cellspacing=2))] if report.classes else []
    return table([*rows, *_problems(report), SPACE], cellpadding=0)


def _status(report: Report) -> str:
    status = report.verdict.status
    badge = cell(status.upper(), Font(13, WHITE, True, SANS), bgcolor=STATUS_COLOURS[status], align="center")
    return table([badge + cell(" ".join(words.scope(report)), TEXT, COLUMNS + 20)], cellpadding=4)


def _provenance(report: Report) -> Iterator[str]:
    if (more := len(report.verdict.evidence) - EVIDENCE) > 0:
        yield f"{words.count(more, 'more finding')} in the report."
    if report.taken:
        yield f"Taken {report.taken}."


def _paragraph(text: str, font: Font) -> list[str]:
    width = COLUMNS * 10 // font.size
    return [cell(line, font, width) for line in textwrap.wrap(clip(text, 600), width, break_on_hyphens=False)]


def _legend(report: Report, colours: dict[int, Swatch]) -> Iterator[str]:
    for index, swatch in colours.items():
        yield _key(swatch) + _description(report.classes[index])
        if swatch.letter == "A":
            yield from map(_detail, report.classes[index].details[:DETAILS])
    if rest := classes_besides(report.classes, list(colours)):
        yield _key(OTHER) + cell(words.other_classes(rest), Font(colour=GREY), COLUMNS, colspan=3)


def _key(swatch: Swatch) -> str:
    letter = Font(colour=swatch.ink, bold=True)
    return cell(swatch.letter, letter, bgcolor=swatch.colour, align="center", fixedsize="true", width=24, height=22)


def _description(rank_class: RankClass) -> str:
    font = Font(colour=ALARM, bold=True) if rank_class.suspect else Font()
    return (
        cell(words.who(rank_class.members, 24), font, 40)
        + cell(words.label(rank_class), font, 42)
        + cell(words.frame(rank_class.site) if rank_class.site else "", Font(), 44)
    )


def _detail(detail: Detail) -> str:
    text = f"{detail.text}, at {words.frame(detail.location)}" if detail.location else detail.text
    return nested("") + cell(text, TEXT, COLUMNS, colspan=3)


def _problems(report: Report) -> Iterator[str]:
    for problem in report.problems[:PROBLEMS]:
        yield from _paragraph(f"! {words.problem(problem)}", TEXT)
    if (more := len(report.problems) - PROBLEMS) > 0:
        yield cell(f"... {words.count(more, 'more problem')} in the report", QUIET)
