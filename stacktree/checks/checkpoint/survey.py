"""From a path to a result: find the files and read each. This runs in a worker process."""

from __future__ import annotations

import os
import stat
import time
from collections.abc import Callable
from pathlib import Path

from stacktree.checks.checkpoint import distributed, files, shards
from stacktree.checks.checkpoint.scan import Scan
from stacktree.checks.checkpoint.summary import summarise
from stacktree.checks.result import CheckProblem, Result
from stacktree.model.errors import StacktreeError

_SUFFIXES = (".pt", ".pth", ".bin", ".ckpt", ".safetensors", ".pth.tar")


def survey(progress: Callable[[str], None], name: str) -> Result:
    path = Path(name)
    progress(f"opening {name}")
    try:
        is_folder = stat.S_ISDIR(os.stat(name).st_mode)
    except OSError as error:
        raise StacktreeError(f"Cannot read {name}: {error.strerror}.", "Give a checkpoint file or folder.") from error

    scan = Scan(path if is_folder else path.parent, _throttled(progress))
    if is_folder:
        _read_tree(path, scan)
    elif distributed.belongs(path):
        parts = sorted(filter(distributed.belongs, path.parent.iterdir()))
        distributed.read(path.parent, parts, scan)
    elif path.name.endswith(shards.INDEX_SUFFIX):
        shards.read_index(path, scan)
    else:
        files.read(path, scan)
    return summarise(name, scan)


def _throttled(progress: Callable[[str], None]) -> Callable[[str], None]:
    """Return a `progress` that repeats the same text at most ten times a second."""
    last = ""
    due = 0.0

    def report(doing: str) -> None:
        nonlocal last, due
        if doing != last or time.monotonic() > due:
            last = doing
            due = time.monotonic() + 0.1
            progress(doing)

    return report


def _read_tree(root: Path, scan: Scan) -> None:
    def unreadable(error: OSError) -> None:
        scan.add_problem("unreadable", Path(error.filename), f"cannot be read: {error.strerror}")

    for folder, subfolders, names in os.walk(root, onerror=unreadable):
        scan.progress(f"listing {folder}")
        subfolders[:] = sorted(name for name in subfolders if not name.startswith("."))
        paths = [Path(folder, name) for name in sorted(names) if not name.startswith("._")]  # macOS's metadata files
        _read_folder(Path(folder), paths, scan)
    if not scan.sizes and not scan.problems:
        kinds = ", ".join(f"*{suffix}" for suffix in (*_SUFFIXES, ".distcp"))
        scan.problems.append(CheckProblem("missing", f"The folder holds no checkpoint file ({kinds})."))


def _read_folder(folder: Path, paths: list[Path], scan: Scan) -> None:
    parts = list(filter(distributed.belongs, paths))
    if parts:
        distributed.read(folder, parts, scan)

    indexed: set[Path] = set()
    for path in paths:
        if path.name.endswith(shards.INDEX_SUFFIX):
            indexed |= shards.read_index(path, scan)

    checkpoints = {path for path in paths if path.name.endswith(_SUFFIXES)}
    for path in shards.whole_series(checkpoints - indexed):
        if path not in indexed:
            files.read(path, scan)
