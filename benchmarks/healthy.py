"""An hour of healthy jobs under `stacktree run --stall 10`. None may be ended."""

from __future__ import annotations

import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import cycle
from pathlib import Path
from tempfile import mkdtemp
from typing import NamedTuple

from benchmarks.measure import Row
from tests.corpus.cases import CASES
from tests.corpus.live import log_under_run
from tests.watch import stalls

_STALL = 10
_SECONDS_EACH = 110
_SECONDS_IN_ALL = 3600
_SIDE_BY_SIDE = 6
# A sleep and an MPI transfer. Each is one call that outlasts the stall time, which is a stall by definition.
_ONE_SILENT_CALL = {"healthy_all_sleep", "healthy_mpi_long_collective"}


class _Run(NamedTuple):
    name: str
    seconds: float
    problem: str


def an_hour(folder: Path) -> Iterator[Row]:
    from_corpus = [name for name in CASES if name.startswith("healthy_") and name not in _ONE_SILENT_CALL]
    names = [*stalls.HEALTHY, *from_corpus]
    queue = cycle(names)
    runs: list[_Run] = []

    def work(env: dict[str, int]) -> None:
        while len(runs) < len(names) or sum(run.seconds for run in runs) < _SECONDS_IN_ALL:
            runs.append(_run(next(queue), folder, env))

    with stalls.prepared(folder, _SECONDS_EACH) as env, ThreadPoolExecutor(_SIDE_BY_SIDE) as pool:
        list(pool.map(work, [env] * _SIDE_BY_SIDE))
    minutes = sum(run.seconds for run in runs) / 60
    problems = [f"{run.name}: {run.problem}" for run in runs if run.problem]
    title = f"run --stall {_STALL}, {len(runs)} runs of {len(names)} healthy jobs, {minutes:.0f} min in all"
    yield Row(title, "; ".join(problems) or "none ended", "none ended", not problems)


def _run(name: str, folder: Path, env: dict[str, int]) -> _Run:
    began = time.monotonic()
    if name in stalls.HEALTHY:
        outcome = stalls.outcome(name, folder, env, _STALL)
        problem = "" if outcome == "right" else outcome
    else:  # most of these never finish
        log = log_under_run(name, Path(mkdtemp(dir=folder)), f"--stall={_STALL}", f"--timeout={_SECONDS_EACH}")
        problem = _problem_in(log)
    return _Run(name, time.monotonic() - began, problem)


def _problem_in(log: str) -> str:
    if "has not moved" in log:
        return "ENDED"
    if "Traceback" in log and "did not finish" not in log:
        return f"failed: {log[-300:]}"
    return ""
