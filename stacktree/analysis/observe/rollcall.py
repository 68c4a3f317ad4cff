"""Expected ranks against found ones."""

from __future__ import annotations

from collections import defaultdict

import msgspec

from stacktree.analysis.observe.cohorts import Cohort, members_of, who_in
from stacktree.model.ranks import RankSet
from stacktree.model.report import Problem
from stacktree.model.snapshot import Node, Process, Snapshot
from stacktree.model.states import State
from stacktree.util.words import fold_hosts, subject


class RollCall(msgspec.Struct, frozen=True):
    found: RankSet
    vanished: dict[str, RankSet]  # by host: a launcher there started them, and the host shows no such process
    missing: RankSet  # every node of the job answered, and none has them
    unreached: RankSet  # perhaps on a node that gave no stacks
    not_asked: RankSet  # no evidence at all
    lost_nodes: list[Node]  # they did not answer in full, and show no process
    empty_hosts: list[str]  # they answered, and have no process of the job


def take_roll_call(snapshot: Snapshot, cohorts: list[Cohort]) -> RollCall:
    """Return which ranks were found, and what is known of the others."""
    found = who_in(cohorts).ranks
    answered = [node for node in snapshot.nodes if node.reach == "answered"]
    lost = list(filter(_is_lost, snapshot.nodes))
    vanished = _vanished_by_host(answered, found)
    expected = RankSet.below(snapshot.job.world_size or 0)
    absent = expected - found - RankSet.union(vanished.values())

    missing = unreached = RankSet()
    if snapshot.job.whole:
        if lost:
            unreached = absent
        elif len(answered) == len(snapshot.nodes) and not _has_live_unranked(cohorts):
            missing = absent
    return RollCall(
        found=found,
        vanished=vanished,
        missing=missing,
        unreached=unreached,
        not_asked=absent - missing - unreached,
        lost_nodes=lost,
        empty_hosts=[node.host for node in answered if not node.processes],
    )


def _is_lost(node: Node) -> bool:
    return node.reach != "answered" and not node.processes


def _has_live_unranked(cohorts: list[Cohort]) -> bool:
    """Return whether a live process has no known rank. It may be any of the absent ones."""
    return any(cohort.who.unranked and cohort.state is not State.DEAD for cohort in cohorts)


def _vanished_by_host(nodes: list[Node], found: RankSet) -> dict[str, RankSet]:
    vanished = {}
    for node in nodes:
        here = {process.rank for process in node.processes}
        if here.issuperset(node.started) or any(map(_may_be_any_rank, node.processes)):
            continue
        if gone := node.started - found:
            vanished[node.host] = gone
    return vanished


def _may_be_any_rank(process: Process) -> bool:
    if process.rank is not None or not process.samples:
        return False
    return process.samples[-1].view.condition != "zombie"


def problems(snapshot: Snapshot, roll: RollCall, cohorts: list[Cohort]) -> tuple[Problem, ...]:
    """Return every gap in the evidence, each reason once."""
    return (
        *_node_problems(snapshot, roll),
        *_rank_problems(cohorts),
        *_skipped_ranks(snapshot, roll, cohorts),
        *_absences(snapshot, roll),
        *map(Problem, snapshot.notes),
    )


def _node_problems(snapshot: Snapshot, roll: RollCall) -> list[Problem]:
    hosts = defaultdict(list)
    for node in snapshot.nodes:
        if node.problem or node.reach != "answered":
            hosts[node.problem or "No answer."].append(node.host)
    ranks = roll.unreached if len(hosts) == 1 else RankSet()  # with several reasons, whose they are is unknown
    return [Problem(reason, ranks, fold_hosts(names)) for reason, names in sorted(hosts.items())]


def _rank_problems(cohorts: list[Cohort]) -> list[Problem]:
    by_reason = defaultdict(list)
    for cohort in cohorts:
        if cohort.view.problem:
            by_reason[cohort.view.problem].append(cohort)
    found = []
    for reason, affected in sorted(by_reason.items()):
        hosts = fold_hosts(member.host for member in members_of(affected))
        found.append(Problem(reason, who_in(affected).ranks, hosts))
    return found


def _absences(snapshot: Snapshot, roll: RollCall) -> list[Problem]:
    found = []
    if roll.vanished:
        reason = "Started by a launcher, but no longer there."
        found.append(Problem(reason, RankSet.union(roll.vanished.values()), fold_hosts(roll.vanished)))
    if roll.missing:
        found.append(Problem("Not found on any node of the job.", roll.missing))
    if unseen := roll.not_asked - snapshot.ranks_on_record():
        reason = "Not in the input." if snapshot.job.origin == "files" else "Not among the processes that were sampled."
        found.append(Problem(reason, unseen))
    return found


def _skipped_ranks(snapshot: Snapshot, roll: RollCall, cohorts: list[Cohort]) -> list[Problem]:
    """Return the gaps below the highest rank that has a stack. The job has those ranks, even if its size is unknown."""
    if snapshot.job.world_size or not roll.found:
        return []
    if any(cohort.who.unranked for cohort in cohorts):
        return []  # these may fill the gaps
    _, highest = roll.found.spans[-1]
    skipped = RankSet.below(highest) - roll.found - RankSet.union(roll.vanished.values())
    return [Problem(f"No stack for {subject(skipped)}.", skipped)] if skipped else []
