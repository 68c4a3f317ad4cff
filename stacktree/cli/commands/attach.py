"""`stacktree attach`"""

import click

from stacktree.cli import console
from stacktree.cli.options.depth import depth_options
from stacktree.cli.options.report import Answer, answer_options, investigation_options
from stacktree.cli.options.sampling import sampling_options
from stacktree.cli.options.target import target_options
from stacktree.fanout import Depth, Request, Target
from stacktree.flow.investigate import Investigation


@click.command("attach")
@target_options
@sampling_options
@depth_options
@answer_options
@investigation_options
def command(target: Target, request: Request, depth: Depth, answer: Answer, investigation: Investigation) -> int:
    """Sample a running job and name the rank that holds it up.

    If you name no job, it takes your only running Slurm job. The snapshot, the report and the tree are saved in a
    new folder.
    """
    with console.progress() as progress:
        outcome = investigation.attach(target, request, progress, depth)
    return answer.give(outcome)
