"""Frames and sets of ranks, which the page's data stores once and refers to by index."""

from __future__ import annotations

import re
from collections.abc import Iterable
from itertools import chain
from operator import sub

from stacktree.model.ranks import Members, RankSet
from stacktree.model.tree import Location, TreeOptions
from stacktree.render.safe import plain

Data = dict[str, object]


class PageTables:
    def __init__(self) -> None:
        self._locations: dict[Location, int] = {}
        self._member_sets: dict[Members, int] = {}

    def stack(self, locations: Iterable[Location]) -> list[int]:
        return [self._locations.setdefault(location, len(self._locations)) for location in locations]

    def frame(self, location: Location | None) -> int | None:
        return self.stack([location])[0] if location else None

    def members(self, members: Members) -> int:
        return self._member_sets.setdefault(members, len(self._member_sets))

    def ranks(self, ranks: RankSet) -> int:
        return self.members(Members(ranks))

    def data(self, options: TreeOptions) -> Data:
        """Return the tables, once all else has been packed."""
        return {
            "locations": [_location(location, options) for location in self._locations],
            "memberSets": [_member_set(members) for members in self._member_sets],
        }


def differences(numbers: Iterable[int]) -> list[int]:
    """Return each number minus the one before it. Any regular pattern then compresses to almost nothing."""
    listed = list(numbers)
    return list(map(sub, listed, chain([0], listed)))


def _member_set(members: Members) -> Data:
    return {
        "spans": differences(chain.from_iterable(members.ranks.spans)),
        "unranked": [plain(name) for name in members.unranked],
    }


def _location(location: Location, options: TreeOptions) -> Data:
    data: Data = {
        "name": plain(location.function),
        "file": plain(location.file),
        "path": plain(location.path),
        "line": location.line,
        "source": plain(location.source),
        "library": location.library,
        "note": location.kind == "note",
    }
    # Matched here, because JavaScript's regular expressions are not Python's.
    if options.focus and location.matches(re.compile(options.focus)):
        data["focused"] = True
    if options.hide and location.matches(re.compile(options.hide)):
        data["hidden"] = True
    return data
