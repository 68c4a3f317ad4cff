"""`stacktree report`"""

from dataclasses import replace

import click

from stacktree.cli import console
from stacktree.cli.options.report import Answer, answer_options, investigation_options
from stacktree.flow.investigate import Investigation, Outcome
from stacktree.readers import read


@click.command("report")
@click.argument("paths", nargs=-1, required=True, metavar="PATH...")
@answer_options
@investigation_options
@click.option("--no-source", is_flag=True, help="Ignore the source lines in the input.")
def command(paths: tuple[str, ...], answer: Answer, investigation: Investigation, no_source: bool) -> int:
    """Give the verdict and the tree for saved snapshots, dumps, logs and folders of them.

    A PATH of - is standard input. Files are written only with -o.
    """
    snapshot = read(paths, console.warn, investigation.rules.lines)
    investigation = replace(investigation, source=not no_source)
    if investigation.folder:
        return answer.give(investigation.conclude(snapshot))
    return answer.give(Outcome(investigation.analyze(snapshot), None))
