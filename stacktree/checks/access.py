"""Whether `attach` may read a job's stacks, found out by reading them."""

from __future__ import annotations

import subprocess
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator

from stacktree.agent.sample.access import REFUSED
from stacktree.checks.result import CheckProblem, Result
from stacktree.fanout import Request, Target, collect
from stacktree.fanout.targets import resolve
from stacktree.model.errors import StacktreeError
from stacktree.model.ranks import RankSet
from stacktree.model.snapshot import Node, Process, Snapshot
from stacktree.util.words import count, fold_hosts, sentence, subject

# Like a job, it is no descendant of the agent, which is what Yama asks about. It ends when we do.
_PROBE = "import sys; print(flush=True); sys.stdin.read()"
_ELSEWHERE = "Compute nodes can differ from this host. Check them with `srun stacktree check access`, or with --job."


def check(target: Target, timeout: float, progress: Callable[[int, int], None] | None = None) -> Result:
    """Read each rank of the target once. With an empty target, read a process that is started for the purpose."""
    request = Request(samples=1, timeout=timeout, source=False, gpus=False)
    if target == Target():
        return _check_this_host(request)
    transport = resolve(target, timeout)
    try:
        snapshot = collect(transport, request, progress)
    except StacktreeError as error:  # the job exists, and none of it could be read
        scope = transport.job([], alone=True).name
        return Result(check="access", scope=scope, problems=[CheckProblem("agent", str(error))])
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
            return Result(
                check="access", scope="a test process on this host", problems=[CheckProblem("agent", str(error))]
            )
    scope = f"a test process on {snapshot.nodes[0].host}"
    return Result(check="access", scope=scope, problems=_problems(snapshot), notes=[_ELSEWHERE])


def _problems(snapshot: Snapshot) -> list[CheckProblem]:
    """Return one problem for each reason, with all the hosts and ranks where it holds."""
    places: dict[tuple[str, str], list[tuple[str, int | None]]] = defaultdict(list)
    for node in snapshot.nodes:
        for kind, reason, rank in _obstacles(node):
            places[kind, reason].append((node.host, rank))
    return [_problem(kind, reason, where) for (kind, reason), where in sorted(places.items())]


def _obstacles(node: Node) -> Iterator[tuple[str, str, int | None]]:
    """Yield the kind, the reason and the rank of each failure to read the node."""
    if node.reach != "answered":
        kind = "unreachable" if node.reach == "silent" else "agent"
        yield kind, node.problem, None
    for process in node.processes:
        if reason := _why_unreadable(process):
            kind = "ptrace" if reason.startswith(REFUSED) else "unreadable"
            yield kind, reason, process.rank


def _why_unreadable(process: Process) -> str:
    view = process.samples[-1].view
    if view.condition in ("zombie", "gone"):  # a dead rank says nothing about access
        return ""
    if any(thread.frames for thread in view.threads):
        return ""
    return view.problem


def _problem(kind: str, reason: str, where: list[tuple[str, int | None]]) -> CheckProblem:
    hosts = fold_hosts(host for host, _ in where)
    ranks = RankSet(rank for _, rank in where if rank is not None)
    who = f"{subject(ranks)} on {hosts}" if ranks else f"on {hosts}"
    return CheckProblem(kind, sentence(f"{who}: {reason.rstrip('.')}"), str(ranks), hosts)
