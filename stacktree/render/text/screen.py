"""The first screen: who holds up the job, why we think so, and what to do next."""

from __future__ import annotations

from collections.abc import Sequence

from stacktree.model.report import Report, Wait
from stacktree.render import words
from stacktree.render.leading import leading_waits
from stacktree.render.text.classes import class_table
from stacktree.render.text.lines import FAINT, SUSPECT, Line, Span, fit, side_by_side, span, wrap

EVIDENCE, WAITS, PROBLEMS = 5, 7, 4  # the most that are shown
STATUS_STYLES = {"hung": SUSPECT, "stalled": "bold yellow", "progressing": "bold green", "unknown": "bold"}


def first_screen(report: Report, width: int, saved_in: str) -> list[list[Line]]:
    """Paragraphs, some of them empty."""
    return [
        _status(report, width),
        _verdict(report, width),
        class_table(report.classes, width),
        _waits(report.waits, width),
        _problems(report, width),
        _next_steps(report.verdict.next_steps, width) + _saved(saved_in),
    ]


def _status(report: Report, width: int) -> list[Line]:
    status = report.verdict.status
    lead = [Span(status.upper(), STATUS_STYLES[status]), Span("  ")]
    return side_by_side(lead, [span(clause) for clause in words.scope(report)], width)


def _verdict(report: Report, width: int) -> list[Line]:
    verdict = report.verdict
    headline, confidence = span(words.headline(report), "bold"), Span(f"Confidence: {verdict.confidence}.")
    lines = side_by_side([], [headline, confidence], width)
    for sentence in verdict.evidence[:EVIDENCE]:
        lines += wrap([], [span(sentence)], width)
    return lines + _more(len(verdict.evidence) - EVIDENCE, "more finding")


def _waits(waits: Sequence[Wait], width: int) -> list[Line]:
    if not waits:
        return []
    head, tail = leading_waits(waits, WAITS)
    mixed = len({wait.in_cycle for wait in head + tail}) > 1
    above, below = ([fit(_wait(wait, mixed), width) for wait in part] for part in (head, tail))
    gap = _more(len(waits) - len(head + tail), "more wait", "  ")
    return [[Span(words.waits_title(waits) + ":", "bold")], *above, *gap, *below]


def _wait(wait: Wait, mark_cycle: bool) -> Line:
    return [
        span(f"  {words.who(wait.waiter, 18)}", SUSPECT if wait.in_cycle else ""),
        Span(" waits for " if len(wait.waiter) == 1 else " wait for ", FAINT),
        span(words.who(wait.awaited, 18), SUSPECT if wait.in_cycle else ""),
        *([Span(" in ", FAINT), span(wait.operation)] if wait.operation else []),
        Span(" (cycle)" if mark_cycle and wait.in_cycle else "", FAINT),
    ]


def _problems(report: Report, width: int) -> list[Line]:
    lines = []
    for problem in report.problems[:PROBLEMS]:
        lines += wrap([Span("! ", "bold yellow")], [span(words.problem(problem))], width)
    return lines + _more(len(report.problems) - PROBLEMS, "more problem", "  ")


def _next_steps(steps: Sequence[str], width: int) -> list[Line]:
    lines: list[Line] = []
    for step in steps:
        lead = [Span("      ")] if lines else [Span("Next:", "bold"), Span(" ")]
        # A command stays on one line however long it is, so that it can be copied.
        lines += wrap(lead, [span(step)], width) if words.is_sentence(step) else [[*lead, span(step)]]
    return lines


def _saved(folder: str) -> list[Line]:
    return [[span(f"Saved in {folder.rstrip('/')}/")]] if folder else []


def _more(number: int, noun: str, indent: str = "") -> list[Line]:
    return [[Span(f"{indent}... {words.count(number, noun)} in --format json", FAINT)]] if number > 0 else []
