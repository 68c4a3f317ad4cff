"""Several series of dumps that claim one rank. They may be of different processes, tools or times, or be copies."""

from __future__ import annotations

import re
from collections import defaultdict
from typing import get_args

from msgspec.structs import replace

from stacktree.readers.dumps import ProcessDump, Tool
from stacktree.readers.identity.labels import time_in, value_of
from stacktree.readers.identity.series import Series
from stacktree.readers.limits import KEPT_SAMPLES

_TOOLS = get_args(Tool)
_NUMBERS = re.compile(r"\d+")
_COPIES = (
    "Some files hold the same dumps, which count only once. If they were taken at different times, number the "
    "files or their folders: rank3.1.txt, rank3.2.txt."
)


def are_several_processes(claimants: list[Series]) -> bool:
    """Return whether they differ in their host, their task, or an id that one tool printed."""
    values: dict[object, set[int | str | None]] = defaultdict(set)
    for series in claimants:
        values["host"].add(series.host)
        values["task"].add(value_of(series.label, "task"))
        values[series.last.tool, bool(series.pid)].add(series.process_id)
    return any(len(seen - {None, ""}) > 1 for seen in values.values())


def best_series(claimants: list[Series], notes: set[str]) -> Series:
    """Return the last process's dumps by the best tool. Those of two tools differ even where nothing has moved."""
    if len(claimants) == 1:
        return claimants[0]
    best = max(reversed(claimants), key=_worth)
    if not best.last.can_be_a_sample:
        return best
    alike = [series for series in claimants if _can_join(series, best)]
    latest = alike[-2 * KEPT_SAMPLES :]
    originals = _without_copies(latest)
    if len(originals) < len(latest):
        notes.add(_COPIES)
    dumps = [dump for series in originals for dump in series.dumps]
    return replace(best, dumps=dumps[-KEPT_SAMPLES:])


def _worth(series: Series) -> tuple[bool, int]:
    shows_main_thread = series.has_main_thread or series.is_traceback
    return shows_main_thread, -_TOOLS.index(series.last.tool)


def _can_join(series: Series, best: Series) -> bool:
    may_be_same_process = series.process_id in (best.process_id, None)
    return may_be_same_process and _worth(series) == _worth(best)


def _without_copies(claimants: list[Series]) -> list[Series]:
    kept: list[Series] = []
    for series in claimants:
        if any(_is_copy(series, earlier) for earlier in kept):
            continue
        kept = [earlier for earlier in kept if not _is_copy(earlier, series)]
        kept.append(series)
    return kept


def _is_copy(copy: Series, original: Series) -> bool:
    """Return whether every dump of `copy` is also in `original`.

    A stuck rank gives the same dump again, so only clocks or names such as `rank3.1` and `rank3.2` show a wait.
    """
    if len(copy.dumps) > len(original.dumps):
        return False
    files_are_numbered = _differ_only_in_numbers(copy.findings.origin.name, original.findings.origin.name)

    def is_in_original(dump: ProcessDump) -> bool:
        return any(_is_same_dump(dump, other, files_are_numbered) for other in original.dumps)

    return all(map(is_in_original, copy.dumps))


def _differ_only_in_numbers(one: str, other: str) -> bool:
    return one != other and _NUMBERS.sub("0", one) == _NUMBERS.sub("0", other)


def _is_same_dump(one: ProcessDump, other: ProcessDump, files_are_numbered: bool) -> bool:
    if one.sample != other.sample:
        return False
    time, other_time = time_in(one.prefix), time_in(other.prefix)
    if time is None or other_time is None:
        return not files_are_numbered
    return abs(time - other_time) < 1
