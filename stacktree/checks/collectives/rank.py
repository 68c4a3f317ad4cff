"""One rank, from finding the others to the result."""

from __future__ import annotations

import os
from collections.abc import Callable
from datetime import timedelta
from itertools import count

import torch
import torch.distributed as dist

from stacktree.checks import groups, stacks
from stacktree.checks.collectives import launch, summary
from stacktree.checks.collectives.board import LostContact
from stacktree.checks.collectives.evidence import Evidence
from stacktree.checks.collectives.plan import Options
from stacktree.checks.collectives.rounds import Rounds, attach_target
from stacktree.checks.deadline import Overdue, first_line, within
from stacktree.checks.result import Problem, Result
from stacktree.model.ranks import RankSet

Teller = Callable[[Result, bool], None]  # gets the result, and whether it speaks for all ranks

_calls = count()
_servers: list[dist.Store] = []  # kept: a later init_process_group shares this one, and ranks may be on their way to it


def take_part(place: launch.Place, options: Options, tell: Teller) -> Result:
    """For a rank that a launcher started. `tell` is called on one rank, or on each that has lost the others."""
    device = groups.device_of(None) if groups.is_ready() else None
    evidence = Evidence(place.world_size)
    try:
        rounds = Rounds(groups.own_corner(_find_store(place, options), f"check{next(_calls)}"), place, options, device)
        evidence = rounds.evidence
        rounds.run()
    except LostContact as error:
        result = _stranded(evidence, place, options, str(error))
        tell(result, False)
        return result
    result = summary.summarise(evidence)
    if rounds.reports:
        summary.save(result)
        tell(result, True)
    rounds.leave()
    return result


def _find_store(place: launch.Place, options: Options) -> dist.Store:
    if groups.is_ready():
        return groups.store_of(None)
    if place.world_size == 1:
        return dist.HashStore()
    host, port = launch.meeting_point()
    serves = place.rank == 0 and os.environ.get("TORCHELASTIC_USE_AGENT_STORE") != "True"
    patience = timedelta(seconds=options.timeout * 3)  # longer than ours, at which torch would print a C++ stack

    def connect() -> dist.Store:
        return dist.TCPStore(host, port, None, serves, patience, wait_for_workers=False, multi_tenant=True)

    try:
        _servers.append(within(options.timeout, connect))
    except (Overdue, RuntimeError, TypeError) as error:
        reason = "no answer" if isinstance(error, Overdue) else first_line(error)
        raise LostContact(f"{reason.rstrip('.')} at {host}:{port}") from error
    return _servers[-1]


def _stranded(evidence: Evidence, place: launch.Place, options: Options, reason: str) -> Result:
    """No rank can know whether the others see the same, so each speaks. Only one attaches."""
    me, first = f"rank {place.rank} on {launch.this_host()}", RankSet([0])
    if place.rank == 0:
        evidence.problems.append(Problem("error", f"Rank 0 cannot use the store where the ranks meet: {reason}.", "0"))
    else:
        words = f"{me} cannot reach the store of {evidence.who(first)}: {reason}"
        evidence.problems.append(evidence.problem("missing-rank", first, words))
    result = summary.summarise(evidence)
    if place.rank == 1 and not result.verdict:
        stacks.add_verdict(result, attach_target(evidence))
    return result


def serve(progress: Callable[[str], None], place: launch.Place, options: Options, store_file: str) -> Result | None:
    """For a rank that `alone` started. They meet in a file, which needs no port and outlives any of them."""
    rounds = Rounds(dist.FileStore(store_file, -1), place, options, progress=progress)
    try:
        rounds.run()
    except LostContact:
        return None
    return summary.summarise(rounds.evidence) if rounds.reports else None


def count_gpus(progress: Callable[[str], None]) -> int:
    progress("counting the GPUs")
    return torch.cuda.device_count() if torch.cuda.is_available() else 0
