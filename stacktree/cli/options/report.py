"""What to make of the evidence, and where to put it."""

from __future__ import annotations

import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import click

from stacktree.analysis import load_rules
from stacktree.cli import console
from stacktree.cli.options.bundles import bundle
from stacktree.cli.options.values import Ranks, Regex
from stacktree.flow.investigate import Investigation, Outcome
from stacktree.model.errors import UsageError
from stacktree.model.ranks import RankSet
from stacktree.model.tree import TreeOptions
from stacktree.render import FORMATS

EXIT_FOUND = 3

output_option = click.option(
    "-o", "--output", type=click.Path(file_okay=False, path_type=Path), metavar="DIR", help="Save the files here."
)
rules_option = click.option(
    "--rules",
    type=click.Path(path_type=Path),
    multiple=True,
    metavar="FILE",
    help="Add a file of rules that say what frames mean.",
)


@bundle(
    "investigation",
    output_option,
    rules_option,
    click.option(
        "--by",
        type=click.Choice(["line", "function"]),
        default="line",
        help="Merge the frames of the same line, or of the same function. Default: line.",
    ),
    click.option("--all-threads", is_flag=True, help="Put every thread in the tree."),
    click.option("--full-stacks", is_flag=True, help="Also show the frames inside the communication call."),
    click.option(
        "--sample", type=click.IntRange(1), metavar="N", help="Show only sample N. By default all samples are merged."
    ),
    click.option("--ranks", type=Ranks(), help="Show only these ranks, such as 0,8-15."),
    click.option("--focus", type=Regex(), help="Show only stacks with a frame that matches."),
    click.option("--hide", type=Regex(), help="Leave out the frames that match."),
)
def investigation_options(
    output: Path | None,
    rules: tuple[Path, ...],
    by: Literal["line", "function"],
    all_threads: bool,
    full_stacks: bool,
    sample: int | None,
    ranks: RankSet | None,
    focus: str | None,
    hide: str | None,
) -> Investigation:
    options = TreeOptions(
        by=by, all_threads=all_threads, full_stacks=full_stacks, sample=sample, ranks=ranks, focus=focus, hide=hide
    )
    return Investigation(console.warn, output, load_rules(rules), options)


@dataclass(frozen=True)
class Answer:
    format: str
    check: bool

    def give(self, outcome: Outcome) -> int:
        """Print the report, and return the exit code."""
        console.show(outcome.report, self.format, outcome.folder)
        if self.check and outcome.report.verdict.status == "hung":
            return EXIT_FOUND
        return 0


@bundle(
    "answer",
    click.option("--format", "-f", type=click.Choice(FORMATS), default="text", help="What to print. Default: text."),
    click.option("--check", is_flag=True, help="Exit with 3 if the job is hung."),
)
def answer_options(format: str, check: bool) -> Answer:
    if format == "png" and sys.stdout.isatty():
        raise UsageError("A terminal cannot show a PNG file.", "Add `> tree.png`.")
    return Answer(format, check)
