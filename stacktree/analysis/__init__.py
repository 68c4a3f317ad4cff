"""From evidence to conclusions: a pure function of a snapshot and rules."""

from __future__ import annotations

from stacktree.analysis.explain import waits
from stacktree.analysis.explain.classes import classify
from stacktree.analysis.explain.commands import native_stack
from stacktree.analysis.explain.conclusion import Conclusion
from stacktree.analysis.explain.locals import differing_locals
from stacktree.analysis.explain.samples import earlier_samples
from stacktree.analysis.explain.tree import build_tree, traces_of
from stacktree.analysis.explain.verdict import verdict_of
from stacktree.analysis.observe.case import Case
from stacktree.analysis.observe.cohorts import size
from stacktree.analysis.observe.rollcall import problems
from stacktree.analysis.rules import Rules, load_rules
from stacktree.model.errors import UsageError
from stacktree.model.ranks import RankSet
from stacktree.model.report import HOST_MARK, PID_MARK, Placement, Report
from stacktree.model.snapshot import Snapshot
from stacktree.model.tree import TreeOptions
from stacktree.util.bulk import without_cycle_collection
from stacktree.util.words import count

__all__ = ["Rules", "analyze", "load_rules"]


@without_cycle_collection()
def analyze(snapshot: Snapshot, rules: Rules | None = None, options: TreeOptions | None = None) -> Report:
    options = options or TreeOptions()
    case = Case(snapshot, rules or load_rules())
    if options.sample is not None and not 1 <= options.sample <= case.sample_count:
        raise UsageError(f"There is no sample {options.sample}.", f"This snapshot has {case.sample_count}.")
    conclusion = Conclusion(case)
    classified = classify(case, conclusion)
    classes = tuple(found.rank_class for found in classified)
    traces = traces_of(case, classified, options.all_threads)
    seen = case.seen
    return Report(
        job=snapshot.job.name,
        attached_by_pid=bool(snapshot.job.target and snapshot.job.target.pids),
        coverage=_coverage(case, seen),
        taken=snapshot.job.taken,
        world_size=snapshot.job.world_size,
        ranks_seen=seen,
        verdict=verdict_of(conclusion),
        classes=classes,
        problems=(*problems(snapshot, case.roll, case.cohorts), *case.gpus.problems(), *case.deep_looks.problems()),
        waits=waits.edges(conclusion),
        tree=build_tree(traces, classes, options),
        options=options,
        traces=traces,
        sample_count=case.sample_count,
        placements=_placements(snapshot),
        gpus=tuple(case.gpus.uses()),
        locals=differing_locals(found.columns for found in classified),
        earlier_samples=earlier_samples(case, classified, options.all_threads),
        command_template=str(native_stack(snapshot.job, HOST_MARK, PID_MARK)),
        job_id=snapshot.job.id,
        progress=conclusion.counter,
        collectives=waits.collectives(conclusion),
    )


def _coverage(case: Case, seen: RankSet) -> str:
    """Return `512 of 512 ranks on 64 nodes`."""
    world, nodes = case.snapshot.job.world_size, case.snapshot.nodes
    unranked = size(case.cohorts) - len(case.roll.found)
    parts = []
    if seen:
        parts.append(f"{len(seen):,} of {count(world, 'rank')}" if world else count(len(seen), "rank"))
    if unranked > 0:
        processes = count(unranked, "process", "processes")
        parts.append(f"{processes} of unknown rank" if seen else processes)
    who = " and ".join(parts) or "no ranks"
    asked = sum(bool(node.host) for node in nodes)
    if lost := len(case.roll.lost_nodes):
        return f"{who} on {asked - lost:,} of {count(asked, 'node')}"
    return f"{who} on {count(asked, 'node')}" if asked else who


def _placements(snapshot: Snapshot) -> tuple[Placement, ...]:
    placements = []
    for node in sorted(snapshot.nodes, key=lambda node: node.host):
        pid_of = {process.rank: process.pid for process in node.processes if process.rank is not None}
        ranks = tuple(sorted({*pid_of, *node.started}))
        pids = tuple([pid_of.get(rank) or 0 for rank in ranks])
        placements.append(Placement(node.host, ranks, node.reach != "silent", pids))
    return tuple(placements)
