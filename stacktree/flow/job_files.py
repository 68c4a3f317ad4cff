"""Finds the files that a Slurm job has left: logs, snapshots and Flight Recorder dumps."""

from __future__ import annotations

import glob
import os
import re
import tempfile
import time
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from stacktree.fanout.transports.slurm_history import JobRecord
from stacktree.model.snapshot_file import FILE_NAME

_DEPTH = 4  # of the folders below the job's own
_SEARCH_SECONDS = 10
_CLOCK_SLACK = 10  # seconds; the file server has its own clock
_ENDING_SECONDS = 300  # a job still writes while it is being ended
_LAST_HOUR = 3600
_LOG = re.compile(r"(?!(?:report|check)\.txt$).*\.(?:out|err|log|txt)(?:\.gz)?|std(?:out|err)")
_DUMP = re.compile(r"(?:trace_rank_|/comm_traces/rank_)\d+(?:\.json|\.pkl)?$")
# The dumps in `flight-recorder` are already in the snapshot beside it.
_SKIPPED_FOLDERS = ("site-packages", "node_modules", "__pycache__", "flight-recorder")
_REPORT_FOLDER = re.compile(r"stacktree-(\d+(?:_\d+)?)[.+-].*\d{8}-\d{4}")
_DUMP_VARIABLES = ("TORCH_FR_DUMP_TEMP_FILE", "TORCH_NCCL_DEBUG_INFO_TEMP_FILE")


class JobFiles:
    def __init__(self, job: JobRecord) -> None:
        self._job = job
        self._job_id_pattern = _pattern_for(job)
        self.logs: list[Path] = []
        self.snapshots: list[Path] = []  # candidates: only their content tells whether they are of this job
        self.dumps: list[Path] = []
        self.doubtful: list[Path] = []  # another job may have written them
        self.unfinished: list[Path] = []  # folders that took too long to search
        self._seen: set[Path] = set()
        for path in job.output_files():
            self._add_log(path, has_id=bool(self._job_id_pattern.search(str(path))))
        for folder in dict.fromkeys(filter(None, (job.folder, Path.cwd()))):
            self._search(folder)
        for path in _shared_dumps(job.user):
            self._add_dump(path, has_id=False)
        self._search_temporary_folder()

    def _search_temporary_folder(self) -> None:
        """Add our own snapshots that went there because the job's folder could not be written."""
        for path in Path(tempfile.gettempdir()).glob(f"stacktree-*/{FILE_NAME}"):
            with suppress(OSError):
                if path.stat().st_uid == os.getuid():
                    self._add_snapshot(path)

    def _search(self, root: Path) -> None:
        deadline = time.monotonic() + _SEARCH_SECONDS
        for entry in _files_below(root):
            has_id = bool(self._job_id_pattern.search(entry.path, len(str(root))))
            if entry.name == FILE_NAME:
                self._add_snapshot(Path(entry))
            elif _DUMP.search(entry.path):
                self._add_dump(Path(entry), has_id)
            elif has_id and _LOG.fullmatch(entry.name):
                self._add_log(Path(entry), has_id)
            if time.monotonic() > deadline:
                self.unfinished.append(root)
                return

    def _add_snapshot(self, path: Path) -> None:
        """Add it, unless its folder is named after another job. That saves loading it."""
        named = _REPORT_FOLDER.match(path.parent.name)
        if named and named[1] not in (self._job.id, self._job.raw_id):
            return
        if self._written_if_new(path):
            self.snapshots.append(path)

    def _add_log(self, path: Path, has_id: bool) -> None:
        written = self._written_if_new(path)
        if not written or self._before_the_job(written):
            return
        if has_id or not self._after_the_job(written):
            self.logs.append(path)
        else:
            self.doubtful.append(path)

    def _add_dump(self, path: Path, has_id: bool) -> None:
        """Add a dump that has the job's id in its path, or that was written near the job's end.

        Jobs that share a home overwrite each other's dumps. torch writes them at a timeout, which ends the job.
        """
        written = self._written_if_new(path)
        if not written or self._before_the_job(written):
            return
        if has_id:
            self.dumps.append(path)
        elif self._during_the_job(written):
            end = self._job.end or time.time()
            if written > end - _LAST_HOUR:
                self.dumps.append(path)
            else:
                self.doubtful.append(path)

    def _written_if_new(self, path: Path) -> float | None:
        """Return when a file was last written, or None if it was seen before or is no file."""
        try:
            real = path.resolve()
            if real in self._seen or not real.is_file():
                return None
            self._seen.add(real)
            return real.stat().st_mtime
        except (OSError, RuntimeError):  # a loop of links
            return None

    def _before_the_job(self, written: float) -> bool:
        return self._job.start is not None and written < self._job.start - _CLOCK_SLACK

    def _during_the_job(self, written: float) -> bool:
        if not self._job.start or written < self._job.start:
            return False
        return not self._after_the_job(written)

    def _after_the_job(self, written: float) -> bool:
        return self._job.end is not None and written > self._job.end + _ENDING_SECONDS


def _pattern_for(job: JobRecord) -> re.Pattern[str]:
    """Return a pattern for the job's id within a path. The raw id of an array's last task is also the array's."""
    raw_id = job.raw_id
    if job.id.startswith(f"{raw_id}_"):
        raw_id += "(?!_[0-9])"
    not_a_rank_or_task = r"(?<!rank[_.-])(?<![0-9]_)"
    return re.compile(rf"(?<![0-9A-Za-z]){not_a_rank_or_task}(?:{re.escape(job.id)}|{raw_id})(?![0-9A-Za-z])")


def _files_below(root: Path) -> Iterator[os.DirEntry[str]]:
    """Yield the nearest files first, so that a large data set cannot hide the logs."""
    pending = deque([(str(root), 0)])
    while pending:
        folder, depth = pending.popleft()
        with suppress(OSError), os.scandir(folder) as entries:
            for entry in entries:
                if entry.name.startswith(".") or entry.name in _SKIPPED_FOLDERS:
                    continue
                if not entry.is_dir():
                    yield entry
                elif depth < _DEPTH:
                    pending.append((entry.path, depth + 1))


def _shared_dumps(user: str) -> list[Path]:
    """Return the dumps in the places that torch writes to for every job."""
    caches = [os.path.expanduser(f"~{user}/.cache"), os.environ.get("XDG_CACHE_HOME")]
    patterns = [f"{glob.escape(cache)}/torch/*_trace_rank_*" for cache in caches if cache]
    for variable in _DUMP_VARIABLES:
        if prefix := os.environ.get(variable):
            patterns.append(f"{glob.escape(prefix)}[0-9]*")
    dumps: list[Path] = []
    for pattern in patterns:
        dumps += map(Path, sorted(glob.glob(pattern)))
    return dumps
