"""A second visit to some nodes, once the plain snapshot is safe: for NCCL's RAS report, or for deeper stacks."""

from __future__ import annotations

import dataclasses
import shutil
import signal
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, nullcontext
from typing import Any, NamedTuple

from msgspec.structs import replace

from stacktree.fanout.collector import MAX_LAUNCHES, Collector
from stacktree.fanout.request import Depth, Request
from stacktree.fanout.transports.base import Command, Transport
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

    def __init__(self, whole: Transport, chosen: Chosen, orders: dict[str, object]) -> None:
        self._whole = whole
        ranks = [(process.pid, process.rank) for processes in chosen.values() for process in processes]
        self._orders = orders | {"chosen": ranks}
        self.hosts = list(chosen)

    def selection(self) -> dict[str, Any]:
        return self._whole.selection() | {"deep": self._orders}

    def commands(self, hosts: Sequence[str], agent: Sequence[str], seconds: float) -> list[Command]:
        if self._orders.get("cuda_gdb") is None:
            return self._whole.commands(hosts, agent, seconds)
        # A slow node of a shared launch is asked twice, and the spare agent is killed. Not while cuda-gdb is attached.
        return [command for host in hosts for command in self._whole.commands([host], agent, seconds)]

    def job(self, steps: Sequence[str], alone: bool) -> Job:
        return self._whole.job(steps, alone)

    def work_around(self, complaint: str, hosts: Sequence[str]) -> bool:
        return self._whole.work_around(complaint, hosts)

    def explain(self, complaint: str, host: str) -> str:
        return self._whole.explain(complaint, host)

    def records(self, request: Request, seconds: float) -> list[tuple[str, Record]]:
        brief = dataclasses.replace(request, samples=1, timeout=request.timeout + seconds)
        with closing(Collector(self, brief).stream()) as records:
            return list(records)


def ask_ras(transport: Transport, request: Request, snapshot: Snapshot) -> RasReadings:
    """Return the last two RAS reports. Any one node answers for the whole job; those whose ranks all run come first."""
    nodes = [node for node in snapshot.nodes if _living(node)]
    nodes.sort(key=lambda node: not all(map(_runs, node.processes)))
    problems = []
    for node in nodes[:_RAS_HOSTS]:
        visit = _Visit(transport, {node.host: _living(node)}, {"ras_interval": min(request.interval, 10)})
        records = [record for _, record in visit.records(request, _RAS_SECONDS)]
        if answers := [record.text for record in records if isinstance(record, RasAnswer)]:
            return RasReadings(answers[-2:])
        problems += [f"{node.host}: {record.problem}" for record in records if isinstance(record, End | Lost)]
    return RasReadings([], problems[0] if problems else "any node: no rank is alive")


def not_python(snapshot: Snapshot) -> Chosen:
    return living_where(snapshot, lambda node, process: not is_python(process))


def living_where(snapshot: Snapshot, is_wanted: Callable[[Node, Process], bool]) -> Chosen:
    chosen = {}
    for node in snapshot.nodes:
        if processes := [process for process in _living(node) if is_wanted(node, process)]:
            chosen[node.host] = processes
    return chosen


def _living(node: Node) -> list[Process]:
    if node.reach != "answered":
        return []
    sampled = [process for process in node.processes if process.pid and process.samples]
    return [process for process in sampled if process.samples[-1].view.condition not in ("zombie", "gone")]


def _runs(process: Process) -> bool:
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
    seen: dict[str, dict[int, SeenDeeper]] = defaultdict(dict)
    failures: dict[str, str] = {}
    seconds = request.window + _STACK_SECONDS
    hosts_at_once = len(chosen)
    if depth.cuda_gdb:
        seconds += _CUDA_GDB_SECONDS
        hosts_at_once = MAX_LAUNCHES
    for batch in _batches(chosen, hosts_at_once):
        with _signals_put_off(tell) if depth.cuda_gdb else nullcontext():
            records = _Visit(transport, batch, _orders(request, depth, batch)).records(request, seconds)
        for host, record in records:
            if isinstance(record, SeenDeeper):
                seen[host][record.pid] = record
            elif isinstance(record, End | Lost):
                failures[host] = record.problem
    nodes = list(snapshot.nodes)
    for index, node in enumerate(nodes):
        if node.host in chosen:
            nodes[index] = _deepened(node, chosen[node.host], seen[node.host], failures.get(node.host, ""))
    return replace(snapshot, nodes=tuple(nodes))


@contextmanager
def _signals_put_off(tell: Callable[[str], None]) -> Iterator[None]:
    """Slurm answers the end of our step by killing all its processes, cuda-gdb among them."""
    caught: list[int] = []
    handlers: dict[signal.Signals, Any] = {}

    def restore() -> None:
        for number, handler in handlers.items():
            signal.signal(number, handler)

    def put_off(number: int, _: object) -> None:
        caught.append(number)
        restore()
        tell("Waiting for cuda-gdb to let go of the ranks. A second signal ends the wait, and can kill them.")

    if threading.current_thread() is threading.main_thread():  # no other may set a handler
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if signal.getsignal(number) != signal.SIG_IGN:
                handlers[number] = signal.signal(number, put_off)
    try:
        yield
    finally:
        restore()
    if caught:
        signal.raise_signal(caught[0])


def _orders(request: Request, depth: Depth, chosen: Chosen) -> dict[str, object]:
    all_sampled = all(is_python(process) for processes in chosen.values() for process in processes)
    looks = 0 if all_sampled else min(request.samples, _LOOKS_WITHOUT_PYTHON)
    return {
        "gdb": (shutil.which("gdb") or "") if depth.gdb else None,
        "cuda_gdb": (shutil.which("cuda-gdb") or "") if depth.cuda_gdb else None,
        "times": [request.window * number / max(looks - 1, 1) for number in range(looks)],
    }


def _batches(chosen: Chosen, hosts_at_once: int) -> Iterator[Chosen]:
    batch: dict[str, Sequence[Process]] = {}
    ranks = 0
    for host, processes in chosen.items():
        if batch and (len(batch) == hosts_at_once or ranks + len(processes) > _RANKS_AT_ONCE):
            yield batch
            batch, ranks = {}, 0
        batch[host] = processes
        ranks += len(processes)
    if batch:
        yield batch


def _deepened(node: Node, chosen: Sequence[Process], seen: dict[int, SeenDeeper], failure: str) -> Node:
    looks = {look.pid: look for look in node.deep}
    processes = {id(process): process for process in node.processes}
    for process in chosen:
        pid = process.pid or 0
        found = seen.get(pid) or SeenDeeper(pid, [], (f"No deeper look: {failure or 'the rank is gone'}.",))
        views = [View(tuple(threads)) for threads in found.samples if threads]
        if views and not is_python(process):
            processes[id(process)] = _resampled(process, views)
            views = []
        looks[pid] = DeepLook(pid, views[-1] if views else None, found.kernels, found.device, found.problems)
    return replace(node, processes=tuple(processes.values()), deep=tuple(looks.values()))


def _resampled(process: Process, views: list[View]) -> Process:
    """For a rank that is not Python, gdb's stacks are the only samples. The main thread comes first in both."""
    samples = (
        Sample(View(view.threads, old.view.condition), usage=old.usage[:USAGE_WIDTH])
        for old, view in zip(process.samples[-len(views) :], views, strict=False)
    )
    return replace(process, samples=tuple(samples))
