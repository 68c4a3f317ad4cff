"""`stacktree watch`"""

from __future__ import annotations

import os
import subprocess
from dataclasses import replace

import click

from stacktree.cli import console
from stacktree.cli.options.report import EXIT_FOUND, Answer, answer_options, investigation_options
from stacktree.cli.options.sampling import sampling_options
from stacktree.cli.options.target import target_options
from stacktree.cli.options.values import Duration
from stacktree.fanout import Request, Target
from stacktree.flow.investigate import Investigation, Outcome
from stacktree.model.errors import UsageError
from stacktree.model.snapshot import Job
from stacktree.render.safe import plain
from stacktree.util.words import duration
from stacktree.watch import evidence, subjects
from stacktree.watch.watcher import Watcher

_ON_HANG_SECONDS = 600


@click.command("watch")
@target_options
@click.option("--stall", type=Duration(), default="5m", help="Report once nothing has moved for this long (5m).")
@click.option("--on-hang", metavar="CMD", help="Then run this shell command, with the folder in $STACKTREE_REPORT.")
@sampling_options
@answer_options
@investigation_options
def command(
    target: Target, stall: float, on_hang: str | None, request: Request, answer: Answer, investigation: Investigation
) -> int:
    """Stay with a job until it ends, and save a report each time it stops moving.

    It looks ten times in each stall time; --samples and --interval are for the report. It never cancels the job,
    but you can: --on-hang 'scancel $STACKTREE_JOB'.
    """
    if (investigation.options.sample or 0) > request.samples + 1:
        raise UsageError(f"There will be no sample {investigation.options.sample}.", "Raise --samples.")
    watcher = Watcher(subjects.named(target, request.timeout), stall, request, investigation.rules, console.warn)
    console.warn(f"Watching. A report follows if nothing moves for {duration(stall)}.")
    number = 0
    for number, found in enumerate(watcher.stalls(), 1):
        folder = investigation.folder / f"stall-{number}" if investigation.folder and number > 1 else None
        outcome = evidence.conclude(replace(investigation, folder=folder or investigation.folder), found)
        console.warn(f"The job has not moved for {duration(stall)}.")
        try:
            answer.give(outcome)
        finally:
            if on_hang:
                _run(on_hang, outcome, found.snapshot.job)
    console.warn("The job has ended.")
    return EXIT_FOUND if answer.check and number else 0


def _run(line: str, outcome: Outcome, job: Job) -> None:
    facts = {
        "STACKTREE_REPORT": str(outcome.folder.absolute()) if outcome.folder else "",
        "STACKTREE_SUMMARY": plain(outcome.report.verdict.summary),
        "STACKTREE_JOB": job.id if job.slurm_id else "",
    }
    try:
        # Its output goes to stderr, since stdout is for reports.
        code = subprocess.call(
            line, shell=True, env=os.environ | facts, stdin=subprocess.DEVNULL, stdout=2, timeout=_ON_HANG_SECONDS
        )
    except subprocess.TimeoutExpired:
        console.warn(f"The --on-hang command was killed after {duration(_ON_HANG_SECONDS)}.")
    else:
        if code:
            console.warn(f"The --on-hang command failed with exit code {code}.")
