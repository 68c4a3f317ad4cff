"""Timing a command, and a row of the results."""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median
from typing import NamedTuple

BIN = Path(sys.executable).parent
STACKTREE = str(BIN / "stacktree")


class Cost(NamedTuple):
    seconds: float
    megabytes: float  # the peak resident size
    output: str


class Row(NamedTuple):
    work: str
    result: str
    goal: str = ""
    met: bool = True


def measure(*command: object, repeat: int = 1) -> Cost:
    """The median time and the highest peak."""
    runs = [_once([str(word) for word in command]) for _ in range(repeat)]
    return Cost(median(run.seconds for run in runs), max(run.megabytes for run in runs), runs[-1].output)


def _once(command: list[str]) -> Cost:
    with tempfile.TemporaryFile("w+") as output:
        start = time.perf_counter()
        process = subprocess.Popen(command, stdout=output, stdin=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode:
            raise subprocess.CalledProcessError(process.returncode, command)
        output.seek(0)
        return Cost(seconds, usage.ru_maxrss * 1024 / 1e6, output.read())
