"""Whether `attach` may read a job's stacks, found out by reading them."""

from __future__ import annotations

import subprocess
import sys
from collections import defaultdict
from collections.abc import Callable

from stacktree.agent.sample.access import REFUSED
from stacktree.checks.result import Problem, Result
from stacktree.fanout import Request, Target, collect
from stacktree.fanout.targets import resolve
from stacktree.model.errors import StacktreeError
from stacktree.model.ranks import RankSet
from stacktree.model.snapshot import Node, Process, Snapshot
from stacktree.util.words import count, fold_hosts

# Like a job, it is no descendant of the agent, which is what Yama asks about. It ends when we do.
_PROBE = "import sys; print(flush=True); sys.stdin.read()"
_ELSEWHERE = "Compute nodes can differ from this host. Check them with `srun stacktree check access`, or with --job."


def check(target: Target, timeout: float, progress: Callable[[int, int], None] | None = None) -> Result:
    """With an empty target, on a process of our own."""
    request = Request(samples=1, timeout=timeout, source=False, gpus=False)
    if target == Target():
        return _check_this_host(request)
    transport = resolve(target, timeout)
    try:
        snapshot = collect(transport, request, progress)
    except StacktreeError as error:  # the job exists, and none of it could be read
        return Result(check="access", scope=transport.job([], alone=True).name, problems=[Problem("agent", str(error))])
    processes = sum(len(node.processes) for node in snapshot.nodes)
    scope = f"{snapshot.job.name}, {count(processes, 'rank')} on {count(len(snapshot.nodes), 'node')}"
    return Result(check="access", scope=scope, problems=_problems(snapshot), notes=list(snapshot.notes))


def _check_this_host(request: Request) -> Result:
    with subprocess.Popen(
        [sys.executable, "-ISc", _PROBE], stdin=subprocess.PIPE, stdout=subprocess.PIPE, env={}
    ) as probe:
        assert probe.stdout
        probe.stdout.readline()
        try:
            snapshot = collect(Target(pids=(probe.pid,)), request)
        except StacktreeError as error:
            return Result(check="access", scope="a test process on this host", problems=[Problem("agent", str(error))])
    scope = f"a test process on {snapshot.nodes[0].host}"
    return Result(check="access", scope=scope, problems=_problems(snapshot), notes=[_ELSEWHERE])


def _problems(snapshot: Snapshot) -> list[Problem]:
    """Each reason once."""
    places: dict[tuple[str, str], list[tuple[str, int | None]]] = defaultdict(list)
    for node in snapshot.nodes:
        if node.reach != "answered":
            places[_node_fault(node), node.problem].append((node.host, None))
        for process in node.processes:
            if reason := _obstacle(process):
                places["ptrace" if reason.startswith(REFUSED) else "unreadable", reason].append(
                    (node.host, process.rank)
                )
    return [_problem(kind, reason, where) for (kind, reason), where in sorted(places.items())]


def _node_fault(node: Node) -> str:
    return "unreachable" if node.reach == "silent" else "agent"


def _obstacle(process: Process) -> str:
    """That a rank is dead says nothing about access."""
    view = process.samples[-1].view
    readable = view.condition in ("zombie", "gone") or any(thread.frames for thread in view.threads)
    return "" if readable else view.problem


def _problem(kind: str, reason: str, where: list[tuple[str, int | None]]) -> Problem:
    hosts = fold_hosts(host for host, _ in where)
    ranks = RankSet(rank for _, rank in where if rank is not None)
    who = f"{'Ranks' if len(ranks) > 1 else 'Rank'} {ranks.brief()} on {hosts}" if ranks else f"On {hosts}"
    return Problem(kind, f"{who}: {reason.rstrip('.')}.", str(ranks), hosts)
