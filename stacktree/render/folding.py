"""A long chain of frames in a few rows."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby

from stacktree.model.tree import Location
from stacktree.render import words


@dataclass(frozen=True)
class Fold:
    """Frames that are shown as one row."""

    locations: tuple[Location, ...]

    def __str__(self) -> str:
        library = all(each.library for each in self.locations)
        origins = list(dict.fromkeys(filter(None, map(_origin, self.locations))))
        names = ", ".join(origins[:3]) + (", ..." if len(origins) > 3 else "")
        size = words.count(len(self.locations), "library frame" if library else "frame")
        return f"{size} in {names}" if names else size


def _origin(location: Location) -> str:
    """The package of a library frame, or the file of the user's."""
    if location.library and not location.path.startswith("/"):
        return location.path.partition("/")[0].removesuffix(".py")
    return location.path.rpartition("/")[2]


def fold(chain: Sequence[Location], limit: int, focus: str | None, keep_libraries: bool) -> list[Location | Fold]:
    """About `limit` rows. The last frame stays, since stacks part or end there; so does what --focus asks for."""
    pinned = {len(chain) - 1, *_matching(chain, focus)[-limit // 2 :]}
    telling = [at for at in range(len(chain)) if keep_libraries or _tells(chain, at)]
    for kept in range(min(len(telling), limit), 0, -1):
        outer = (kept + 1) // 3
        rows = _rows(chain, pinned.union(telling[:outer], telling[outer - kept :]))
        if len(rows) <= limit:
            return rows
    return _rows(chain, pinned.union(telling[-1:]))


def _tells(chain: Sequence[Location], at: int) -> bool:
    """The user's own frames do, and those where the stack enters native code or runs on the device."""
    kind = chain[at].kind
    enters_native = kind == "native" and (at == 0 or chain[at - 1].kind != "native")
    return not chain[at].library or kind in ("note", "device") or enters_native


def _matching(chain: Sequence[Location], pattern: str | None) -> list[int]:
    if not pattern:
        return []
    search = re.compile(pattern).search
    return [at for at, each in enumerate(chain) if search(each.function) or search(f"{each.file}:{each.line}")]


def _rows(chain: Sequence[Location], kept: set[int]) -> list[Location | Fold]:
    rows: list[Location | Fold] = []
    for shown, places in groupby(range(len(chain)), key=kept.__contains__):
        run = tuple(chain[at] for at in places)
        rows += run if shown or len(run) == 1 else [Fold(run)]
    return rows
