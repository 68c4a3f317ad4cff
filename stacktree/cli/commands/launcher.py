"""`stacktree launcher`"""

from __future__ import annotations

from importlib import resources

import click

_FILES = {file.name: file for file in (resources.files("stacktree") / "launchers").iterdir()}


@click.command("launcher", epilog="\b\nNAME is one of:\n  " + "\n  ".join(sorted(_FILES)))
@click.argument("name", type=click.Choice(sorted(_FILES)), metavar="NAME")
def command(name: str) -> int:
    """Print a script or a CI file that runs a job under stacktree. Each describes its settings at the top.

    \b
      stacktree launcher watched.sbatch > watched.sbatch
    """
    click.echo(_FILES[name].read_bytes(), nl=False)
    return 0
