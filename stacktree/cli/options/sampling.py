"""How to look at a job."""

from __future__ import annotations

from dataclasses import replace

import click

from stacktree.cli.options.bundles import bundle
from stacktree.cli.options.values import Duration
from stacktree.fanout import Request


@bundle(
    "request",
    click.option("--patience", type=Duration(), help="How old a wait must be to count as a hang. Default: 20s."),
    click.option(
        "--samples", type=click.IntRange(1, 1000), metavar="N", help="Take exactly N samples of each rank. Default: 3."
    ),
    click.option("--interval", type=Duration(), help="The time between two samples. Default: 1s."),
    click.option(
        "--timeout", type=Duration(), default="15s", help="How long to wait for a node to answer. Default: 15s."
    ),
    click.option("--no-source", is_flag=True, help="Do not read the job's source files."),
    click.option("--no-gpu", is_flag=True, help="Do not ask nvidia-smi for the state of the GPUs."),
    click.option("--no-memory", is_flag=True, help="Do not read counters and collectives from the ranks' memory."),
    click.option(
        "--locals",
        "string_locals",
        is_flag=True,
        help="Also collect local variables that are strings. They can hold secrets.",
    ),
)
def sampling_options(
    patience: float | None,
    samples: int | None,
    interval: float | None,
    timeout: float,
    no_source: bool,
    no_gpu: bool,
    no_memory: bool,
    string_locals: bool,
) -> Request:
    return replace(
        Request.of_flags(samples, interval, patience, timeout),
        source=not no_source,
        string_locals=string_locals,
        gpus=not no_gpu,
        memory=not no_memory,
    )
