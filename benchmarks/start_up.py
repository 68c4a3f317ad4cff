"""The time before the command does anything."""

import sys
from collections.abc import Iterator
from pathlib import Path

from benchmarks.measure import STACKTREE, Row, measure


def help_text(folder: Path) -> Iterator[Row]:
    ours, peer = measure(STACKTREE, "--help", repeat=21), measure(sys.executable, "-c", "import click", repeat=21)
    ratio = ours.seconds / peer.seconds
    result = f"{ours.seconds * 1000:.0f} ms; import click {peer.seconds * 1000:.0f} ms ({ratio:.1f}x)"
    yield Row("stacktree --help", result, "2x", ratio <= 2)
