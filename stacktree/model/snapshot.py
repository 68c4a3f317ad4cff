"""The evidence about one job. It holds no conclusions, so a later release can analyse it again."""

from __future__ import annotations

import shlex
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from typing import Annotated, Literal, TypeVar, get_args

import msgspec

from stacktree.model.depth import DeepLook
from stacktree.model.gpus import GpuState
from stacktree.model.pods import Pod
from stacktree.model.ranks import MAX_RANK, Rank, RankSet
from stacktree.model.recorders import Event, Ledger, merge_events, merge_ledgers
from stacktree.model.stacks import Frame, Sample
from stacktree.model.target import Target

WorldSize = Annotated[int, msgspec.Meta(ge=1, le=MAX_RANK + 1)]
Sources = dict[str, dict[int, str]]  # file, line: the whole statement, on one line
Branches = dict[str, dict[int, tuple[int, ...]]]  # file, line: the lines of each `if` or `else` around it
# counts: an integer changes in each pass. idles: it only tests a flag and sleeps. retries: it tries, logs and sleeps.
Loop = Literal["none", "counts", "idles", "retries", "other"]
Loops = dict[str, dict[int, Loop]]  # file, line: the innermost loop around it in its function
_OfLine = TypeVar("_OfLine", str, tuple[int, ...], Loop)

# From the least to the most that we know about a node.
Reach = Literal["silent", "failed", "partial", "answered"]


class Raised(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """The exception of a process's main thread, at the last sample."""

    type: str  # `RuntimeError`
    message: str = ""  # only with string locals, and if it mentions no secret
    frame: Frame | None = None  # where it was raised
    fatal: bool = False  # nothing caught it. Otherwise an `except`, `finally` or `__exit__` is running


class Process(msgspec.Struct, frozen=True, array_like=True, omit_defaults=True, gc=False):
    rank: Rank | None = None
    pid: int | None = None
    samples: tuple[Sample, ...] = ()  # oldest first
    label: str = ""  # program and script; arguments can hold secrets
    local_rank: int | None = None
    gpu_runtime: bool | None = None  # a GPU driver library is mapped; None if unknown
    children: tuple[Process, ...] = ()  # all descendants that are not ranks: loader workers, subprocesses
    exception: Raised | None = None


class HostLoad(msgspec.Struct, frozen=True, gc=False):
    cpu_percent: int  # of all its cores, over the window
    memory_used: int  # MiB
    memory_total: int


class OtherWork(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """The most that one process did in a stretch of time, among those that are neither ranks nor their descendants."""

    seconds: float
    cpu_ms: int = 0
    io_bytes: int = 0
    commands: bool = False  # a process started or ended
    prompts: bool = False  # one waits for input on a terminal


class Node(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    host: str  # empty if unknown
    processes: tuple[Process, ...] = ()
    reach: Reach = "answered"
    problem: str = ""
    times: tuple[float, ...] = ()  # of the samples, in seconds on the node's own clock
    started: RankSet = RankSet()  # the ranks that a launcher we saw has started here
    gpu_state: GpuState | None = None  # None where there is no nvidia-smi
    load: HostLoad | None = None  # only `why-slow` asks for it
    deep: tuple[DeepLook, ...] = ()  # at some of `processes`
    companions: tuple[Process, ...] = ()  # the rest of a Ray job: its driver, and actors that are not among the ranks


class Job(msgspec.Struct, frozen=True, omit_defaults=True):
    origin: str = "files"  # how the evidence was got: `slurm`, `local`, `files`...
    name: str = ""  # only to be shown: `job 4242.0`, `pid 15100`
    slurm_id: str = ""  # the raw id that `srun --jobid` takes
    target: Target | None = None  # attaches to this job again; None if it is out of reach or has ended
    world_size: WorldSize | None = None
    whole: bool = False  # every node of the job was asked, so a rank that nobody has is missing
    taken: str = ""  # ISO 8601
    patience: float = 0.0  # a wait counts as a hang from this age, in seconds; with 0, any two samples stand for it
    id: str = ""  # in its scheduler, as users write it, without a step: `4242`, `7_3`, `llama`
    label: str = ""  # what its folders are named after: `4242.0`, `pid 15100`, `gpu01`
    addresses: tuple[tuple[str, str], ...] = ()  # hosts that ssh knows by another name, each with that name
    pods: tuple[Pod, ...] = ()

    @property
    def again(self) -> str:
        """The target as arguments for a shell, to be shown."""
        return shlex.join(self.target.arguments()) if self.target else ""

    def machines(self, hosts: Iterable[str]) -> list[str]:
        """Return the machines that these hosts are. For pods, those are their nodes."""
        nodes = {pod.name: pod.node for pod in self.pods}
        return sorted({nodes.get(host, host) for host in hosts} - {""})


class Snapshot(msgspec.Struct, frozen=True, omit_defaults=True):
    job: Job = Job()
    nodes: tuple[Node, ...] = ()
    sources: Sources = {}
    notes: tuple[str, ...] = ()  # what limits the evidence: other steps, an unreadable file
    events: tuple[Event, ...] = ()
    ledger: Ledger = Ledger()
    branches: Branches = {}
    loops: Loops = {}
    others: tuple[OtherWork, ...] = ()  # oldest first; only `run` and `watch` measure it

    def processes(self) -> Iterator[tuple[Node, Process]]:
        return ((node, process) for node in self.nodes for process in node.processes)

    def ranks_on_record(self) -> RankSet:
        """Return the ranks that have a line in a log, a record of their calls, or counts from RAS."""
        logged = RankSet(event.rank for event in self.events if event.rank is not None)
        by_ras = {group.id for group in self.ledger.groups if group.recorder == "ras"}
        counted = (entry.ranks for entry in self.ledger.entries if entry.group in by_ras)
        return RankSet.union([logged, self.ledger.recorded, *counted])


def merge(snapshots: Iterable[Snapshot]) -> Snapshot:
    """Join parts of one job's evidence. Neither their order nor their grouping changes the result."""
    parts = list(snapshots)
    return Snapshot(
        job=max((part.job for part in parts), key=_job_detail, default=Job()),
        nodes=_one_node_per_host(parts),
        sources=merge_by_line(part.sources for part in parts),
        notes=tuple(sorted({note for part in parts for note in part.notes})),
        events=merge_events(part.events for part in parts),
        ledger=merge_ledgers(part.ledger for part in parts),
        branches=merge_by_line(part.branches for part in parts),
        loops=merge_by_line(part.loops for part in parts),
        others=max((part.others for part in parts), key=lambda others: (len(others), repr(others)), default=()),
    )


def merge_by_line(parts: Iterable[dict[str, dict[int, _OfLine]]]) -> dict[str, dict[int, _OfLine]]:
    """Return the union of several `Sources`, `Branches` or `Loops`."""
    merged: dict[str, dict[int, _OfLine]] = {}
    for part in parts:
        for file, lines in part.items():
            known = merged.setdefault(file, {})
            for line, value in lines.items():
                known[line] = max(value, known.get(line, value))
    return merged


def busiest(parts: Collection[OtherWork]) -> OtherWork:
    """Return the highest of each figure, for measurements that were made side by side."""
    columns = zip(*map(msgspec.structs.astuple, parts), strict=True)
    return OtherWork(*map(max, columns))


def _job_detail(job: Job) -> tuple[bool, bool, int, str]:
    return job.origin != "files", job.whole, job.world_size or 0, repr(job)


def _one_node_per_host(parts: list[Snapshot]) -> tuple[Node, ...]:
    by_host = defaultdict(list)
    for part in parts:
        for node in part.nodes:
            by_host[node.host].append(node)
    return tuple(_merge_nodes(by_host[host]) for host in sorted(by_host))


def _merge_nodes(nodes: list[Node]) -> Node:
    processes: dict[tuple[int, int, str], Process] = {}
    for node in nodes:
        for process in node.processes:
            key = _identity(process)
            rival = processes.setdefault(key, process)
            if rival is not process:
                processes[key] = max(rival, process, key=lambda one: (len(one.samples), repr(one)))
    best = max(nodes, key=lambda node: (get_args(Reach).index(node.reach), len(node.times), node.times, node.problem))
    return msgspec.structs.replace(
        best,
        processes=tuple(processes[key] for key in sorted(processes)),
        started=RankSet.union(node.started for node in nodes),
        companions=max((node.companions for node in nodes), key=lambda some: (len(some), repr(some))),
        deep=max((node.deep for node in nodes), key=lambda looks: (len(looks), repr(looks))),
        gpu_state=max((node.gpu_state for node in nodes if node.gpu_state), key=repr, default=None),
    )


def _identity(process: Process) -> tuple[int, int, str]:
    rank = MAX_RANK + 1 if process.rank is None else process.rank
    return rank, process.pid or 0, process.label if process.rank is None else ""
