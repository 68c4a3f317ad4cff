"""`stacktree check`"""

import click

from stacktree.cli.lazy_group import LazyGroup

COMMANDS = {
    "access": "Tell beforehand whether `attach` may read a job's stacks.",
    "collectives": "Verify and time collectives, and name a slow or broken host or link.",
    "gpu": "Try each GPU of this host, and show who holds its memory.",
    "checkpoint": "Tell whether a checkpoint is complete and has no NaN or infinity.",
}


@click.group("check", cls=LazyGroup, prefix="stacktree.cli.commands.check_", summaries=COMMANDS)
def command() -> None:
    """Check access to a job and the health of its machines. A failed check exits with 3."""
