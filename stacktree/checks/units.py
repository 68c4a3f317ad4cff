"""Quantities in words. As in nccl-tests, sizes count in 1024s and rates in 1000s."""

from collections.abc import Sequence

KB, MB, GB = 1 << 10, 1 << 20, 1 << 30


def size(number: float) -> str:
    for unit in ("bytes", "KB", "MB", "GB"):
        if number < 1024:
            return f"{number:.0f} {unit}" if unit == "bytes" else f"{_short(number)} {unit}"
        number /= 1024
    return f"{_short(number)} TB"


def rate(gb_per_s: float) -> str:
    return f"{_short(gb_per_s)} GB/s" if gb_per_s >= 1 else f"{_short(gb_per_s * 1000)} MB/s"


def times(microseconds: Sequence[float]) -> tuple[str, list[str]]:
    """A column of times, in the unit that suits the shortest."""
    least = min(microseconds)
    unit, scale = ("us", 1) if least < 1000 else ("ms", 1000)
    return unit, [f"{each / scale:,.{1 if least / scale < 100 else 0}f}" for each in microseconds]


def _short(number: float) -> str:
    return f"{number:.0f}" if number >= 100 else f"{number:.3g}"
