"""`stacktree check collectives`"""

from __future__ import annotations

import os
import re
import signal
import sys
from typing import TYPE_CHECKING, Any, NoReturn

import click

from stacktree.checks import require_torch
from stacktree.checks.collectives import launch
from stacktree.checks.collectives.plan import MIN_SIZE, Options, new_folder_name
from stacktree.cli import console
from stacktree.cli.options.check import EXIT_FAILED, format_option, give, status, timeout_option
from stacktree.model.errors import UsageError
from stacktree.watch import enable

if TYPE_CHECKING:
    from stacktree.checks.result import Result


class Size(click.ParamType):  # type: ignore[type-arg]  # generic only from click 8.4
    """Bytes, from `65536`, `64K`, `128MB` or `1GiB`."""

    name = "size"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> int:
        match = re.fullmatch(r"([0-9]{1,15}(?:\.[0-9]+)?) ?(?:([KMG])I?)?B?", str(value).strip().upper())
        size = int(float(match[1]) * 1024 ** " KMG".index(match[2] or " ")) if match else 0
        return size if size >= MIN_SIZE else self.fail(f"{value!r} is not a size from 1KB, such as 128MB", param, ctx)


@click.command("collectives")
@click.option("--nproc", type=click.IntRange(1, 256), metavar="N", help="Ranks to start here (one a GPU, or else 2).")
@click.option("--max-size", type=Size(), default="128MB", help="The largest message, if memory allows (128MB).")
@timeout_option
@format_option
@click.option("-o", "--output", type=click.Path(file_okay=False), metavar="DIR", help="Save the result and logs here.")
def command(nproc: int | None, max_size: int, timeout: float, format: str, output: str | None) -> int:
    """Verify and time collectives, and name a slow or broken host or link.

    \b
      stacktree check collectives                            this host
      srun --ntasks-per-node 8 stacktree check collectives   a rank in each task
      torchrun ... -m stacktree check collectives
    """
    require_torch()
    options, place = Options(max_size, timeout, output or new_folder_name()), launch.place()
    if place is None:
        from stacktree.checks.collectives import alone

        return give(alone.check(nproc, options, console.warn, status), format)
    if nproc is not None:
        raise UsageError(f"A launcher has started {place.world_size} ranks already.", "Leave out --nproc.")
    _be_a_rank(place, options, format)


def _be_a_rank(place: launch.Place, options: Options, format: str) -> NoReturn:
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # Python's way out would abort, with a thread inside torch
    enable()
    stdout = os.fdopen(os.dup(1), "w", encoding=sys.stdout.encoding)
    os.dup2(2, 1)  # gloo and NCCL print greetings

    from stacktree.checks.collectives.rank import take_part
    from stacktree.checks.output import show

    def tell(result: Result, for_all: bool) -> None:
        if for_all:
            show(result, format, stdout)
        elif result.verdict:
            show(result, "text", sys.stderr)
        else:
            console.warn(result.problems[0].message)

    passed = take_part(place, options, tell).passed
    os._exit(0 if passed else EXIT_FAILED)  # a usual exit would wait for the collectives that hang
