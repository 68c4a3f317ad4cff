"""A second visit to some nodes, once the plain snapshot is safe: for NCCL's RAS report, or for deeper stacks."""

from __future__ import annotations

import dataclasses
import shutil
import signal
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, nullcontext
from itertools import chain
from typing import Any, NamedTuple

from msgspec.structs import replace

from stacktree.fanout.collector import MAX_LAUNCHES, Collector
from stacktree.fanout.request import Depth, Request
from stacktree.fanout.transports.base import AgentCommand, Transport
from stacktree.fanout.wire import End, Lost, RasAnswer, Record, SeenDeeper
from stacktree.model.depth import NOT_PYTHON, DeepLook
from stacktree.model.snapshot import Job, Node, Process, Snapshot
from stacktree.model.stacks import USAGE_WIDTH, Sample, View

_RANKS_AT_ONCE = 4000  # their pids may have to go into one argument
_RAS_HOSTS = 3
_LOOKS_WITHOUT_PYTHON = 3
# Seconds on top of --timeout. The agent's own limits are in agent/deep/.
_RAS_SECONDS, _STACK_SECONDS, _CUDA_GDB_SECONDS = 45, 60, 60

Chosen = Mapping[str, Sequence[Process]]  # by host


class RasReadings(NamedTuple):
    answers: list[str]
    problem: str = ""


class _Visit(Transport):
    """A transport narrowed to some ranks."""

    def __init__(self, inner: Transport, chosen: Chosen, orders: dict[str, object]) -> None:
        self._inner = inner
        ranks = [(process.pid, process.rank) for process in _all_processes(chosen)]
        self._orders = orders | {"chosen": ranks}
        self.hosts = list(chosen)

    def selection(self) -> dict[str, Any]:
        return self._inner.selection() | {"deep": self._orders}

    def commands(self, hosts: Sequence[str], agent: Sequence[str], seconds: float) -> list[AgentCommand]:
        if self._orders.get("cuda_gdb") is None:
            return self._inner.commands(hosts, agent, seconds)
        # A slow node of a shared launch is asked twice, and the spare agent is killed. That must not happen while
        # cuda-gdb is attached, so each host gets a launch of its own.
        commands = []
        for host in hosts:
            commands += self._inner.commands([host], agent, seconds)
        return commands

    def job(self, steps: Sequence[str], alone: bool) -> Job:
        return self._inner.job(steps, alone)

    def work_around(self, error_line: str, hosts: Sequence[str]) -> bool:
        return self._inner.work_around(error_line, hosts)

    def explain(self, error_line: str, host: str) -> str:
        return self._inner.explain(error_line, host)

    def records(self, request: Request, seconds: float) -> list[tuple[str, Record]]:
        one_sample = dataclasses.replace(request, samples=1, timeout=request.timeout + seconds)
        with closing(Collector(self, one_sample).stream()) as records:
            return list(records)


def ask_ras(transport: Transport, request: Request, snapshot: Snapshot) -> RasReadings:
    """Return the last two RAS reports. Any one node answers for the whole job; those whose ranks all run come first."""
    nodes = [node for node in snapshot.nodes if _living_processes(node)]
    nodes.sort(key=lambda node: not all(map(_is_running, node.processes)))
    problems = []
    for node in nodes[:_RAS_HOSTS]:
        visit = _Visit(transport, {node.host: _living_processes(node)}, {"ras_interval": min(request.interval, 10)})
        answers = []
        for _, record in visit.records(request, _RAS_SECONDS):
            if isinstance(record, RasAnswer):
                answers.append(record.text)
            elif isinstance(record, End | Lost):
                problems.append(f"{node.host}: {record.problem}")
        if answers:
            return RasReadings(answers[-2:])
    return RasReadings([], problems[0] if problems else "any node: no rank is alive")


def not_python(snapshot: Snapshot) -> Chosen:
    return living_where(snapshot, lambda node, process: not is_python(process))


def living_where(snapshot: Snapshot, is_wanted: Callable[[Node, Process], bool]) -> Chosen:
    chosen = {}
    for node in snapshot.nodes:
        processes = [process for process in _living_processes(node) if is_wanted(node, process)]
        if processes:
            chosen[node.host] = processes
    return chosen


def _all_processes(chosen: Chosen) -> Iterator[Process]:
    return chain.from_iterable(chosen.values())


def _living_processes(node: Node) -> list[Process]:
    if node.reach != "answered":
        return []
    living = []
    for process in node.processes:
        if not process.pid or not process.samples:
            continue
        if process.samples[-1].view.condition not in ("zombie", "gone"):
            living.append(process)
    return living


def _is_running(process: Process) -> bool:
    return bool(process.samples) and process.samples[-1].view.condition == "alive"


def is_python(process: Process) -> bool:
    return process.samples[-1].view.problem != NOT_PYTHON


def look_deeper(
    transport: Transport,
    request: Request,
    depth: Depth,
    snapshot: Snapshot,
    chosen: Chosen,
    tell: Callable[[str], None],
) -> Snapshot:
    """Return the snapshot with the deeper stacks of the chosen processes added."""
    seen: dict[str, dict[int, SeenDeeper]] = defaultdict(dict)
    failures: dict[str, str] = {}
    seconds = request.window + _STACK_SECONDS
    hosts_at_once = len(chosen)
    if depth.cuda_gdb:
        seconds += _CUDA_GDB_SECONDS
        hosts_at_once = MAX_LAUNCHES
    for batch in _batches(chosen, hosts_at_once):
        with _signals_delayed(tell) if depth.cuda_gdb else nullcontext():
            records = _Visit(transport, batch, _orders(request, depth, batch)).records(request, seconds)
        for host, record in records:
            if isinstance(record, SeenDeeper):
                seen[host][record.pid] = record
            elif isinstance(record, End | Lost):
                failures[host] = record.problem
    nodes = list(snapshot.nodes)
    for index, node in enumerate(nodes):
        if node.host in chosen:
            nodes[index] = _with_deep_looks(node, chosen[node.host], seen[node.host], failures.get(node.host, ""))
    return replace(snapshot, nodes=tuple(nodes))


@contextmanager
def _signals_delayed(tell: Callable[[str], None]) -> Iterator[None]:
    """Delay the first signal that would end us. When our step ends, Slurm kills its processes, cuda-gdb too."""
    caught: list[int] = []
    handlers: dict[signal.Signals, Any] = {}

    def restore() -> None:
        for number, handler in handlers.items():
            signal.signal(number, handler)

    def delay(number: int, _: object) -> None:
        caught.append(number)
        restore()
        tell("Waiting for cuda-gdb to detach. A second signal ends this wait, but that can kill the ranks.")

    if threading.current_thread() is threading.main_thread():  # no other thread may set a handler
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if signal.getsignal(number) != signal.SIG_IGN:
                handlers[number] = signal.signal(number, delay)
    try:
        yield
    finally:
        restore()
    if caught:
        signal.raise_signal(caught[0])


def _orders(request: Request, depth: Depth, chosen: Chosen) -> dict[str, object]:
    all_python = all(map(is_python, _all_processes(chosen)))
    looks = 0 if all_python else min(request.samples, _LOOKS_WITHOUT_PYTHON)
    return {
        "gdb": _path_here("gdb") if depth.gdb else None,
        "cuda_gdb": _path_here("cuda-gdb") if depth.cuda_gdb else None,
        "times": [request.window * number / max(looks - 1, 1) for number in range(looks)],
    }


def _path_here(program: str) -> str:
    """Return where this host has the program, as a hint for the nodes. Empty if it has none."""
    return shutil.which(program) or ""


def _batches(chosen: Chosen, hosts_at_once: int) -> Iterator[Chosen]:
    batch: dict[str, Sequence[Process]] = {}
    ranks = 0
    for host, processes in chosen.items():
        is_full = len(batch) == hosts_at_once or ranks + len(processes) > _RANKS_AT_ONCE
        if batch and is_full:
            yield batch
            batch, ranks = {}, 0
        batch[host] = processes
        ranks += len(processes)
    if batch:
        yield batch


def _with_deep_looks(node: Node, chosen: Sequence[Process], seen: dict[int, SeenDeeper], failure: str) -> Node:
    looks = {look.pid: look for look in node.deep}
    resampled: dict[int | None, Process] = {}
    why_unseen = f"No deeper look: {failure or 'the rank is gone'}."
    for process in chosen:
        pid = process.pid or 0
        found = seen.get(pid, SeenDeeper(pid, [], (why_unseen,)))
        views = [View(tuple(threads)) for threads in found.samples if threads]
        native_view = None
        if views:
            if is_python(process):
                native_view = views[-1]
            else:
                resampled[pid] = _with_gdb_samples(process, views)
        looks[pid] = DeepLook(pid, native_view, found.kernels, found.device, found.problems)
    processes = tuple(resampled.get(process.pid, process) for process in node.processes)
    return replace(node, processes=processes, deep=tuple(looks.values()))


def _with_gdb_samples(process: Process, views: list[View]) -> Process:
    """Return a process that is not Python, with gdb's stacks as its samples."""
    samples = []
    for old, view in zip(process.samples[-len(views) :], views, strict=False):
        main_thread_usage = old.usage[:USAGE_WIDTH]  # the main thread comes first in gdb's list too
        samples.append(Sample(View(view.threads, old.view.condition), usage=main_thread_usage))
    return replace(process, samples=tuple(samples))
