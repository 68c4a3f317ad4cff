"""`stacktree check gpu`"""

import click

from stacktree.checks import require_torch
from stacktree.cli.options.check import format_option, print_result, timeout_option


@click.command("gpu")
@timeout_option
@format_option
def command(timeout: float, format: str) -> int:
    """Try each GPU of this host, and show who holds its memory.

    Each must be visible, allocate, and compute a known result. A host without GPUs fails.
    """
    require_torch()
    from stacktree.checks.gpu import check

    return print_result(check(timeout), format)
