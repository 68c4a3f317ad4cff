"""Tells a job's latest run from earlier ones. Merged, two runs would make a hang that never happened."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from itertools import pairwise
from typing import NamedTuple

from stacktree.model.recorders import Event
from stacktree.model.snapshot import Job
from stacktree.util.words import listing

_SLURM_LOG = re.compile(r"\bslurm-(\d{1,10}(?:_\d{1,10})?)\.(?:out|err)")
_ATTEMPT = re.compile(r"(?P<folder>.*)\battempt_(?P<number>\d{1,9})/")  # torchrun --log-dir
_LEAST_GAP_SECONDS = 60


class Period(NamedTuple):
    """When the calls of one dump were issued, in seconds since 1970."""

    first: float
    last: float
    timeout: float  # the run cannot have gone on for longer than this after `last`


def left_out(names: Sequence[str], of_what: str) -> str:
    verb = "is" if len(names) == 1 else "are"
    return f"{listing(names)} {verb} from {of_what}, and left out. To compare hangs, use `stacktree compare`."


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


def of_other_jobs(names: Iterable[str], sampled: Collection[Job]) -> set[str]:
    """Return the names of the Slurm logs that are not of the job that was sampled, or else of the latest job."""
    job_of_log = {}
    for name in names:
        if found := _SLURM_LOG.search(name):
            job_of_log[name] = found[1]
    if not job_of_log:
        return set()
    wanted = _slurm_ids(sampled) or {max(job_of_log.values(), key=_job_order)}
    return {name for name, job in job_of_log.items() if job not in wanted}


def _slurm_ids(jobs: Collection[Job]) -> set[str]:
    ids = set()
    for job in jobs:
        if job.slurm_id:
            ids |= {job.slurm_id.partition(".")[0], job.id}
    return ids


def _job_order(job_id: str) -> list[int]:
    """Return a sort key for `7`, or for `7_3` in an array."""
    return [int(number) for number in job_id.split("_")]


def of_earlier_attempts(names: Iterable[str]) -> set[str]:
    """Return the names of the logs that torchrun's workers wrote before their last restart."""
    attempts = []
    latest: dict[str, int] = defaultdict(int)
    for name in names:
        if found := _ATTEMPT.match(name):
            folder, number = found["folder"], int(found["number"])
            attempts.append((name, folder, number))
            latest[folder] = max(latest[folder], number)
    return {name for name, folder, number in attempts if number < latest[folder]}


def last_restart(writers: Iterable[Sequence[Event]]) -> float | None:
    """Return a time between the latest run and the one before it, if the events of some writer show two runs.

    The timeouts of one process come close together, because it issues nothing after the first.
    """
    restarts = []
    for events in writers:
        for (earlier, _), (later, timeout) in pairwise(_timeouts(events)):
            hang_began = later - max(timeout, _LEAST_GAP_SECONDS)
            if hang_began > earlier:
                restarts.append((earlier + hang_began) / 2)
    return max(restarts, default=None)


def _timeouts(events: Sequence[Event]) -> list[tuple[float, float]]:
    """Return the time and the length of each timeout, in seconds, with the earliest first."""
    timeouts = []
    for event in events:
        if event.time and event.facts.timeout_ms is not None:
            timeouts.append((event.time, event.facts.timeout_ms / 1000))
    return sorted(timeouts)
