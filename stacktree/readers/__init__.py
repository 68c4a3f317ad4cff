"""Saved snapshots, dumps and logs, read into one `Snapshot`. docs/dumps.md says what is understood."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from pathlib import Path

from stacktree.model.line_rules import LineRule
from stacktree.model.secrets import without_secrets
from stacktree.model.snapshot import Snapshot
from stacktree.util.bulk import without_cycle_collection


def read(
    paths: Sequence[Path | str], warn: Callable[[str], None] | None = None, rules: Sequence[LineRule] = ()
) -> Snapshot:
    """Return one snapshot of all these files and folders. `-` is standard input.

    A file that cannot be read becomes a note in the snapshot, and is told to `warn`.
    """
    from stacktree.readers.assembly import InputFiles  # late: `watch` imports single formats
    from stacktree.readers.plain_pickle import one_child

    with without_cycle_collection(), one_child():
        files = InputFiles(paths, rules)
        snapshot = without_secrets(files.snapshot())
        warnings = files.warnings()
        del files  # before the garbage collector walks it
    if warn:
        for warning in warnings:
            warn(warning)
    return snapshot
