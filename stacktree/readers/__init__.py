"""Saved snapshots, dumps and logs, read into one `Snapshot`."""

from collections.abc import Sequence
from pathlib import Path

from stacktree.model import snapshot_file
from stacktree.model.snapshot import Snapshot, merge


def read(paths: Sequence[Path | str]) -> Snapshot:
    files = [path / snapshot_file.FILE_NAME if path.is_dir() else path for path in map(Path, paths)]
    parts = [snapshot_file.load(file) for file in files]
    return parts[0] if len(parts) == 1 else merge(parts)
