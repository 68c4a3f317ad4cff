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
    return sum(cells(text) for text, _ in line)


def fit(line: Line, width: int) -> Line:
    """Return the line, cut to the width with `...` if it is longer."""
    if length(line) <= width:
        return line
    kept = []
    room = max(width - len("..."), 0)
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
    """Return a paragraph that starts with `lead`, and is indented by as much."""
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
    """Return the clauses on one line if they fit, otherwise each on its own."""
    lines = wrap(lead, clauses, width)
    if len(lines) == 1:
        return lines
    lines = wrap(lead, clauses[:1], width)
    margin = [Span(" " * length(lead))]
    for clause in clauses[1:]:
        lines += wrap(margin, [clause], width)
    return lines


def _words(text: str, width: int) -> Iterator[str]:
    """Yield the words, with those that are wider than a line in pieces. A quoted command stays whole."""
    for word in _WORD.findall(clip(text, LONGEST_PARAGRAPH)):
        if "`" in word:
            yield word
        else:
            yield from _chop(word, max(width, 10))


def _chop(word: str, width: int) -> Iterator[str]:
    while word:
        head = _head(word, width)
        yield head
        word = word[len(head) :]


def _head(text: str, width: int) -> str:
    """Return as much of the start as fits in `width` cells."""
    head = text[:width]
    while cells(head) > width:
        head = head[:-1]
    return head


def _extend(line: Line, more: Span) -> None:
    """Add the span, joined to the last if their styles are the same."""
    if line and line[-1].style == more.style:
        line[-1] = Span(line[-1].text + more.text, more.style)
    else:
        line.append(more)
