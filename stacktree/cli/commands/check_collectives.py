"""`stacktree check collectives`"""

from __future__ import annotations

import os
import re
import signal
import sys
from typing import TYPE_CHECKING, Any, NoReturn

import click

from stacktree.checks import require_torch
from stacktree.checks.collectives import launcher_env
from stacktree.checks.collectives.plan import MIN_SIZE, Options, new_folder_name
from stacktree.checks.units import GB, KB, MB
from stacktree.cli import console
from stacktree.cli.options.check import EXIT_FAILED, format_option, print_result, status, timeout_option
from stacktree.model.errors import UsageError
from stacktree.watch import enable

if TYPE_CHECKING:
    from stacktree.checks.result import Result

_SIZE = re.compile(r"(?P<number>[0-9]{1,15}(?:\.[0-9]+)?) ?(?:(?P<unit>[KMG])I?)?B?")
_UNITS = {None: 1, "K": KB, "M": MB, "G": GB}


class ByteSize(click.ParamType):  # type: ignore[type-arg]  # generic only from click 8.4
    """Bytes, from `65536`, `64K`, `128MB` or `1GiB`."""

    name = "size"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> int:
        match = _SIZE.fullmatch(str(value).strip().upper())
        size = int(float(match["number"]) * _UNITS[match["unit"]]) if match else 0
        if size < MIN_SIZE:
            self.fail(f"{value!r} is not a size of 1KB or more, such as 128MB", param, ctx)
        return size


@click.command("collectives")
@click.option("--nproc", type=click.IntRange(1, 256), metavar="N", help="Ranks to start here (one per GPU; 2 on CPUs).")
@click.option("--max-size", type=ByteSize(), default="128MB", help="The largest message, if memory allows (128MB).")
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
    options = Options(max_size, timeout, output or new_folder_name())
    place = launcher_env.place()
    if place is None:
        from stacktree.checks.collectives import standalone

        return print_result(standalone.check(nproc, options, console.warn, status), format)
    if nproc is not None:
        raise UsageError(f"A launcher has started {place.world_size} ranks already.", "Leave out --nproc.")
    _run_as_rank(place, options, format)


def _run_as_rank(place: launcher_env.LaunchInfo, options: Options, format: str) -> NoReturn:
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # a normal exit would abort while a thread is inside torch
    enable()
    stdout = os.fdopen(os.dup(1), "w", encoding=sys.stdout.encoding)
    os.dup2(2, 1)  # gloo and NCCL print greetings

    from stacktree.checks.collectives.rank import take_part
    from stacktree.checks.output import show

    def print_result(result: Result, for_all: bool) -> None:
        if for_all:
            show(result, format, stdout)
        elif result.verdict:
            show(result, "text", sys.stderr)
        else:
            console.warn(result.problems[0].message)

    passed = take_part(place, options, print_result).passed
    os._exit(0 if passed else EXIT_FAILED)  # a usual exit would wait for the collectives that hang
