"""What the health checks share on the command line."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING

import click

from stacktree.cli.options.values import Duration
from stacktree.render.safe import clip

if TYPE_CHECKING:
    from stacktree.checks.result import Result

EXIT_FAILED = 3

format_option = click.option(
    "--format", "-f", type=click.Choice(["text", "json"]), default="text", help="What to print. Default: text."
)
timeout_option = click.option(
    "--timeout",
    type=Duration(),
    default="60s",
    help="If one step takes longer, stop and read the stacks. Default: 60s.",
)


def status(doing: str) -> None:
    """Show what a check is doing, on one line that a terminal redraws. An empty text erases it."""
    if sys.stderr.isatty():
        print(f"\r{clip(doing, 70)}\x1b[K", end="", file=sys.stderr, flush=True)


def print_result(result: Result, format: str) -> int:
    """Print the result, and return the exit code."""
    from stacktree.checks.output import show

    status("")
    show(result, format, sys.stdout)
    return 0 if result.passed else EXIT_FAILED
