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
    """With no font, a letter is a box of about 10 points, whatever size is asked for."""
    layout = draw(b"digraph { W [shape=plain, fontsize=144] }", "plain").split()  # graph SCALE WIDTH HEIGHT, in inches
    return float(layout[3]) > 1


@contextmanager
def _without_font_warnings() -> Iterator[None]:
    """The wheel's fontconfig is older than most systems' settings, and says so on stderr. The rest is passed on."""
    with ExitStack() as undo:
        with suppress(OSError):  # no stderr, or nowhere to hold it
            held = undo.enter_context(tempfile.TemporaryFile())
            undo.callback(_pass_on, held, undo.enter_context(open(os.dup(STDERR), "wb")))
            os.dup2(held.fileno(), STDERR)
        yield


def _pass_on(held: IO[bytes], stderr: IO[bytes]) -> None:
    os.dup2(stderr.fileno(), STDERR)
    held.seek(0)
    stderr.writelines(line for line in held if not line.startswith(b"Fontconfig "))
