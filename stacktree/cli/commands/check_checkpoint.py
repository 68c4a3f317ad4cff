"""`stacktree check checkpoint`"""

import click

from stacktree.cli.options.check import format_option, print_result, status, timeout_option


@click.command("checkpoint")
@click.argument("path")
@timeout_option
@format_option
def command(path: str, timeout: float, format: str) -> int:
    """Tell whether a checkpoint is complete and has no NaN or infinity.

    PATH is a torch or safetensors file, an index of shards, a folder of such files, or a distributed checkpoint.
    No code in it is run. It does not have to fit in memory.
    """
    from stacktree.checks.checkpoint import check

    return print_result(check(path, timeout, status), format)
