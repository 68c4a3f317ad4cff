"""A watched job's state as a Prometheus text file, for the textfile collector of node_exporter."""

from __future__ import annotations

import time
from collections.abc import Callable
from pathlib import Path
from typing import get_args

from stacktree.analysis import Rules, analyze
from stacktree.analysis.stall import JobState
from stacktree.model.errors import StacktreeError
from stacktree.model.report import Status
from stacktree.util.files import atomic_write
from stacktree.watch.watcher import Observation

_STATUSES = (*get_args(Status), "ended")
_HELP = {
    "status": "1 for the job's status, 0 for the others.",
    "stall_reported": "1 from a report until the job moves again.",
    "step": "The job's step counter, as most ranks have it.",
    "wait_seconds": "How long ranks have waited for others.",
    "last_look_timestamp_seconds": "When this file was written.",
}


class MetricsFile:
    def __init__(self, path: Path, rules: Rules, warn: Callable[[str], None]) -> None:
        """Raises StacktreeError if the file cannot be written. Later that is only a warning."""
        self._path = path
        self._rules = rules
        self._warn = warn
        self._job = ""
        self._step: int | None = None
        self._wait_began: float | None = None
        self._has_warned = False
        self._write(self._text("unknown", reported=False))

    def update(self, observation: Observation, reported: bool) -> None:
        snapshot = observation.snapshot
        report = analyze(snapshot, self._rules)
        self._job = snapshot.job.id or snapshot.job.label or self._job
        if report.progress:
            self._step = report.progress.values[0].value
        moving = observation.decision.state is JobState.MOVING
        waited = report.verdict.waited_seconds
        if moving or waited is None:
            self._wait_began = None
        elif self._wait_began is None:  # remembered, since the snapshot goes back only one stall time
            self._wait_began = time.monotonic() - waited
        status = "progressing" if moving else report.verdict.status
        self._try_to_write(self._text(status, reported))

    def note_end(self) -> None:
        self._wait_began = None
        self._try_to_write(self._text("ended", reported=False))

    def _text(self, status: str, reported: bool) -> str:
        job = f'job_id="{_escaped(self._job)}"'
        waited = 0.0 if self._wait_began is None else time.monotonic() - self._wait_began
        series: dict[str, dict[str, float]] = {
            "status": {f'{job},status="{name}"': int(name == status) for name in _STATUSES},
            "stall_reported": {job: int(reported)},
            "wait_seconds": {job: round(waited, 1)},
            "last_look_timestamp_seconds": {job: round(time.time())},
        }
        if self._step is not None:
            series["step"] = {job: self._step}
        lines = []
        for name, values in series.items():
            lines += [f"# HELP stacktree_{name} {_HELP[name]}", f"# TYPE stacktree_{name} gauge"]
            lines += [f"stacktree_{name}{{{labels}}} {value}" for labels, value in values.items()]
        return "\n".join(lines) + "\n"

    def _try_to_write(self, text: str) -> None:
        try:
            self._write(text)
        except StacktreeError as error:
            if not self._has_warned:
                self._warn(str(error))
            self._has_warned = True

    def _write(self, text: str) -> None:
        try:
            with atomic_write(self._path) as file:
                file.write(text.encode(errors="replace"))
        except StacktreeError as error:
            raise StacktreeError(error.cause, "Choose another file with --metrics.") from error


def _escaped(label: str) -> str:
    return label.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")
