"""Which rank has which GPU, and how to say what it does."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from stacktree.analysis.observe.cohorts import Member
from stacktree.model.gpus import Gpu
from stacktree.model.ranks import RankSet
from stacktree.model.report import Detail, GpuUse, Problem
from stacktree.model.snapshot import Snapshot
from stacktree.util.words import fold_hosts


class Gpus:
    def __init__(self, snapshot: Snapshot) -> None:
        self.nodes = [(node, node.gpu_state) for node in snapshot.nodes if node.gpu_state]
        self._by_process = {
            (node.host, pid): gpu for node, state in self.nodes for gpu in state.gpus for pid in gpu.pids
        }

    @property
    def in_use(self) -> bool:
        """Some rank of the job is known to have one."""
        return bool(self._by_process)

    def of(self, member: Member) -> Gpu | None:
        return self._by_process.get((member.host, member.process.pid or 0))

    def details(self, members: Iterable[Member]) -> Iterator[Detail]:
        """`GPU 3: 0% busy, 69.3 of 79.6 GiB in use`"""
        if not self.in_use:
            return
        gpus = [gpu for gpu in map(self.of, members) if gpu and not gpu.fault]
        if facts := ", ".join(filter(None, (load(gpus), _memory(gpus)))):
            yield Detail(f"{gpus[0].label if len(gpus) == 1 else 'GPUs'}: {facts}")

    def uses(self) -> Iterator[GpuUse]:
        for node, state in sorted(self.nodes, key=lambda each: each[0].host):
            ranks = {process.pid: process.rank for process in node.processes if process.rank is not None}
            for gpu in state.gpus:
                if gpu.pids or gpu.fault or not self.in_use:
                    yield GpuUse(node.host, RankSet(ranks[pid] for pid in gpu.pids if pid in ranks), gpu)

    def problems(self) -> list[Problem]:
        """A job without a GPU runtime misses nothing."""
        hosts = defaultdict(list)
        for node, state in self.nodes:
            if (state.hung or state.problem) and any(each.gpu_runtime is not False for each in node.processes):
                hosts["gave no answer in time." if state.hung else f"says: {state.problem}"].append(node.host)
        return [Problem(f"nvidia-smi {what}", hosts=fold_hosts(names)) for what, names in sorted(hosts.items())]


def load(gpus: Sequence[Gpu]) -> str:
    """`97-100% busy`"""
    readings = [percent for gpu in gpus for percent in gpu.utilization]
    return f"{_span(str(min(readings)), str(max(readings)))}% busy" if readings else ""


def _memory(gpus: Sequence[Gpu]) -> str:
    used = [gpu.memory_used / 1024 for gpu in gpus if gpu.memory_used is not None]
    if not used:
        return ""
    total = max(gpu.memory_total or 0 for gpu in gpus) / 1024
    amount = _span(f"{min(used):.1f}", f"{max(used):.1f}")
    return f"{amount} of {total:.1f} GiB in use" if total else f"{amount} GiB in use"


def _span(low: str, high: str) -> str:
    return low if low == high else f"{low}-{high}"
