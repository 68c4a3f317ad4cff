"""`stacktree compare`"""

from __future__ import annotations

from pathlib import Path

import click

from stacktree.analysis import load_rules
from stacktree.analysis.compare import compare, hang_in
from stacktree.cli import console
from stacktree.cli.options.check import format_option
from stacktree.cli.options.report import rules_option
from stacktree.model.errors import UsageError
from stacktree.readers import read
from stacktree.render.comparison import as_json, text


@click.command("compare")
@click.argument("paths", nargs=-1, metavar="PATH...")
@click.option(
    "--job", "-j", "jobs", multiple=True, metavar="ID", help="A Slurm job. Its files are found as for `report --job`."
)
@format_option
@rules_option
def command(paths: tuple[str, ...], jobs: tuple[str, ...], format: str, rules: tuple[Path, ...]) -> None:
    """Compare hangs, and tell whether the code or a host is at fault.

    Each PATH is one hang: a saved folder, a snapshot, a log, or a folder of dumps.
    """
    if len(paths) + len(jobs) < 2:
        raise UsageError("There must be two or more hangs to compare.", "Give a PATH or a --job for each.")
    loaded_rules = load_rules(rules)
    hangs = []
    for path in paths:
        snapshot = read([path], console.warn, loaded_rules.lines)
        hangs.append(hang_in(path, snapshot, loaded_rules))
    for job in jobs:
        from stacktree.flow.past_job import evidence_of

        snapshot = evidence_of(job, loaded_rules, console.warn)
        hangs.append(hang_in(f"job {job}", snapshot, loaded_rules))
    comparison = compare(hangs)
    console.write(as_json(comparison) if format == "json" else text(comparison))
