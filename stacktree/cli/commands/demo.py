"""`stacktree demo`"""

from __future__ import annotations

from pathlib import Path

import click

from stacktree import demo
from stacktree.analysis import analyze
from stacktree.cli import console
from stacktree.cli.options.report import output_option
from stacktree.fanout import Request, Target, collect
from stacktree.flow.investigate import Investigation

_LOOKS = 5


@click.command("demo")
@output_option
def command(output: Path | None) -> None:
    """Start a small job that hangs in a real collective, attach to it, and end it."""
    backend = demo.backend()
    console.warn(f"Starting {demo.RANKS} ranks with {backend}. One of them will get stuck.")
    investigation = Investigation(console.warn, output)
    request = Request(counters=investigation.rules.counter_rules)
    with demo.hung_job(backend) as pids:
        console.warn(f"Running: stacktree attach --samples 3 --pid {' '.join(map(str, pids))}")
        for _ in range(_LOOKS):  # on a busy machine a rank may still be on its way to the collective
            snapshot = collect(Target(pids=pids), request)
            if analyze(snapshot).verdict.status == "hung":
                break
    outcome = investigation.conclude(snapshot)
    console.show(outcome.report, "text", outcome.folder)
    if outcome.folder:
        console.warn(f"The job has been ended. Open {outcome.folder / 'tree.svg'} or {outcome.folder / 'report.html'}")
