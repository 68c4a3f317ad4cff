"""Draws DOT with the Graphviz inside pygraphviz's wheel: cluster users cannot install one."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import IO

from stacktree.model.errors import StacktreeError

STDERR = 2


def draw(source: bytes, format: str, **attributes: object) -> bytes:
    try:
        import pygraphviz
    except ImportError as error:
        remedy = "Reinstall pygraphviz 2 or later, or use --format dot."
        raise StacktreeError(f"Cannot draw the picture: {error}.", remedy) from error
    with _without_font_warnings():
        graph = pygraphviz.AGraph(string=source.decode())
        graph.graph_attr.update(attributes)
        picture: bytes = graph.draw(format=format, prog="dot")
    return picture


def has_fonts() -> bool:
    """Return whether Graphviz finds a font. With none, a letter is about 10 points high, whatever is asked for."""
    layout = draw(b"digraph { W [shape=plain, fontsize=144] }", "plain")
    _, _scale, _width, height_in_inches, *_ = layout.split()
    return float(height_in_inches) > 1


@contextmanager
def _without_font_warnings() -> Iterator[None]:
    """Drop fontconfig's lines from stderr. The one in the wheel warns of every setting that is newer than itself."""
    with ExitStack() as undo:
        with suppress(OSError):  # no stderr, or nowhere to hold it
            held = undo.enter_context(tempfile.TemporaryFile())
            real_stderr = undo.enter_context(open(os.dup(STDERR), "wb"))
            undo.callback(_restore_stderr, held, real_stderr)
            os.dup2(held.fileno(), STDERR)
        yield


def _restore_stderr(held: IO[bytes], stderr: IO[bytes]) -> None:
    os.dup2(stderr.fileno(), STDERR)
    held.seek(0)
    stderr.writelines(line for line in held if not line.startswith(b"Fontconfig "))
