"""What goes to the terminal: the report on stdout, warnings and progress on stderr."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from stacktree.render import render
from stacktree.render.safe import plain

if TYPE_CHECKING:
    from stacktree.model.report import Report

_REDRAW_SECONDS = 0.1
_LOG_SECONDS = 5.0
_ERASE_LINE = "\r\x1b[K"


def warn(message: str) -> None:
    erase_progress = _ERASE_LINE if sys.stderr.isatty() else ""
    print(f"{erase_progress}stacktree: {plain(message)}", file=sys.stderr, flush=True)


def write(text: str) -> None:
    """Print to stdout, with escapes for what its encoding lacks."""
    encoding = sys.stdout.encoding
    sys.stdout.write(text.encode(encoding, "backslashreplace").decode(encoding))


def show(report: Report, format: str, folder: Path | None = None) -> None:
    saved_in = f"{folder}/" if folder else ""
    if format == "text":
        from stacktree.render.text import show as show_text

        show_text(report, sys.stdout, saved_in)
        return
    sys.stdout.buffer.write(render(report, format))
    sys.stdout.buffer.flush()
    if saved_in:
        warn(f"Saved in {saved_in}")


@contextmanager
def progress() -> Iterator[Callable[[int, int], None]]:
    """Yield a function that shows progress. A terminal redraws one line. A log gets lines only if it takes long."""
    terminal = sys.stderr.isatty()
    pause = _REDRAW_SECONDS if terminal else _LOG_SECONDS
    start = time.monotonic()
    due = start + pause

    def update(done: int, total: int) -> None:
        nonlocal due
        now = time.monotonic()
        if now < due or done >= total:
            return
        due = now + pause
        line = f"Sampling: {done:,} of {total:,} nodes done after {now - start:.0f} s"
        if terminal:
            print(f"\r{line}\x1b[K", end="", file=sys.stderr, flush=True)
        else:
            print(line, file=sys.stderr, flush=True)

    try:
        yield update
    finally:
        if terminal:
            print(_ERASE_LINE, end="", file=sys.stderr, flush=True)
