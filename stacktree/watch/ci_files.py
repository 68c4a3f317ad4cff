"""The files that a CI system shows."""

from __future__ import annotations

import os
from collections.abc import Callable

from stacktree.flow.investigate import Outcome
from stacktree.flow.last_look import write_beside
from stacktree.render import junit, markdown


def write(outcome: Outcome, reason: str, failed: bool, warn: Callable[[str], None]) -> None:
    summary = markdown.render(outcome.report, reason)
    write_beside(outcome, "summary.md", summary, warn)
    write_beside(outcome, "junit.xml", junit.render(outcome.report, reason, failed), warn)
    if path := os.environ.get("GITHUB_STEP_SUMMARY"):
        try:
            with open(path, "ab") as file:
                file.write(b"\n" + summary)
        except OSError as error:
            warn(f"Cannot append to $GITHUB_STEP_SUMMARY ({path}): {error.strerror}.")
