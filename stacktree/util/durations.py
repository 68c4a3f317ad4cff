"""Times as users write them."""

import re

_UNITS = {"": 1, "ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}
_DURATION = re.compile(r"([0-9]{1,9}(?:\.[0-9]*)?|\.[0-9]+)(ms|s|m|h|d|)")


def seconds_in(text: str) -> float:
    """From `90`, `90s` or `10m`. Raises ValueError for anything else."""
    match = _DURATION.fullmatch(text.strip())
    if not match or not float(match[1]):
        raise ValueError(f"{text!r} is not a time above zero, such as 90, 90s, 10m or 2h")
    return float(match[1]) * _UNITS[match[2]]
