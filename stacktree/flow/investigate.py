"""The one flow that every command shares: collect, save, analyse, write."""

from __future__ import annotations

import re
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from typing import NamedTuple

import msgspec

from stacktree.analysis import Rules, analyze, load_rules
from stacktree.fanout import Depth, Request, Target
from stacktree.flow.sampling import snapshots
from stacktree.model import snapshot_file
from stacktree.model.errors import StacktreeError, UsageError
from stacktree.model.report import Report
from stacktree.model.snapshot import Snapshot
from stacktree.model.tree import TreeOptions
from stacktree.render import render
from stacktree.util.files import atomic_write

FILES = {"report.txt": "text", "report.json": "json", "tree.dot": "dot", "tree.svg": "svg", "report.html": "html"}
_PRIVATE = 0o700  # all users share the temporary directory


class Outcome(NamedTuple):
    report: Report
    folder: Path | None  # None if nothing could be saved


@dataclass(frozen=True)
class Investigation:
    """The settings for one report, and the steps that make it.

    A file that cannot be written is only a warning, because the hang may be gone before a second try.
    """

    warn: Callable[[str], None]
    folder: Path | None = None  # by default a new one, named after the job
    rules: Rules = field(default_factory=load_rules)
    options: TreeOptions = field(default_factory=TreeOptions)
    source: bool = True  # whether the snapshot's source lines are used and saved

    def attach(
        self,
        target: Target,
        request: Request,
        progress: Callable[[int, int], None] | None = None,
        depth: Depth | None = None,
    ) -> Outcome:
        """Sample a running job, and return the report with the folder that it was saved in."""
        self.check_sample(request.samples)
        folder = self.folder
        for snapshot in snapshots(target, request, depth or Depth(), self.rules, self.warn, progress):
            folder = self._save(snapshot, folder)  # now, because the next stage could end the job
        return self._report(snapshot, folder)

    def check_sample(self, samples: int) -> None:
        """Raise UsageError if --sample asks for a later sample than will be taken."""
        if (self.options.sample or 0) > samples:
            raise UsageError(f"There will be no sample {self.options.sample}.", "Raise --samples.")

    def conclude(self, snapshot: Snapshot) -> Outcome:
        """Save the snapshot, and return its report with the folder that both were saved in."""
        folder = self._save(snapshot, self.folder)
        return self._report(snapshot, folder)

    def _report(self, snapshot: Snapshot, folder: Path | None) -> Outcome:
        report = self.analyze(snapshot)
        if folder:
            self.write(report, folder)
        return Outcome(report, folder)

    def analyze(self, snapshot: Snapshot) -> Report:
        if not self.source:
            snapshot = msgspec.structs.replace(snapshot, sources={}, branches={}, loops={})
        return analyze(snapshot, self.rules, self.options)

    def write(self, report: Report, folder: Path) -> None:
        for name, format in FILES.items():
            try:
                content = render(report, format)
                with atomic_write(folder / name) as file:
                    file.write(content)
            except StacktreeError as error:
                self.warn(f"{name} was not saved. {error}")

    def _save(self, snapshot: Snapshot, wanted: Path | None) -> Path | None:
        """Return the folder that now holds the snapshot: the wanted or a new one, or else a temporary one."""
        if not self.source:
            snapshot = msgspec.structs.replace(snapshot, sources={})
        first_choice = (wanted, Path(), 0o777)
        last_resort = (None, Path(tempfile.gettempdir()), _PRIVATE)
        for folder, parent, mode in (first_choice, last_resort):
            try:
                folder = folder or _new_folder(parent, snapshot.job.label, mode)
                snapshot_file.save(snapshot, folder / snapshot_file.FILE_NAME)
            except StacktreeError as error:
                self.warn(str(error))
            else:
                return folder
        return None


def _new_folder(parent: Path, label: str, mode: int) -> Path:
    """Create a folder such as `stacktree-4242-20261225-0412`, and return it."""
    words = [word[:40] for word in re.findall(r"[\w.+]+", label, re.ASCII)]
    stem = "-".join(["stacktree", *words[:2], time.strftime("%Y%m%d-%H%M")])
    for number in count(1):
        folder = parent / (stem if number == 1 else f"{stem}-{number}")
        try:
            folder.mkdir(mode)
        except FileExistsError:
            continue
        except OSError as error:
            raise StacktreeError(f"Cannot create {folder}: {error.strerror}.", "Choose a folder with -o.") from error
        break
    return folder
