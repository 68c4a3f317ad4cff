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


def warn(message: str) -> None:
    over_progress = "\r\x1b[K" * sys.stderr.isatty()
    print(f"{over_progress}stacktree: {plain(message)}", file=sys.stderr, flush=True)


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
    """One line that a terminal redraws; a log gets a line only when collecting takes long."""
    terminal = sys.stderr.isatty()
    pause = _REDRAW_SECONDS if terminal else _LOG_SECONDS
    start = time.monotonic()
    due = start + pause

    def update(done: int, total: int) -> None:
        nonlocal due
        if (now := time.monotonic()) >= due and done < total:
            due = now + pause
            line = f"Sampling: {done:,} of {total:,} nodes done after {now - start:.0f} s"
            print(f"\r{line}\x1b[K" if terminal else line, end="" if terminal else "\n", file=sys.stderr, flush=True)

    try:
        yield update
    finally:
        if terminal:
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)
