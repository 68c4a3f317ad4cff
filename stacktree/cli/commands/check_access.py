"""`stacktree check access`"""

import click

from stacktree.cli import console
from stacktree.cli.options.check import format_option, print_result
from stacktree.cli.options.target import target_options
from stacktree.cli.options.values import Duration
from stacktree.fanout import Target


@click.command("access")
@target_options
@click.option("--timeout", type=Duration(), default="15s", help="How long to wait for a silent node (15s).")
@format_option
def command(target: Target, timeout: float, format: str) -> int:
    """Tell beforehand whether `attach` may read a job's stacks.

    With a target, reads each rank once. With none, reads a test process on this host, so it needs no job.
    """
    from stacktree.checks.access import check

    with console.progress() as progress:
        result = check(target, timeout, progress)
    return print_result(result, format)
