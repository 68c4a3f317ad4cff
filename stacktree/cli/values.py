"""The types of values that options take."""

from __future__ import annotations

import re
from typing import Any

import click

from stacktree.model.ranks import RankSet

_UNITS = {"": 1, "ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}
_DURATION = re.compile(r"([0-9]{1,9}(?:\.[0-9]*)?|\.[0-9]+)(ms|s|m|h|d|)")


class _Type(click.ParamType):  # type: ignore[type-arg]  # generic only from click 8.4
    pass


class Duration(_Type):
    """Seconds, from `90`, `90s` or `10m`."""

    name = "duration"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> float:
        match = _DURATION.fullmatch(str(value).strip())
        if not match or not float(match[1]):
            self.fail(f"{value!r} is not a time above zero, such as 90, 90s, 10m or 2h", param, ctx)
        return float(match[1]) * _UNITS[match[2]]


class Pids(_Type):
    """One pid, or several as `pgrep` prints them."""

    name = "pid"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> tuple[int, ...]:
        words = str(value).replace(",", " ").split()
        if not words or not all(re.fullmatch(r"[1-9][0-9]{0,8}", word) for word in words):
            self.fail(f"{value!r} is not a process id", param, ctx)
        return tuple(map(int, words))


class Ranks(_Type):
    name = "ranks"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> RankSet:
        try:
            return RankSet.parse(str(value)) or self.fail("give ranks such as 0,8-15", param, ctx)
        except ValueError as error:
            self.fail(str(error), param, ctx)


class Pattern(_Type):
    name = "regex"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> str:
        try:
            return re.compile(str(value)).pattern
        except (re.error, OverflowError, RecursionError) as error:
            self.fail(f"{value!r} is not a regular expression ({error})", param, ctx)
