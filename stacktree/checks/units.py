"""Quantities in words. As in nccl-tests, sizes count in 1024s and rates in 1000s."""

from collections.abc import Sequence

KB, MB, GB = 1 << 10, 1 << 20, 1 << 30


def size(number: float) -> str:
    if number < KB:
        return f"{number:.0f} bytes"
    for unit, scale in (("KB", KB), ("MB", MB), ("GB", GB)):
        if number < 1024 * scale:
            return f"{_short(number / scale)} {unit}"
    return f"{_short(number / (1024 * GB))} TB"


def rate(gb_per_s: float) -> str:
    return f"{_short(gb_per_s)} GB/s" if gb_per_s >= 1 else f"{_short(gb_per_s * 1000)} MB/s"


def times(microseconds: Sequence[float]) -> tuple[str, list[str]]:
    """Return the unit that suits the shortest time, and all the times in that unit."""
    least = min(microseconds)
    unit, scale = ("us", 1) if least < 1000 else ("ms", 1000)
    decimals = 1 if least / scale < 100 else 0
    return unit, [f"{time / scale:,.{decimals}f}" for time in microseconds]


def _short(number: float) -> str:
    return f"{number:.0f}" if number >= 100 else f"{number:.3g}"
