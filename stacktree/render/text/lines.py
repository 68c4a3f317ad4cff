"""Styled lines, measured in terminal cells. Whatever passes through `span` is harmless."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

from stacktree.render.safe import cells, clip, plain

SUSPECT = "bold red"
FAINT = "dim"
LOCALS = "cyan"
LONGEST_PARAGRAPH = 800
_WORD = re.compile(r"(?:`[^`]*`|\S)+")  # a `quoted command` is one word


class Span(NamedTuple):
    text: str
    style: str = ""


Line = list[Span]


def span(text: str, style: str = "") -> Span:
    return Span(plain(text), style)


def length(line: Line) -> int:
    return sum(cells(each.text) for each in line)


def fit(line: Line, width: int) -> Line:
    """Cut the line, and show that it was cut."""
    if length(line) <= width:
        return line
    kept, room = [], max(width - 3, 0)
    for text, style in line:
        if cells(text) >= room:
            kept.append(Span(_head(text, room) + "..."[:width], style))
            break
        kept.append(Span(text, style))
        room -= cells(text)
    return kept


def pad(line: Line, width: int) -> Line:
    return [*line, Span(" " * (width - length(line)))]


def wrap(lead: Line, body: Line, width: int) -> list[Line]:
    """A paragraph that hangs from `lead`."""
    indent = length(lead)
    lines = [list(lead)]
    for text, style in body:
        for word in _words(text, width - indent):
            used = length(lines[-1])
            if used > indent and used + 1 + cells(word) > width:
                lines.append([Span(" " * indent)])
            elif used > indent:
                word = f" {word}"
            _extend(lines[-1], Span(word, style))
    return lines


def side_by_side(lead: Line, clauses: Line, width: int) -> list[Line]:
    """On one line if they fit, otherwise each clause on its own."""
    lines = wrap(lead, clauses, width)
    if len(lines) == 1:
        return lines
    leads = [lead, *([Span(" " * length(lead))] for _ in clauses[1:])]
    return [line for start, clause in zip(leads, clauses, strict=True) for line in wrap(start, [clause], width)]


def _words(text: str, width: int) -> list[str]:
    words = _WORD.findall(clip(text, LONGEST_PARAGRAPH))
    return [part for word in words for part in ([word] if "`" in word else _chop(word, max(width, 10)))]


def _chop(word: str, width: int) -> Iterator[str]:
    while word:
        yield (head := _head(word, width))
        word = word[len(head) :]


def _head(text: str, width: int) -> str:
    head = text[:width]
    while cells(head) > width:
        head = head[:-1]
    return head


def _extend(line: Line, more: Span) -> None:
    if line and line[-1].style == more.style:
        line[-1] = Span(line[-1].text + more.text, more.style)
    else:
        line.append(more)
