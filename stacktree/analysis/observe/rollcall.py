"""Expected ranks against found ones."""

from __future__ import annotations

from collections import defaultdict

import msgspec

from stacktree.analysis.observe.cohorts import Cohort, who_in
from stacktree.model.ranks import RankSet
from stacktree.model.report import Problem
from stacktree.model.snapshot import Node, Snapshot
from stacktree.model.states import State
from stacktree.util.words import fold_hosts, subject


class RollCall(msgspec.Struct, frozen=True):
    found: RankSet
    vanished: dict[str, RankSet]  # by host: a launcher there started them, and the host shows no such process
    missing: RankSet  # every node of the job answered, and none has them
    unreached: RankSet  # perhaps on a node that gave no stacks
    not_asked: RankSet  # no evidence at all
    lost_nodes: list[Node]
    empty_hosts: list[str]


def call_roll(snapshot: Snapshot, cohorts: list[Cohort]) -> RollCall:
    everyone = who_in(cohorts)
    lost = [node for node in snapshot.nodes if node.reach != "answered" and not node.processes]
    answered = [node for node in snapshot.nodes if node.reach == "answered"]
    absent = RankSet.below(snapshot.job.world_size or 0) - everyone.ranks
    vanished = {node.host: gone for node in answered if (gone := _vanished(node, everyone.ranks))}
    absent -= RankSet.union(vanished.values())
    # A live process of unknown rank may be any of the absent ones.
    anonymous = any(cohort.who.unranked and cohort.state is not State.DEAD for cohort in cohorts)
    all_answered = snapshot.job.whole and len(answered) == len(snapshot.nodes)
    missing = absent if all_answered and not anonymous else RankSet()
    unreached = absent if snapshot.job.whole and lost else RankSet()
    empty = [node.host for node in answered if not node.processes]
    return RollCall(everyone.ranks, vanished, missing, unreached, absent - missing - unreached, lost, empty)


def _vanished(node: Node, found: RankSet) -> RankSet | None:
    here = {process.rank for process in node.processes}
    if here.issuperset(node.started):
        return None
    for process in node.processes:
        if process.rank is None and process.samples and process.samples[-1].view.condition != "zombie":
            return None
    return RankSet(rank for rank in node.started if rank not in found)


def problems(snapshot: Snapshot, roll: RollCall, cohorts: list[Cohort]) -> tuple[Problem, ...]:
    """Every gap in the evidence, each reason once."""
    return (
        *_node_problems(snapshot, roll),
        *_rank_problems(cohorts),
        *_skipped_ranks(snapshot, roll, cohorts),
        *_absences(snapshot, roll),
    )


def _node_problems(snapshot: Snapshot, roll: RollCall) -> list[Problem]:
    hosts = defaultdict(list)
    for node in snapshot.nodes:
        if node.problem or node.reach != "answered":
            hosts[node.problem or "No answer."].append(node.host)
    ranks = roll.unreached if len(hosts) == 1 else RankSet()
    return [Problem(reason, ranks, fold_hosts(names)) for reason, names in sorted(hosts.items())]


def _rank_problems(cohorts: list[Cohort]) -> list[Problem]:
    by_reason = defaultdict(list)
    for cohort in cohorts:
        if cohort.view.problem:
            by_reason[cohort.view.problem].append(cohort)
    return [
        Problem(reason, who_in(some).ranks, fold_hosts(member.host for cohort in some for member in cohort.members))
        for reason, some in sorted(by_reason.items())
    ]


def _absences(snapshot: Snapshot, roll: RollCall) -> list[Problem]:
    found = []
    if roll.vanished:
        reason = "Started by a launcher, but no longer there."
        found.append(Problem(reason, RankSet.union(roll.vanished.values()), fold_hosts(roll.vanished)))
    if roll.missing:
        found.append(Problem("On no node of the job.", roll.missing))
    if unseen := roll.not_asked - snapshot.ranks_on_record():
        reason = "Not in the input." if snapshot.job.origin == "files" else "Not among the processes that were sampled."
        found.append(Problem(reason, unseen))
    return found + [Problem(note) for note in snapshot.notes]


def _skipped_ranks(snapshot: Snapshot, roll: RollCall, cohorts: list[Cohort]) -> list[Problem]:
    """Return the gaps below the highest rank that has a stack. The job has those ranks, even if its size is unknown."""
    if snapshot.job.world_size or not roll.found or any(cohort.who.unranked for cohort in cohorts):
        return []
    highest = roll.found.spans[-1][1]
    skipped = RankSet.below(highest) - roll.found - RankSet.union(roll.vanished.values())
    return [Problem(f"No stack for {subject(skipped)}.", skipped)] if skipped else []
