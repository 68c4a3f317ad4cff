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
from stacktree.checks.child import Child, Status, finishing
from stacktree.checks.collectives import launch, summary
from stacktree.checks.collectives.evidence import Evidence
from stacktree.checks.collectives.plan import Options
from stacktree.checks.result import Problem, Result
from stacktree.fanout import Target
from stacktree.model.steps import ShellCommand

FEATURES_OFF = {"NCCL_P2P_DISABLE": "1", "NCCL_NET_PLUGIN": "none", "NCCL_IB_DISABLE": "1"}
_CPU_RANKS = 2
_INCURABLE = ("no-gpu", "shared-gpu")
_RANK = "stacktree.checks.collectives.rank"


def check(ranks: int | None, options: Options, tell: Callable[[str], None], status: Status) -> Result:
    """By default a rank for each GPU."""
    if ranks is None:
        with Child(f"{_RANK}.count_gpus") as counter:
            list(finishing([counter], options.timeout))
            if counter.value is None:
                return _unfinished([counter], replace(options, folder=""))
        ranks = counter.value or _CPU_RANKS
    run = partial(_run, ranks, status)
    result = run(options, {})
    if not result.passed and result.problems[0].kind not in _INCURABLE:
        tell(result.problems[0].message)
        _Retries(run, options, tell).find_cure(result)
    summary.save(result)
    return result


def _run(ranks: int, status: Status, options: Options, settings: Mapping[str, str]) -> Result:
    with ExitStack() as stack:
        stack.callback(status, "")
        store = os.path.join(stack.enter_context(tempfile.TemporaryDirectory(prefix="stacktree-")), "store")
        children = [stack.enter_context(_start(rank, ranks, options, settings, store)) for rank in range(ranks)]
        # The ranks keep their own deadlines. This one is for when none of them can.
        for child in finishing(children, 2 * options.timeout + stacks.SECONDS, status):
            if isinstance(child.value, Result):
                return child.value
            if child.death:
                break
        return _unfinished(children, options)


def _start(rank: int, ranks: int, options: Options, settings: Mapping[str, str], store: str) -> Child:
    place = {"RANK": rank, "LOCAL_RANK": rank, "WORLD_SIZE": ranks, "LOCAL_WORLD_SIZE": ranks}  # for the attach
    env = {"OMP_NUM_THREADS": "1", **os.environ, **settings, **{name: str(value) for name, value in place.items()}}
    arguments = launch.Place(rank, ranks, rank), options, store
    with suppress(OSError):
        Path(options.folder).mkdir(parents=True, exist_ok=True)
        return Child(f"{_RANK}.serve", *arguments, env=env, log=Path(options.folder, f"rank{rank}.log"))
    return Child(f"{_RANK}.serve", *arguments, env=env)


def _unfinished(children: Sequence[Child], options: Options) -> Result:
    evidence = Evidence(len(children), folder=options.folder)
    for rank, child in enumerate(children):
        if child.death:
            message = f"Rank {rank} {child.death} during {child.doing}."
            evidence.problems.append(Problem("missing-rank", message, str(rank), launch.this_host()))
    if evidence.problems:
        return summary.summarise(evidence)
    evidence.problems.append(Problem("timeout", f"No rank got past {children[0].doing}."))
    result = summary.summarise(evidence)
    if options.attach:
        stacks.add_verdict(result, Target(pids=tuple(child.pid for child in children)))
    return result


class _Retries:
    def __init__(
        self, run: Callable[[Options, Mapping[str, str]], Result], options: Options, tell: Callable[[str], None]
    ) -> None:
        self._run, self._options, self._tell = run, options, tell
        self._tried: list[dict[str, object]] = []

    def find_cure(self, result: Result) -> None:
        """All at once first, since mostly nothing helps. Then none, lest a passing fault be taken for a cure."""
        names = [name for name, value in FEATURES_OFF.items() if os.environ.get(name) != value]
        result.details["retries"] = self._tried
        if not names:
            return
        if not self._passes(names):
            result.notes.append(f"It also fails with {_spelled(names)}.")
            return
        fewer = (subset for size in range(len(names)) for subset in combinations(names, size))
        if cure := next((subset for subset in fewer if self._passes(subset)), names):
            result.details["cure"] = {name: FEATURES_OFF[name] for name in cure}
            result.notes.append(f"The smallest set that cures it is {_spelled(cure)}, which can cost bandwidth.")
            result.next_steps.insert(0, ShellCommand(f"export {_spelled(cure)}"))
        else:
            result.notes.append("It passed when tried again unchanged, so the fault comes and goes.")

    def _passes(self, names: Sequence[str]) -> bool:
        self._tell(f"Trying again {f'with {_spelled(names)}' if names else 'unchanged'}.")
        settings = {name: FEATURES_OFF[name] for name in names}
        folder = os.path.join(self._options.folder, f"retry{len(self._tried) + 1}")
        passed = self._run(replace(self._options, folder=folder, attach=False), settings).passed
        self._tried.append({"settings": settings, "passed": passed})
        return passed


def _spelled(names: Sequence[str]) -> str:
    return " ".join(f"{name}={FEATURES_OFF[name]}" for name in names)
