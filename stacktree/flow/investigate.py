"""The one flow that every command shares: collect, save, analyse, write."""

from __future__ import annotations

import re
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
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
    """A file that cannot be written is a warning: the hang may be gone before a second try."""

    warn: Callable[[str], None]
    folder: Path | None = None  # by default a new one, named after the job
    rules: Rules = field(default_factory=load_rules)
    options: TreeOptions = field(default_factory=TreeOptions)
    source: bool = True  # let source lines count

    def attach(
        self,
        target: Target,
        request: Request,
        progress: Callable[[int, int], None] | None = None,
        depth: Depth | None = None,
    ) -> Outcome:
        if (self.options.sample or 0) > request.samples:
            raise UsageError(f"There will be no sample {self.options.sample}.", "Raise --samples.")
        here = self
        for snapshot in snapshots(target, request, depth or Depth(), self.rules, self.warn, progress):
            folder = here._save(snapshot)  # the next stage could end the job
            here = replace(here, folder=folder)
        return self._report(snapshot, folder)

    def conclude(self, snapshot: Snapshot) -> Outcome:
        return self._report(snapshot, self._save(snapshot))

    def _report(self, snapshot: Snapshot, folder: Path | None) -> Outcome:
        report = self.analyze(snapshot)
        if folder:
            self.write(report, folder)
        return Outcome(report, folder)

    def analyze(self, snapshot: Snapshot) -> Report:
        evidence = snapshot if self.source else msgspec.structs.replace(snapshot, sources={}, branches={}, loops={})
        return analyze(evidence, self.rules, self.options)

    def write(self, report: Report, folder: Path) -> None:
        for name, format in FILES.items():
            try:
                content = render(report, format)
                with atomic_write(folder / name) as file:
                    file.write(content)
            except StacktreeError as error:
                self.warn(f"{name} is left out. {error}")

    def _save(self, snapshot: Snapshot) -> Path | None:
        if not self.source:
            snapshot = msgspec.structs.replace(snapshot, sources={})
        places = (self.folder, Path(), 0o777), (None, Path(tempfile.gettempdir()), _PRIVATE)
        for folder, parent, mode in places:
            try:
                folder = folder or _new_folder(parent, snapshot.job.label, mode)
                snapshot_file.save(snapshot, folder / snapshot_file.FILE_NAME)
            except StacktreeError as error:
                self.warn(str(error))
            else:
                return folder
        return None


def _new_folder(parent: Path, label: str, mode: int) -> Path:
    """`stacktree-4242-20261225-0412`"""
    words = re.findall(r"[\w.+]+", label, re.ASCII)[:2]
    stem = "-".join(("stacktree", *(word[:40] for word in words), time.strftime("%Y%m%d-%H%M")))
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
