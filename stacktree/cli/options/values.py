"""The types of values that options take."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING, Any

import click

from stacktree.util.durations import seconds_in

if TYPE_CHECKING:
    from stacktree.model.ranks import RankSet


class _Type(click.ParamType):  # type: ignore[type-arg]  # generic only from click 8.4
    pass


class Duration(_Type):
    """Seconds, from `90`, `90s` or `10m`."""

    name = "duration"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> float:
        try:
            return seconds_in(str(value))
        except ValueError as error:
            self.fail(str(error), param, ctx)


class Pids(_Type):
    """One pid, or several as `pgrep` prints them."""

    name = "pid"
    _PID = re.compile(r"[1-9][0-9]{0,8}")

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> tuple[int, ...]:
        words = str(value).replace(",", " ").split()
        if not words or not all(map(self._PID.fullmatch, words)):
            self.fail(f"{value!r} is not a process id", param, ctx)
        return tuple(map(int, words))


class Ranks(_Type):
    name = "ranks"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> RankSet:
        from stacktree.model.ranks import RankSet  # late: `run` starts its command without msgspec

        try:
            ranks = RankSet.parse(str(value))
        except ValueError as error:
            self.fail(str(error), param, ctx)
        if not ranks:
            self.fail("give ranks such as 0,8-15", param, ctx)
        return ranks


class Regex(_Type):
    name = "regex"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> str:
        try:
            return re.compile(str(value)).pattern
        except (re.error, OverflowError, RecursionError) as error:
            self.fail(f"{value!r} is not a regular expression ({error})", param, ctx)
