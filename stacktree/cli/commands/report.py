"""`stacktree report`"""

from dataclasses import replace

import click

from stacktree.cli import console
from stacktree.cli.options.report import Answer, answer_options, investigation_options
from stacktree.flow.investigate import Investigation, Outcome
from stacktree.model.errors import UsageError
from stacktree.readers import read


@click.command("report")
@click.argument("paths", nargs=-1, metavar="PATH...")
@click.option("--job", "-j", metavar="ID", help="Find the logs, snapshots and recorder dumps of this Slurm job.")
@click.option("--clusters", "-M", metavar="NAME", help="The Slurm cluster that the job ran on.")
@answer_options
@investigation_options
@click.option("--no-source", is_flag=True, help="Ignore the source lines in the input, and do not save them.")
def command(
    paths: tuple[str, ...],
    job: str | None,
    clusters: str | None,
    answer: Answer,
    investigation: Investigation,
    no_source: bool,
) -> int:
    """Give the verdict and the tree for saved snapshots, dumps and logs, or for a Slurm job that has ended.

    A PATH may be a folder, and - is standard input. Files are written only with -o.
    """
    if job is not None:
        from stacktree.flow.past_job import evidence_of

        snapshot = evidence_of(job, investigation.rules, console.warn, clusters, paths)
    elif clusters:
        raise UsageError("--clusters needs a job.", "Add --job ID.")
    elif paths:
        snapshot = read(paths, console.warn, investigation.rules.lines)
    else:
        raise UsageError("There is nothing to read.", "Give a PATH, or a Slurm job with --job ID.")
    investigation = replace(investigation, source=not no_source)
    if investigation.folder:
        return answer.give(investigation.conclude(snapshot))
    return answer.give(Outcome(investigation.analyze(snapshot), None))
