"""`stacktree watch`"""

from __future__ import annotations

from dataclasses import dataclass, replace
from pathlib import Path

import click

from stacktree.analysis.stall import Decision, JobState
from stacktree.cli import console
from stacktree.cli.options.bundles import option_of
from stacktree.cli.options.report import EXIT_FOUND, Answer, answer_options, investigation_options
from stacktree.cli.options.sampling import sampling_options
from stacktree.cli.options.target import target_options
from stacktree.cli.options.values import Duration
from stacktree.fanout import Request, Target
from stacktree.flow import last_look
from stacktree.flow.investigate import Investigation
from stacktree.model.errors import UsageError
from stacktree.util.words import duration
from stacktree.watch import callbacks, subjects
from stacktree.watch.metrics import MetricsFile
from stacktree.watch.watcher import Observation, Watcher

_MOVES_TO_RECOVER = 2  # a job that is being ended moves once too
_NO_REPORT = {
    JobState.DOUBTFUL: "No report yet: the job may be working.",
    JobState.UNSEEN: "Cannot watch the job now. Will try again.",
}


@click.command("watch")
@target_options
@click.option("--stall", type=Duration(), default="5m", help="Report after this long with no progress. Default: 5m.")
@click.option(
    "--on-hang", metavar="CMD", help="Run this shell command after each report. $STACKTREE_REPORT is the folder."
)
@click.option("--on-recover", metavar="CMD", help="Run this shell command when a reported job moves again.")
@click.option(
    "--metrics",
    type=click.Path(dir_okay=False, path_type=Path),
    metavar="FILE",
    help="Keep the job's state in this file, for Prometheus.",
)
@sampling_options
@answer_options
@investigation_options
def command(
    target: Target,
    stall: float,
    on_hang: str | None,
    on_recover: str | None,
    metrics: Path | None,
    request: Request,
    answer: Answer,
    investigation: Investigation,
) -> int:
    """Watch a job until it ends, and save a report each time it stalls.

    It samples the job ten times in each --stall period. For a report it takes --samples more.
    It never cancels the job. To do that, add: --on-hang 'scancel $STACKTREE_JOB'
    """
    if click.get_current_context().params["patience"] is not None:
        raise UsageError("`watch` has no --patience.", "Use --stall.")
    investigation.check_sample(request.samples + 1)
    watcher = Watcher(subjects.named(target, request.timeout), stall, request, investigation.rules)
    metrics_file = MetricsFile(metrics, investigation.rules, console.warn) if metrics else None
    reporter = _Reporter(stall, on_hang, on_recover, answer, investigation)
    console.warn(f"Watching. A report is saved if the job does not move for {duration(stall)}.")
    for observation in watcher.observations():
        reporter.follow(observation)
        if metrics_file:
            metrics_file.update(observation, reported=reporter.open_report is not None)
    if metrics_file:
        metrics_file.note_end()
    console.warn("The job has ended.")
    return EXIT_FOUND if answer.check and reporter.reports else 0


option_of(command, "patience").hidden = True  # it comes with the shared options, and is only there to be refused
option_of(command, "check").help = "Exit with 3 if there was a report."


@dataclass
class _Reporter:
    """Turns the watcher's observations into reports, messages and runs of the user's commands."""

    stall: float
    on_hang: str | None
    on_recover: str | None
    answer: Answer
    investigation: Investigation
    reports: int = 0
    open_report: dict[str, str] | None = None  # the variables of the last report, until the job moves again
    moves: int = 0  # seen since that report
    explained: JobState | None = None  # the reason for no report that the user was last given

    def follow(self, observation: Observation) -> None:
        if observation.stall:
            self._report(observation.stall)
        elif observation.decision.state is JobState.MOVING:
            self._note_movement()
        elif self.open_report is None:
            self._explain(observation.decision)

    def _report(self, capture: last_look.Capture) -> None:
        self.reports += 1
        self.moves = 0
        investigation = self.investigation
        if investigation.folder and self.reports > 1:
            investigation = replace(investigation, folder=investigation.folder / f"stall-{self.reports}")
        outcome = last_look.conclude(investigation, capture)
        self.open_report = callbacks.variables(outcome, capture.snapshot.job)
        console.warn(f"The job has not moved for {duration(self.stall)}.")
        try:
            self.answer.give(outcome)
        finally:
            if self.on_hang:
                callbacks.run("--on-hang", self.on_hang, self.open_report, console.warn)

    def _note_movement(self) -> None:
        self.explained = None
        self.moves += 1
        if self.open_report is None or self.moves < _MOVES_TO_RECOVER:
            return
        report, self.open_report = self.open_report, None
        console.warn("The job moves again.")
        if self.on_recover:
            callbacks.run("--on-recover", self.on_recover, report, console.warn)

    def _explain(self, decision: Decision) -> None:
        if decision.state in _NO_REPORT and decision.state is not self.explained:
            console.warn(f"{_NO_REPORT[decision.state]} {decision.reason}")
            self.explained = decision.state
