"""The first screen: who holds up the job, why we think so, and what to do next."""

from __future__ import annotations

from collections.abc import Sequence

from stacktree.model.report import Report, WaitEdge
from stacktree.model.steps import Unbroken
from stacktree.render import words
from stacktree.render.priority import leading_waits
from stacktree.render.text.classes import class_table
from stacktree.render.text.lines import FAINT, SUSPECT, Line, Span, fit, side_by_side, span, wrap
from stacktree.util.words import count

MAX_EVIDENCE = 5
MAX_WAITS = 7
MAX_PROBLEMS = 4
STATUS_STYLES = {"hung": SUSPECT, "stalled": "bold yellow", "progressing": "bold green", "unknown": "bold"}


def first_screen(report: Report, width: int, saved_in: str) -> list[list[Line]]:
    """Return the paragraphs, some of them empty."""
    return [
        _status(report, width),
        _verdict(report, width),
        class_table(report.classes, width),
        _waits(report.waits, width),
        _problems(report, width),
        _next_steps(report.verdict.steps, width) + _saved(saved_in),
    ]


def _status(report: Report, width: int) -> list[Line]:
    status = report.verdict.status
    lead = [Span(status.upper(), STATUS_STYLES[status]), Span("  ")]
    return side_by_side(lead, [span(clause) for clause in words.scope(report)], width)


def _verdict(report: Report, width: int) -> list[Line]:
    verdict = report.verdict
    headline = span(words.headline(report), "bold")
    confidence = Span(f"Confidence: {verdict.confidence}.")
    lines = side_by_side([], [headline, confidence], width)
    for sentence in verdict.evidence[:MAX_EVIDENCE]:
        lines += wrap([], [span(sentence)], width)
    return lines + _more(len(verdict.evidence) - MAX_EVIDENCE, "more finding")


def _waits(waits: Sequence[WaitEdge], width: int) -> list[Line]:
    if not waits:
        return []
    head, tail = leading_waits(waits, MAX_WAITS)
    shown = head + tail
    mark_cycle = not all(wait.in_cycle for wait in shown)
    lines = [[Span(f"{words.waits_title(waits)}:", "bold")]]
    lines += [fit(_wait(wait, mark_cycle), width) for wait in head]
    lines += _more(len(waits) - len(shown), "more wait", "  ")
    lines += [fit(_wait(wait, mark_cycle), width) for wait in tail]
    return lines


def _wait(wait: WaitEdge, mark_cycle: bool) -> Line:
    style = SUSPECT if wait.in_cycle else ""
    line = [
        span(f"  {words.who(wait.waiter, 18)}", style),
        Span(" waits for " if len(wait.waiter) == 1 else " wait for ", FAINT),
        span(words.who(wait.awaited, 18), style),
    ]
    if wait.operation:
        line += [Span(" in ", FAINT), span(wait.operation)]
    if mark_cycle and wait.in_cycle:
        line.append(Span(" (cycle)", FAINT))
    return line


def _problems(report: Report, width: int) -> list[Line]:
    lines = []
    for problem in report.problems[:MAX_PROBLEMS]:
        lines += wrap([Span("! ", "bold yellow")], [span(words.problem(problem))], width)
    return lines + _more(len(report.problems) - MAX_PROBLEMS, "more problem", "  ")


def _next_steps(steps: Sequence[str], width: int) -> list[Line]:
    lines: list[Line] = []
    for step in steps:
        lead = [Span("      ")] if lines else [Span("Next:", "bold"), Span(" ")]
        if isinstance(step, Unbroken):
            lines.append([*lead, span(step)])
        else:
            lines += wrap(lead, [span(step)], width)
    return lines


def _saved(folder: str) -> list[Line]:
    return [[span(f"Saved in {folder.rstrip('/')}/")]] if folder else []


def _more(number: int, noun: str, indent: str = "") -> list[Line]:
    """Return a line that counts what was left out, if anything was."""
    if number <= 0:
        return []
    return [[Span(f"{indent}... {count(number, noun)} in --format json", FAINT)]]
