"""`stacktree attach`"""

import click

from stacktree.cli import console
from stacktree.cli.report_options import Answer, answer_options, investigation_options
from stacktree.cli.sampling_options import sampling_options
from stacktree.cli.target_options import target_options
from stacktree.fanout import Request, Target
from stacktree.investigate import Investigation


@click.command("attach")
@target_options
@sampling_options
@answer_options
@investigation_options
def command(target: Target, request: Request, answer: Answer, investigation: Investigation) -> int:
    """Sample a running job and name the rank that holds it up.

    With no target, takes your only running Slurm job. The snapshot, the report and the tree are saved in a new folder.
    """
    with console.progress() as progress:
        outcome = investigation.attach(target, request, progress)
    return answer.give(outcome)
