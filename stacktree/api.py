"""The functions that the package exports. Each imports its machinery late, so that `import stacktree` costs nothing."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from collections.abc import Iterable
    from os import PathLike
    from typing import Literal

    import networkx

    from stacktree.model.report import Report
    from stacktree.model.snapshot import Snapshot


def attach(
    job: str | int | None = None,
    *,
    pids: Iterable[int] = (),
    hosts: str | Iterable[str] | None = None,
    hostfile: str | PathLike[str] | None = None,
    pods: str | None = None,
    namespace: str | None = None,
    container: str | None = None,
    match: str | None = None,
    via: Literal["srun", "ssh"] = "srun",
    exec: str | None = None,
    mpi: bool = False,
    clusters: str | None = None,
    srun_flags: Iterable[str] = (),
    patience: float | None = None,
    samples: int | None = None,
    interval: float | None = None,
    timeout: float = 15.0,
    source: bool = True,
    native: bool = False,
    gdb: bool = False,
    cuda_gdb: bool = False,
    all_ranks: bool = False,
    ras: bool = False,
    memory: bool = True,
    rules: Iterable[str | PathLike[str]] = (),
) -> Snapshot:
    """Sample a job. The arguments are the flags of `stacktree attach`; with no target, the user's only Slurm job.

    With `mpi`, it returns on rank 0 alone. The other ranks raise SystemExit when that one ends.
    """
    from dataclasses import replace

    from stacktree.analysis import load_rules
    from stacktree.fanout import Depth, Request, Target
    from stacktree.flow.sampling import snapshots

    if hosts is not None and not isinstance(hosts, str):
        hosts = " ".join(hosts)
    if isinstance(srun_flags, str):
        srun_flags = [srun_flags]
    target = Target(
        job=None if job is None else str(job),
        pids=tuple(pids),
        hosts=hosts,
        hostfile=None if hostfile is None else str(hostfile),
        pods=pods,
        namespace=namespace,
        container=container,
        match=match,
        via=via,
        exec=exec,
        mpi=mpi,
        clusters=clusters,
        srun_flags=tuple(srun_flags),
    )
    request = replace(Request.of_flags(samples, interval, patience, timeout), source=source, memory=memory)
    depth = Depth(native, gdb, cuda_gdb, all_ranks, ras)
    *_, snapshot = snapshots(target, request, depth, load_rules(map(str, rules)))
    return snapshot


def load(*paths: str | PathLike[str], rules: Iterable[str | PathLike[str]] = ()) -> Snapshot:
    """Read snapshots, dumps, logs and folders of them. `-` is standard input. `rules` may add kinds of log lines."""
    from os import fspath

    from stacktree.analysis import load_rules
    from stacktree.readers import read

    return read([fspath(path) for path in paths], rules=load_rules(map(str, rules)).lines)


def analyze(
    snapshot: Snapshot,
    *,
    rules: Iterable[str | PathLike[str]] = (),
    by: Literal["line", "function"] = "line",
    all_threads: bool = False,
    full_stacks: bool = False,
) -> Report:
    """Return the verdict, the classes and the tree. `rules` are files that extend the built-in ones."""
    from pathlib import Path

    from stacktree import analysis
    from stacktree.model.tree import TreeOptions

    options = TreeOptions(by=by, all_threads=all_threads, full_stacks=full_stacks)
    return analysis.analyze(snapshot, analysis.load_rules(map(Path, rules)), options)


def tree_graph(report: Report) -> networkx.DiGraph[int]:
    """Return the call-prefix tree as a graph, with node 0 as its root."""
    from stacktree.render.graph import build_graph

    return build_graph(report)
