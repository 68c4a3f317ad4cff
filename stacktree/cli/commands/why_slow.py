"""`stacktree why-slow`"""

from __future__ import annotations

import sys
from pathlib import Path

import click

from stacktree.analysis import load_rules
from stacktree.analysis.profile import profile
from stacktree.cli import console
from stacktree.cli.options.report import rules_option
from stacktree.cli.options.target import target_options
from stacktree.cli.options.values import Duration
from stacktree.fanout import Request, Target, collect
from stacktree.render.profile import as_json, text
from stacktree.util.words import duration as in_words

_SAMPLES = 300  # tells shares apart to a few percent
_SHORTEST_INTERVAL = 0.05


@click.command("why-slow")
@target_options
@click.option(
    "--duration",
    type=Duration(),
    default="30s",
    help="How long to sample. It should cover several steps. Default: 30s.",
)
@click.option(
    "--format", "-f", type=click.Choice(["text", "json"]), default="text", help="What to print. Default: text."
)
@rules_option
def command(target: Target, duration: float, format: str, rules: tuple[Path, ...]) -> int:
    """Show where each rank of a running job spends its time, and name the one that the others wait for."""
    loaded_rules = load_rules(rules)
    most_that_fit = round(duration / _SHORTEST_INTERVAL)
    intervals = max(min(_SAMPLES, most_that_fit), 1)
    if sys.stderr.isatty():
        console.warn(f"Sampling for {in_words(duration)}.")
    request = Request(intervals + 1, duration / intervals, purpose="profile", counters=loaded_rules.counter_rules)
    found = profile(collect(target, request), loaded_rules)
    console.write(as_json(found) if format == "json" else text(found))
    return 0
