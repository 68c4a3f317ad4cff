"""Tells the dumps of the latest run from those that an earlier run left in the same folder."""

from __future__ import annotations

from typing import NamedTuple


class Period(NamedTuple):
    """When the calls of one dump were issued, in seconds since 1970."""

    first: float
    last: float
    timeout: float  # the run cannot have gone on for longer than this after `last`


def of_earlier_runs(periods: dict[str, Period]) -> set[str]:
    """Return the names of the dumps whose run had ended before the latest run's first call."""
    names = sorted(periods, key=periods.__getitem__)
    latest_run = 0
    end = float("-inf")
    for index, name in enumerate(names):
        period = periods[name]
        if period.first > end:
            latest_run = index
        end = max(end, period.last + period.timeout)
    return set(names[:latest_run])
