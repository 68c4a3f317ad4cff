"""The report for a terminal: the first screen, then the tree."""

from __future__ import annotations

import os
import sys
from typing import TextIO

from stacktree.model.report import Report
from stacktree.render.text.lines import Line
from stacktree.render.text.screen import first_screen
from stacktree.render.text.tree import ASCII, UNICODE, Glyphs, tree

FILE_WIDTH = 100
MIN_WIDTH, MAX_WIDTH = 40, 160


def render(report: Report) -> bytes:
    return _compose(report, FILE_WIDTH, UNICODE, colour=False).encode()


def screen_and_tree(report: Report) -> tuple[str, str]:
    """Return the two parts of the plain text. The tree is empty if there are no stacks."""
    screen = _join(first_screen(report, FILE_WIDTH, saved_in=""), colour=False)
    return screen, _join([tree(report, FILE_WIDTH, UNICODE)], colour=False)


def show(report: Report, stream: TextIO, saved_in: str = "") -> None:
    encoding = _encoding(stream)
    glyphs = UNICODE if _can_encode("".join(UNICODE), encoding) else ASCII
    text = _compose(report, _width(stream), glyphs, _wants_colour(stream), saved_in)
    stream.write(text.encode(encoding, "backslashreplace").decode(encoding))
    stream.flush()


def _compose(report: Report, width: int, glyphs: Glyphs, colour: bool, saved_in: str = "") -> str:
    paragraphs = [*first_screen(report, width, saved_in), tree(report, width, glyphs)]
    return _join(paragraphs, colour) + "\n"


def _join(paragraphs: list[list[Line]], colour: bool) -> str:
    paint = _coloured if colour else _uncoloured
    texts = ["\n".join(map(paint, lines)) for lines in paragraphs if lines]
    return "\n\n".join(texts)


def _uncoloured(line: Line) -> str:
    return "".join(span.text for span in line).rstrip()


def _coloured(line: Line) -> str:
    from rich.color import ColorSystem
    from rich.style import Style

    pieces = []
    for text, style_name in line:
        style = Style.parse(style_name or "none")
        pieces.append(style.render(text, color_system=ColorSystem.STANDARD))
    return "".join(pieces).rstrip()


def _encoding(stream: TextIO) -> str:
    """Return what the terminal can show. Under LC_ALL=C that is ASCII, though Python would write UTF-8."""
    if os.environ.get("LC_ALL") in ("C", "POSIX") and not os.environ.get("PYTHONIOENCODING"):
        return "ascii"
    return getattr(stream, "encoding", None) or "utf-8"


def _wants_colour(stream: TextIO) -> bool:
    if os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb":
        return False
    return stream.isatty()


def _width(stream: TextIO) -> int:
    # What goes through `less` or `tee` ends up on the same terminal as stderr.
    terminal = _columns_of(stream) or _columns_of(sys.stderr)
    columns = _columns_asked_for() or terminal or FILE_WIDTH
    return min(max(columns, MIN_WIDTH), MAX_WIDTH)


def _columns_asked_for() -> int:
    try:
        return int(os.environ.get("COLUMNS", ""))
    except ValueError:
        return 0


def _columns_of(stream: TextIO) -> int:
    """Return the width of the stream's terminal, or 0 if it has none."""
    try:
        return os.get_terminal_size(stream.fileno()).columns
    except (AttributeError, OSError, ValueError):
        return 0


def _can_encode(text: str, encoding: str) -> bool:
    return text.encode(encoding, "replace").decode(encoding) == text
