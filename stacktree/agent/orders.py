"""What the front end asks of an agent, and which processes that covers."""

from __future__ import annotations

from typing import Any, NamedTuple

from stacktree.agent.discover import selection
from stacktree.agent.discover.roster import Scope
from stacktree.agent.discover.search import by_search, by_search_in_job
from stacktree.agent.proc import ProcessTable


class Orders(NamedTuple):
    samples: int
    interval: float
    seconds: float  # until the agent ends itself
    patience: float  # how long to wait for any one thing that may be stuck
    stay: float = 0.0  # go on sampling for this long, unless dismissed
    source: bool = True
    string_locals: bool = False
    gpus: bool = False
    memory: bool = False
    counters: tuple[Any, ...] = ()  # the fields of `CounterRules`
    deep: dict[str, Any] | None = None  # orders for a second look, in place of samples
    purpose: str = "attach"  # fanout/request.py lists them
    pids: tuple[int, ...] = ()
    slurm_jobs: tuple[str, ...] = ()
    match: str | None = None  # with neither pids nor Slurm jobs, we search the host
    py_spy: str = ""  # where the front end has it
    py_spy_on_stdin: bool = False


def scope_of(orders: Orders) -> Scope:
    seconds = orders.patience / 2
    pattern = orders.match

    def slurm_job(table: ProcessTable) -> dict[int, str]:
        return selection.by_slurm_job(table, orders.slurm_jobs, seconds)

    if orders.slurm_jobs and pattern:
        return Scope(
            lambda table: by_search_in_job(table, orders.slurm_jobs, pattern, seconds),
            around=lambda table: selection.with_descendants(table, slurm_job(table)),
            by_pattern=True,
        )
    if orders.slurm_jobs:
        return Scope(slurm_job)
    if orders.pids:
        return Scope(lambda table: selection.by_pid(table, orders.pids), around=_everything)
    return Scope(
        lambda table: by_search(table, pattern, seconds),
        searched=True,
        around=_everything if pattern else None,
        by_pattern=bool(pattern),
    )


def _everything(table: ProcessTable) -> dict[int, str]:
    return dict.fromkeys(table.stats, "")
