"""A check's result as text or JSON."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import TextIO

from rich.console import Console
from rich.text import Text

from stacktree.checks.result import Result
from stacktree.model.steps import Unbroken
from stacktree.render.safe import clip
from stacktree.render.text.lines import FAINT, SUSPECT, Line, Span, length, span, wrap
from stacktree.util.files import atomic_write
from stacktree.util.words import count

WIDTH = 100
_LEAST_WIDTH = 40
_MAX_PROBLEMS = 6  # in the text
_CELL_WIDTH = 56
_NUMBER = re.compile(r"[0-9-]")


def show(result: Result, format: str, stream: TextIO) -> None:
    if format == "json":
        stream.write(_json(result))
    else:
        _print_text(result, stream)
    stream.flush()


def _print_text(result: Result, stream: TextIO) -> None:
    console = Console(file=stream, soft_wrap=True)
    width = WIDTH
    if stream.isatty():
        width = max(min(console.width, WIDTH), _LEAST_WIDTH)
    for line in _lines(result, width):
        parts = [(_encodable(words, console.encoding), style) for words, style in line]
        console.print(Text.assemble(*parts))


def text(result: Result) -> str:
    rows = []
    for line in _lines(result, WIDTH):
        rows.append("".join(part.text for part in line))
    return "\n".join(rows) + "\n"


def save(result: Result) -> None:
    for name, content in (("check.txt", text(result)), ("check.json", _json(result))):
        with atomic_write(Path(result.folder, name)) as file:
            file.write(content.encode())


def _json(result: Result) -> str:
    return json.dumps(result.document(), indent=2) + "\n"


def _encodable(words: str, encoding: str) -> str:
    return words.encode(encoding, "backslashreplace").decode(encoding)


def _lines(result: Result, width: int) -> list[Line]:
    status = Span("PASSED", "bold green") if result.passed else Span("FAILED", SUSPECT)
    lines = wrap([status, Span("  ")], [span(result.scope)], width)
    paragraphs = [
        _problems(result, width),
        _table(result.table),
        _facts(result.facts, width),
        _notes(result.notes, width),
        _next_steps(result, width),
    ]
    for paragraph in paragraphs:
        if paragraph:
            lines.append([])
            lines += paragraph
    return lines


def _problems(result: Result, width: int) -> list[Line]:
    lines = []
    for index, problem in enumerate(result.problems[:_MAX_PROBLEMS]):
        style = "bold" if index == 0 else ""
        lines += wrap([], [span(problem.message, style)], width)
    hidden = len(result.problems) - _MAX_PROBLEMS
    if hidden > 0:
        lines.append([Span(f"... {count(hidden, 'more problem')} in --format json", FAINT)])
    if result.verdict:
        words = f"{result.verdict['summary']} Confidence: {result.verdict['confidence']}."
        lines += wrap([Span("Stacks: ", "bold")], [span(words)], width)
    return lines


def _table(rows: Sequence[tuple[str, ...]]) -> list[Line]:
    columns: list[list[str]] = []
    for column in zip(*rows, strict=True):
        cells = [clip(cell, _CELL_WIDTH) for cell in column]
        is_first = not columns
        columns.append(_aligned(cells, right=not is_first and _holds_numbers(cells)))

    lines = []
    for index, row in enumerate(zip(*columns, strict=True)):
        style = FAINT if index == 0 else ""
        lines.append([Span("  " + "  ".join(row).rstrip(), style)])
    return lines


def _holds_numbers(column: list[str]) -> bool:
    return all(_NUMBER.match(cell) for cell in column[1:] if cell)


def _aligned(column: list[str], right: bool) -> list[str]:
    """Return the cells padded to one width, as a terminal counts it."""
    width = max(length([Span(cell)]) for cell in column)
    padded = []
    for cell in column:
        gap = " " * (width - length([Span(cell)]))
        padded.append(gap + cell if right else cell + gap)
    return padded


def _facts(facts: list[str], width: int) -> list[Line]:
    lines = []
    for fact in facts:
        lines += wrap([], [span(fact, FAINT)], width)
    return lines


def _notes(notes: list[str], width: int) -> list[Line]:
    lines = []
    for note in notes:
        lines += wrap([Span("! ", "bold yellow")], [span(note)], width)
    return lines


def _next_steps(result: Result, width: int) -> list[Line]:
    lines: list[Line] = []
    for step in result.next_steps:
        lead = [Span("      ") if lines else Span("Next: ", "bold")]
        if isinstance(step, Unbroken):
            lines.append([*lead, span(step)])
        else:
            lines += wrap(lead, [span(step)], width)
    if result.folder:
        lines.append([span(f"Saved in {result.folder}/")])
    return lines
