"""Fits a long chain of frames into a few rows, by folding runs of them."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby

from stacktree.model.tree import Location
from stacktree.util.words import count

_ORIGINS_NAMED = 3


@dataclass(frozen=True)
class Fold:
    """Frames that are shown as one row."""

    locations: tuple[Location, ...]

    def __str__(self) -> str:
        """Return `8 library frames in torch, multiprocessing`."""
        all_library = all(location.library for location in self.locations)
        size = count(len(self.locations), "library frame" if all_library else "frame")
        origins = list(dict.fromkeys(filter(None, map(_origin, self.locations))))
        if not origins:
            return size
        if len(origins) > _ORIGINS_NAMED:
            origins[_ORIGINS_NAMED:] = ["..."]
        return f"{size} in {', '.join(origins)}"


def _origin(location: Location) -> str:
    """Return the package of a library frame, or the file of the user's."""
    if location.library and not location.path.startswith("/"):
        return location.path.partition("/")[0].removesuffix(".py")
    return location.path.rpartition("/")[2]


def fold(chain: Sequence[Location], limit: int, focus: str | None, keep_libraries: bool) -> list[Location | Fold]:
    """Return about `limit` rows. The last frame stays, since stacks part or end there; so does what --focus matches."""
    focused = _depths_matching(chain, focus)[-limit // 2 :]
    always_shown = {len(chain) - 1, *focused}
    candidates = list(range(len(chain)))
    if not keep_libraries:
        candidates = [depth for depth in candidates if _is_informative(chain, depth)]
    # Keep fewer and fewer of them: a third from the outer end, and the rest from the inner end.
    for kept in range(min(len(candidates), limit), 0, -1):
        outer = (kept + 1) // 3
        inner = kept - outer
        rows = _rows(chain, always_shown.union(candidates[:outer], candidates[-inner:]))
        if len(rows) <= limit:
            return rows
    return _rows(chain, always_shown.union(candidates[-1:]))


def _is_informative(chain: Sequence[Location], depth: int) -> bool:
    """Return whether the frame is the user's own, a note, on the device, or the first of some native ones."""
    location = chain[depth]
    if not location.library or location.kind in ("note", "device"):
        return True
    caller_is_native = depth > 0 and chain[depth - 1].kind == "native"
    return location.kind == "native" and not caller_is_native


def _depths_matching(chain: Sequence[Location], pattern: str | None) -> list[int]:
    if not pattern:
        return []
    compiled = re.compile(pattern)
    return [depth for depth, location in enumerate(chain) if location.matches(compiled)]


def _rows(chain: Sequence[Location], shown: set[int]) -> list[Location | Fold]:
    """Return the frames at the `shown` depths, with a fold for each run of two or more others."""
    rows: list[Location | Fold] = []
    for is_shown, depths in groupby(range(len(chain)), key=lambda depth: depth in shown):
        run = tuple(chain[depth] for depth in depths)
        if is_shown or len(run) == 1:
            rows += run
        else:
            rows.append(Fold(run))
    return rows
