"""Starting the ranks on this host, and after a failure starting them again with features of NCCL off."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from itertools import combinations
from pathlib import Path

from msgspec.structs import replace

from stacktree.checks import stacks
from stacktree.checks.collectives import launcher_env, summary
from stacktree.checks.collectives.observations import Observations
from stacktree.checks.collectives.plan import Options
from stacktree.checks.result import CheckProblem, Result
from stacktree.checks.worker import Status, Worker, as_finished
from stacktree.fanout import Target
from stacktree.model.steps import ShellCommand

FEATURES_OFF = {"NCCL_P2P_DISABLE": "1", "NCCL_NET_PLUGIN": "none", "NCCL_IB_DISABLE": "1"}
_CPU_RANKS = 2
_NOT_RETRIED = ("no-gpu", "shared-gpu")
_RANK = "stacktree.checks.collectives.rank"


def check(ranks: int | None, options: Options, warn: Callable[[str], None], status: Status) -> Result:
    """Run the check with this many ranks, by default one for each GPU."""
    if ranks is None:
        with Worker(f"{_RANK}.count_gpus") as counter:
            list(as_finished([counter], options.timeout))
            if counter.value is None:
                return _unfinished([counter], replace(options, folder=""))
        ranks = counter.value or _CPU_RANKS
    run = partial(_run, ranks, status)
    result = run(options, {})
    if not result.passed and result.problems[0].kind not in _NOT_RETRIED:
        warn(result.problems[0].message)
        _Retries(run, options, warn).find_cure(result)
    summary.save(result)
    return result


def _run(ranks: int, status: Status, options: Options, settings: Mapping[str, str]) -> Result:
    with ExitStack() as stack:
        stack.callback(status, "")
        folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="stacktree-"))
        store = os.path.join(folder, "store")
        workers = [stack.enter_context(_start(rank, ranks, options, settings, store)) for rank in range(ranks)]
        # The ranks keep their own deadlines. This one is for when none of them can.
        for worker in as_finished(workers, 2 * options.timeout + stacks.SECONDS, status):
            if isinstance(worker.value, Result):
                return worker.value
            if worker.death:
                break
        return _unfinished(workers, options)


def _start(rank: int, ranks: int, options: Options, settings: Mapping[str, str], store: str) -> Worker:
    place = {"RANK": rank, "LOCAL_RANK": rank, "WORLD_SIZE": ranks, "LOCAL_WORLD_SIZE": ranks}  # for the attach
    env = {"OMP_NUM_THREADS": "1", **os.environ, **settings}
    env |= {name: str(value) for name, value in place.items()}
    arguments = launcher_env.LaunchInfo(rank, ranks, rank), options, store
    with suppress(OSError):  # then the rank runs without a log
        Path(options.folder).mkdir(parents=True, exist_ok=True)
        return Worker(f"{_RANK}.serve", *arguments, env=env, log=Path(options.folder, f"rank{rank}.log"))
    return Worker(f"{_RANK}.serve", *arguments, env=env)


def _unfinished(workers: Sequence[Worker], options: Options) -> Result:
    """Return the result of a run in which a rank died, or no rank answered."""
    observations = Observations(len(workers), folder=options.folder)
    for rank, worker in enumerate(workers):
        if worker.death:
            message = f"Rank {rank} {worker.death} during {worker.doing}."
            observations.problems.append(CheckProblem("missing-rank", message, str(rank), launcher_env.this_host()))
    if observations.problems:
        return summary.summarise(observations)
    observations.problems.append(CheckProblem("timeout", f"No rank got past {workers[0].doing}."))
    result = summary.summarise(observations)
    if options.attach:
        stacks.add_verdict(result, Target(pids=tuple(worker.pid for worker in workers)))
    return result


class _Retries:
    def __init__(
        self, run: Callable[[Options, Mapping[str, str]], Result], options: Options, warn: Callable[[str], None]
    ) -> None:
        self._run = run
        self._options = options
        self._warn = warn
        self._tried: list[dict[str, object]] = []

    def find_cure(self, result: Result) -> None:
        """Add to the result which features of NCCL must be off for the check to pass."""
        names = [name for name, value in FEATURES_OFF.items() if os.environ.get(name) != value]
        result.details["retries"] = self._tried
        if not names:
            return
        if not self._passes(names):  # all at once first, since mostly nothing helps
            result.notes.append(f"The check also fails with {_assignments(names)}.")
            return
        cure = self._smallest_passing(names)
        if not cure:
            result.notes.append("The check passed on a retry with the same settings, so the fault comes and goes.")
            return
        result.details["cure"] = {name: FEATURES_OFF[name] for name in cure}
        result.notes.append(f"The check passes with {_assignments(cure)}. This can lower the bandwidth.")
        result.next_steps.insert(0, ShellCommand(f"export {_assignments(cure)}"))

    def _smallest_passing(self, names: Sequence[str]) -> Sequence[str]:
        """Return the smallest subset that passes. The empty one comes first: a fault that went away has no cure."""
        for size in range(len(names)):
            for subset in combinations(names, size):
                if self._passes(subset):
                    return subset
        return names

    def _passes(self, names: Sequence[str]) -> bool:
        how = f"with {_assignments(names)}" if names else "with the same settings"
        self._warn(f"Trying again {how}.")
        settings = {name: FEATURES_OFF[name] for name in names}
        folder = os.path.join(self._options.folder, f"retry{len(self._tried) + 1}")
        passed = self._run(replace(self._options, folder=folder, attach=False), settings).passed
        self._tried.append({"settings": settings, "passed": passed})
        return passed


def _assignments(names: Sequence[str]) -> str:
    return " ".join(f"{name}={FEATURES_OFF[name]}" for name in names)
