"""`preflight`: the check of collectives, inside a training script."""

from __future__ import annotations

import math
import os
import sys
from typing import Any

import torch
import torch.distributed as dist

from stacktree.checks import process_group
from stacktree.checks.collectives import launcher_env
from stacktree.checks.collectives.plan import DEFAULT_MAX_SIZE, MIN_SIZE, Options
from stacktree.checks.collectives.rank import take_part
from stacktree.checks.output import show
from stacktree.checks.result import Result
from stacktree.model.errors import StacktreeError, UsageError

_TOO_EARLY = (
    "Call preflight after init_process_group. torch treats the first NCCL group of a process as its main group. "
    "That affects the rank numbers in its logs, and Flight Recorder dumps."
)


class CheckFailed(StacktreeError):
    """`result` is what `--format json` prints."""

    result: dict[str, Any]


def preflight(
    *, max_size: int = DEFAULT_MAX_SIZE, timeout: float = 60.0, output: str | os.PathLike[str] | None = None
) -> dict[str, Any]:
    """Call it on every rank, best after `init_process_group`. One rank prints the result on stderr.

    Returns what `stacktree check collectives --format json` prints, or raises CheckFailed on every rank.
    """
    if max_size < MIN_SIZE:
        raise UsageError(f"max_size is {max_size}.", f"Give {MIN_SIZE} bytes or more.")
    if not 0 < timeout < math.inf:
        raise UsageError(f"The timeout {timeout} is not valid.", "Give a finite number of seconds above zero.")
    options = Options(int(max_size), timeout, os.fspath(output or ""))
    result = take_part(_place(), options, _print_result)
    if not result.passed:
        error = CheckFailed(result.problems[0].message)
        error.result = result.document()
        raise error
    torch.cuda.empty_cache()  # does nothing if CUDA was never used
    return result.document()


def _print_result(result: Result, for_all: bool) -> None:
    if result.details["backend"] == "nccl" and not process_group.is_ready():
        result.notes.append(_TOO_EARLY)
    show(result, "text", sys.stderr)


def _place() -> launcher_env.LaunchInfo:
    if process_group.is_ready():
        return launcher_env.LaunchInfo(dist.get_rank(), dist.get_world_size(), 0)  # the group has chosen the device
    return launcher_env.place() or launcher_env.LaunchInfo(0, 1, 0)
