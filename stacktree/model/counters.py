"""Which integers count a job's progress. The rule files say; the agents look for them in each rank's memory."""

from __future__ import annotations

from typing import NamedTuple


class CounterRules(NamedTuple):
    names: str = ""  # a pattern for the last part of a path, in any case and without leading underscores
    steps: tuple[str, ...] = ()  # frameworks' step counters, from a variable: `*.state.global_step`
    bars: tuple[str, ...] = ()  # progress bars' counts, from a module: `tqdm.std:tqdm._instances.data.*.n`
