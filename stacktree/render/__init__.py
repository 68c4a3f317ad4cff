"""A module per output format. Each is a function of the `Report` alone, and decides nothing."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING

from stacktree.model.errors import UsageError

if TYPE_CHECKING:
    from stacktree.model.report import Report

# Each names a module here with a `render(report) -> bytes`, imported only when it is asked for.
FORMATS = ("text", "json", "dot", "svg", "png", "html", "folded")


def render(report: Report, format: str) -> bytes:
    if format not in FORMATS:
        raise UsageError(f"There is no format {format!r}.", f"Choose one of {', '.join(FORMATS)}.")
    rendered: bytes = import_module(f"{__name__}.{format}").render(report)
    return rendered
