"""A check that times out is attached to like any other job."""

from __future__ import annotations

import json
from pathlib import Path
from typing import TYPE_CHECKING

from stacktree.checks.result import Result

if TYPE_CHECKING:
    from stacktree.fanout import Target

SECONDS = 60.0  # more than an attach takes, retries of silent nodes included


def add_verdict(result: Result, target: Target) -> None:
    """Attach, and save the report in the result's folder, or in a new one."""
    from stacktree.fanout import Request
    from stacktree.flow.investigate import Investigation
    from stacktree.render import render

    investigation = Investigation(result.notes.append, Path(result.folder) if result.folder else None)
    try:
        report, folder = investigation.attach(target, Request(interval=0.5, timeout=10))
    except Exception as error:  # whatever it is, the check's own result must survive
        result.notes.append(f"The stacks could not be read. {error}")
        return
    result.verdict = json.loads(render(report, "json"))["verdict"]
    result.folder = str(folder or "")
