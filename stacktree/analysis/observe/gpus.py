"""Which rank has which GPU, and how to say what it does."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from stacktree.analysis.observe.cohorts import PlacedProcess
from stacktree.model.gpus import Gpu, GpuState
from stacktree.model.ranks import RankSet
from stacktree.model.report import Detail, GpuUse, Problem
from stacktree.model.snapshot import Node, Snapshot
from stacktree.util.words import fold_hosts


class Gpus:
    def __init__(self, snapshot: Snapshot) -> None:
        self.nodes = [(node, node.gpu_state) for node in snapshot.nodes if node.gpu_state]
        self._by_process: dict[tuple[str, int], Gpu] = {}
        for node, state in self.nodes:
            for gpu in state.gpus:
                for pid in gpu.pids:
                    self._by_process[node.host, pid] = gpu

    @property
    def in_use(self) -> bool:
        """Whether some rank of the job is known to have a GPU."""
        return bool(self._by_process)

    def of(self, member: PlacedProcess) -> Gpu | None:
        return self._by_process.get((member.host, member.process.pid or 0))

    def details(self, members: Iterable[PlacedProcess]) -> Iterator[Detail]:
        """Yield `GPU 3: 0% busy, 69.3 of 79.6 GiB in use`, if anything is known of these ranks' GPUs."""
        if not self.in_use:
            return
        known = filter(None, map(self.of, members))
        gpus = [gpu for gpu in known if not gpu.fault]
        figures = [text for text in (load(gpus), _memory(gpus)) if text]
        if figures:
            label = gpus[0].label if len(gpus) == 1 else "GPUs"
            yield Detail(f"{label}: {', '.join(figures)}")

    def uses(self) -> Iterator[GpuUse]:
        """Yield the GPUs that are worth showing, each with its ranks."""
        for node, state in sorted(self.nodes, key=lambda pair: pair[0].host):
            rank_of = {process.pid: process.rank for process in node.processes if process.rank is not None}
            for gpu in filter(self._is_worth_showing, state.gpus):
                ranks = RankSet(rank_of[pid] for pid in gpu.pids if pid in rank_of)
                yield GpuUse(node.host, ranks, gpu)

    def _is_worth_showing(self, gpu: Gpu) -> bool:
        if not self.in_use:
            return True  # any of them may be the job's
        return bool(gpu.pids or gpu.fault)

    def problems(self) -> list[Problem]:
        """Return how nvidia-smi failed, each reason once. A job without a GPU runtime misses nothing."""
        hosts = defaultdict(list)
        for node, state in self.nodes:
            reason = _failure(state)
            if reason and _may_use_gpu(node):
                hosts[reason].append(node.host)
        return [Problem(reason, hosts=fold_hosts(names)) for reason, names in sorted(hosts.items())]


def _failure(state: GpuState) -> str:
    if state.hung:
        return "nvidia-smi gave no answer in time."
    if state.problem:
        return f"nvidia-smi says: {state.problem}"
    return ""


def _may_use_gpu(node: Node) -> bool:
    return any(process.gpu_runtime is not False for process in node.processes)


def load(gpus: Sequence[Gpu]) -> str:
    """Return `97-100% busy`, or "" without readings."""
    readings: list[int] = []
    for gpu in gpus:
        readings += gpu.utilization
    if not readings:
        return ""
    return f"{_span(str(min(readings)), str(max(readings)))}% busy"


def _memory(gpus: Sequence[Gpu]) -> str:
    """Return `69.3 of 79.6 GiB in use`, or "" without readings."""
    used = [gpu.memory_used / 1024 for gpu in gpus if gpu.memory_used is not None]
    if not used:
        return ""
    total = max(gpu.memory_total or 0 for gpu in gpus) / 1024
    amount = _span(f"{min(used):.1f}", f"{max(used):.1f}")
    return f"{amount} of {total:.1f} GiB in use" if total else f"{amount} GiB in use"


def _span(low: str, high: str) -> str:
    return low if low == high else f"{low}-{high}"
