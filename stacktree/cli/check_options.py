"""What the health checks share on the command line."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING

import click

from stacktree.cli.values import Duration

if TYPE_CHECKING:
    from stacktree.checks.result import Result

EXIT_FAILED = 3

format_option = click.option(
    "--format", "-f", type=click.Choice(["text", "json"]), default="text", help="What to print (text)."
)
timeout_option = click.option(
    "--timeout", type=Duration(), default="60s", help="Give up and read the stacks after this long in one step (60s)."
)


def give(result: Result, format: str) -> int:
    """Returns the exit code."""
    from stacktree.checks.output import show

    show(result, format, sys.stdout)
    return 0 if result.passed else EXIT_FAILED
