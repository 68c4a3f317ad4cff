"""`stacktree check checkpoint`"""

import click

from stacktree.cli.options.check import format_option, give, status, timeout_option


@click.command("checkpoint")
@click.argument("path")
@timeout_option
@format_option
def command(path: str, timeout: float, format: str) -> int:
    """Tell whether a checkpoint is whole and finite.

    PATH is a torch or safetensors file, an index of shards, or a folder of them or of a distributed checkpoint.
    Nothing in it is run, and it need not fit in memory.
    """
    from stacktree.checks.checkpoint import check

    return give(check(path, timeout, status), format)
