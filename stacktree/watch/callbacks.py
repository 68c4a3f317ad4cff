"""The user's commands for --on-hang and --on-recover."""

from __future__ import annotations

import os
import subprocess
from collections.abc import Callable

from stacktree.flow.investigate import Outcome
from stacktree.model.snapshot import Job
from stacktree.render.safe import plain
from stacktree.util.words import duration

_LIMIT_SECONDS = 600
_MAX_VALUE = 100_000  # characters. Linux starts no program with a variable of over 128 KiB


def variables(outcome: Outcome, job: Job) -> dict[str, str]:
    """Return the environment variables that tell such a command about a report."""
    verdict, counter = outcome.report.verdict, outcome.report.progress
    values = {
        "JOB": job.id if job.slurm_id else "",
        "SUMMARY": verdict.summary,
        "STATUS": verdict.status,
        "KIND": verdict.kind,
        "CONFIDENCE": verdict.confidence,
        "RANKS": str(verdict.suspects),
        "STEP": str(counter.values[0].value) if counter else "",
        "HOSTS": verdict.hosts,
        "EXCLUDE": verdict.exclude,
    }
    env = {f"STACKTREE_{name}": _within_limit(plain(value)) for name, value in values.items()}
    env["STACKTREE_REPORT"] = str(outcome.folder.absolute()) if outcome.folder else ""
    return env


def run(flag: str, line: str, env: dict[str, str], warn: Callable[[str], None]) -> None:
    """Run a shell command. Its output goes to stderr, since stdout is for reports."""
    try:
        code = subprocess.call(
            line, shell=True, env=os.environ | env, stdin=subprocess.DEVNULL, stdout=2, timeout=_LIMIT_SECONDS
        )
    except subprocess.TimeoutExpired:
        warn(f"The {flag} command was killed after {duration(_LIMIT_SECONDS)}.")
    except OSError as error:
        warn(f"The {flag} command could not be started: {error.strerror}.")
    else:
        if code:
            warn(f"The {flag} command failed with exit code {code}.")


def _within_limit(value: str) -> str:
    """Return the value, or the first items of a list that is too long."""
    if len(value) <= _MAX_VALUE:
        return value
    return value[:_MAX_VALUE].rpartition(",")[0]
