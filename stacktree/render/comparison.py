"""Several hangs side by side, as text or JSON."""

from __future__ import annotations

import json

from stacktree.model.comparison import Comparison, Hang
from stacktree.render import words
from stacktree.render.safe import cells, clip, plain
from stacktree.util.words import brief_hosts, fold_hosts, subject

FORMAT_VERSION = 1
_CELL_WIDTH = 40
_UNKNOWN = "-"


def text(comparison: Comparison) -> str:
    verdict = [f"{comparison.summary} Confidence: {comparison.confidence}.", *comparison.evidence]
    steps: list[str] = []
    for step in comparison.next_steps:
        steps.append(f"      {step}" if steps else f"Next: {step}")
    paragraphs = [verdict, _table(comparison.hangs)]
    if steps:
        paragraphs.append(steps)
    return "\n\n".join("\n".join(map(plain, lines)) for lines in paragraphs) + "\n"


def _table(hangs: tuple[Hang, ...]) -> list[str]:
    rows = [("hang", "kind", "step", "line", "collective", "suspects", "hosts"), *map(_row, hangs)]
    clipped = [_clipped(row) for row in rows]
    widths = [max(map(cells, column)) for column in zip(*clipped, strict=True)]
    lines = []
    for row in clipped:
        padded = [cell + " " * (width - cells(cell)) for cell, width in zip(row, widths, strict=True)]
        lines.append(f"  {'  '.join(padded).rstrip()}")
    return lines


def _clipped(row: tuple[str, ...]) -> list[str]:
    return [clip(cell, _CELL_WIDTH) or _UNKNOWN for cell in row]


def _row(hang: Hang) -> tuple[str, ...]:
    name = hang.name
    if len(name) > _CELL_WIDTH:  # paths differ at their ends
        name = "..." + name[3 - _CELL_WIDTH :]
    return (
        name,
        hang.status if hang.kind == "none" else hang.kind,
        "" if hang.step is None else f"{hang.step:,}",
        words.frame(hang.site) if hang.site else "",
        hang.operation if hang.number is None else f"{hang.operation} #{hang.number:,}",
        subject(hang.suspects),
        brief_hosts(hang.hosts),
    )


def as_json(comparison: Comparison) -> str:
    document = {
        "format_version": FORMAT_VERSION,
        "cause": comparison.cause,
        "confidence": comparison.confidence,
        "hosts": comparison.hosts,
        "summary": comparison.summary,
        "evidence": comparison.evidence,
        "next_steps": comparison.next_steps,
        "hangs": [_hang(hang) for hang in comparison.hangs],
    }
    return json.dumps(document, indent=2) + "\n"


def _hang(hang: Hang) -> dict[str, object]:
    site = hang.site
    return {
        "name": hang.name,
        "taken": hang.taken,
        "status": hang.status,
        "kind": hang.kind,
        "step": hang.step,
        "site": {"function": site.function, "file": site.file, "line": site.line} if site else None,
        "operation": hang.operation,
        "number": hang.number,
        "suspects": str(hang.suspects.ranks),
        "hosts": fold_hosts(hang.hosts),
    }
