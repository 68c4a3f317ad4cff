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

PROBLEMS = 6  # the most that the text shows
WIDTH = 100
_CELL_WIDTH = 56
_NUMBER = re.compile(r"[0-9-]")


def show(result: Result, format: str, stream: TextIO) -> None:
    if format == "json":
        stream.write(_json(result))
    else:
        console = Console(file=stream, soft_wrap=True)
        for line in _lines(result, max(min(console.width, WIDTH), 40) if stream.isatty() else WIDTH):
            console.print(Text.assemble(*((_encodable(text, console.encoding), style) for text, style in line)))
    stream.flush()


def text(result: Result) -> str:
    return "".join("".join(each.text for each in line) + "\n" for line in _lines(result, WIDTH))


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
    paragraphs = [
        wrap([status, Span("  ")], [span(result.scope)], width),
        _problems(result, width),
        _table(result.table),
        [line for fact in result.facts for line in wrap([], [span(fact, FAINT)], width)],
        [line for note in result.notes for line in wrap([Span("! ", "bold yellow")], [span(note)], width)],
        _next_steps(result, width),
    ]
    return [line for lines in paragraphs if lines for line in [[], *lines]][1:]


def _problems(result: Result, width: int) -> list[Line]:
    lines = []
    for index, problem in enumerate(result.problems[:PROBLEMS]):
        lines += wrap([], [span(problem.message, "" if index else "bold")], width)
    if (more := len(result.problems) - PROBLEMS) > 0:
        lines.append([Span(f"... {count(more, 'more problem')} in --format json", FAINT)])
    if verdict := result.verdict:
        words = f"{verdict['summary']} Confidence: {verdict['confidence']}."
        lines += wrap([Span("Stacks: ", "bold")], [span(words)], width)
    return lines


def _table(rows: Sequence[tuple[str, ...]]) -> list[Line]:
    cells = [[clip(cell, _CELL_WIDTH) for cell in row] for row in rows]
    columns = [_aligned(column, first=not index) for index, column in enumerate(zip(*cells, strict=True))]
    texts = ("  " + "  ".join(row).rstrip() for row in zip(*columns, strict=True))
    return [[Span(row, "" if index else FAINT)] for index, row in enumerate(texts)]


def _aligned(column: Sequence[str], first: bool) -> list[str]:
    lengths = [length([Span(cell)]) for cell in column]
    numbers = not first and all(_NUMBER.match(cell) for cell in column[1:] if cell)
    gaps = [" " * (max(lengths) - each) for each in lengths]
    return [gap + cell if numbers else cell + gap for cell, gap in zip(column, gaps, strict=True)]


def _next_steps(result: Result, width: int) -> list[Line]:
    lines: list[Line] = []
    for step in result.next_steps:
        lead = [Span("      ") if lines else Span("Next: ", "bold")]
        if isinstance(step, Unbroken):
            lines.append([*lead, span(step)])
        else:
            lines += wrap(lead, [span(step)], width)
    return lines + ([[span(f"Saved in {result.folder}/")]] if result.folder else [])
