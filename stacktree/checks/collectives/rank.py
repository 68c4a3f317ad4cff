"""One rank, from finding the others to the result."""

from __future__ import annotations

import os
from collections.abc import Callable
from datetime import timedelta
from itertools import count

import torch
import torch.distributed as dist

from stacktree.checks import process_group, stacks
from stacktree.checks.collectives import launcher_env, summary
from stacktree.checks.collectives.coordinator import LostContact
from stacktree.checks.collectives.observations import Observations
from stacktree.checks.collectives.plan import Options
from stacktree.checks.collectives.rounds import Rounds, attach_target
from stacktree.checks.deadline import TimedOut, first_line, within
from stacktree.checks.result import CheckProblem, Result
from stacktree.model.ranks import RankSet

Printer = Callable[[Result, bool], None]  # gets the result, and whether it speaks for all ranks

_calls = count()
_servers: list[dist.Store] = []  # kept: a later init_process_group shares this one, and ranks may be on their way to it


def take_part(place: launcher_env.LaunchInfo, options: Options, print_result: Printer) -> Result:
    """Run the check as a rank that a launcher started. One rank prints the result, or each that has lost the others."""
    device = process_group.device_of(None) if process_group.is_ready() else None
    observations = Observations(place.world_size)
    try:
        store = process_group.with_our_prefix(_find_store(place, options), f"check{next(_calls)}")
        rounds = Rounds(store, place, options, device)
        observations = rounds.observations
        rounds.run()
    except LostContact as error:
        result = _lost_contact_result(observations, place, options, str(error))
        print_result(result, False)
        return result
    result = summary.summarise(observations)
    if rounds.is_reporter:
        summary.save(result)
        print_result(result, True)
    rounds.leave()
    return result


def _find_store(place: launcher_env.LaunchInfo, options: Options) -> dist.Store:
    if process_group.is_ready():
        return process_group.store_of(None)
    if place.world_size == 1:
        return dist.HashStore()
    host, port = launcher_env.store_address()
    is_server = place.rank == 0 and os.environ.get("TORCHELASTIC_USE_AGENT_STORE") != "True"
    store_timeout = timedelta(seconds=options.timeout * 3)  # longer than ours, at which torch would print a C++ stack

    def connect() -> dist.Store:
        return dist.TCPStore(host, port, None, is_server, store_timeout, wait_for_workers=False, multi_tenant=True)

    try:
        _servers.append(within(options.timeout, connect))
    except (TimedOut, RuntimeError, TypeError) as error:
        reason = "no answer" if isinstance(error, TimedOut) else first_line(error)
        raise LostContact(f"{reason.rstrip('.')} at {host}:{port}") from error
    return _servers[-1]


def _lost_contact_result(
    observations: Observations, place: launcher_env.LaunchInfo, options: Options, reason: str
) -> Result:
    """Return this rank's own result, since it cannot know whether the others see the same. Only rank 1 attaches."""
    if place.rank == 0:
        observations.problems.append(
            CheckProblem("error", f"Rank 0 cannot use the store where the ranks meet: {reason}.", "0")
        )
    else:
        me = f"rank {place.rank} on {launcher_env.this_host()}"
        first = RankSet([0])
        words = f"{me} cannot reach the store of {observations.who(first)}: {reason}"
        observations.problems.append(observations.problem("missing-rank", first, words))
    result = summary.summarise(observations)
    if place.rank == 1 and not result.verdict:
        stacks.add_verdict(result, attach_target(observations))
    return result


def serve(
    progress: Callable[[str], None], place: launcher_env.LaunchInfo, options: Options, store_file: str
) -> Result | None:
    """Run a rank that `standalone` started. The ranks meet in a file, which needs no port and outlives any of them."""
    rounds = Rounds(dist.FileStore(store_file, -1), place, options, progress=progress)
    try:
        rounds.run()
    except LostContact:
        return None
    return summary.summarise(rounds.observations) if rounds.is_reporter else None


def count_gpus(progress: Callable[[str], None]) -> int:
    progress("counting the GPUs")
    return torch.cuda.device_count() if torch.cuda.is_available() else 0
