"""Which processes of a Ray job are judged.

One job can hold several groups of ranks, each with its own rank 0, besides its driver and actors that have no rank.
One group is judged. The rest are its companions, which its ranks may be waiting for.
"""

from __future__ import annotations

from collections import defaultdict

from stacktree.fanout.job_selection import Candidate, Tally, candidates, likelihood
from stacktree.fanout.wire import JobKey
from stacktree.model.ranks import RankSet

Groups = dict[JobKey, Tally]


def jobs_among(tallies: Groups) -> list[Candidate]:
    """Return the jobs that the user may mean, the likeliest first. Each Ray job is one of them."""
    rankless, rest = _split_off_rankless(tallies)
    jobs: list[Candidate] = []
    by_ray_job: dict[str, Candidate] = {}
    for candidate in sorted(candidates(rest), key=_urgency, reverse=True):
        ray_jobs = _ray_jobs_of(candidate)
        if ray_jobs and ray_jobs[0] in by_ray_job:
            judged = by_ray_job[ray_jobs[0]]
            judged.companions |= candidate.groups
            judged.siblings.append(candidate)
        else:
            by_ray_job |= dict.fromkeys(ray_jobs, candidate)
            jobs.append(candidate)
    for ray_job, groups in rankless.items():
        if ray_job in by_ray_job:
            _add_rankless(by_ray_job[ray_job], groups)
        else:
            jobs.append(_without_ranks(groups))
    asked = [job for job in jobs if _is_asked(job.groups | job.companions)]
    return sorted(asked, key=likelihood, reverse=True)


def _split_off_rankless(tallies: Groups) -> tuple[dict[str, Groups], Groups]:
    """Return Ray's groups that have no ranks, by Ray job, and all other groups."""
    rankless: dict[str, Groups] = defaultdict(dict)
    rest = {}
    for group, tally in tallies.items():
        if group.ray_job and not tally.ranks:
            rankless[group.ray_job][group] = tally
        else:
            rest[group] = tally
    return rankless, rest


def _ray_jobs_of(candidate: Candidate) -> list[str]:
    return sorted({group.ray_job for group in candidate.groups if group.ray_job})


def _urgency(candidate: Candidate) -> tuple[bool, bool, int]:
    """Return a key that is greatest for the group to judge. One whose actors are all idle holds nothing up."""
    in_task = any(tally.in_task for tally in candidate.groups.values())
    return _is_asked(candidate.groups), in_task, len(candidate.ranks)


def _is_asked(groups: Groups) -> bool:
    return any(tally.asked for tally in groups.values())


def _add_rankless(job: Candidate, groups: Groups) -> None:
    """Add groups without ranks to their job, most as companions.

    While ranks are missing, an actor of the ranks' class is judged with them: it may not have joined yet.
    """
    lacks_ranks = len(job.ranks) < (job.world or 0)
    actor_classes = {group.actor for group in job.groups if group.actor}
    for group, tally in groups.items():
        if lacks_ranks and group.actor in actor_classes:
            job.groups[group] = tally
        else:
            job.companions[group] = tally


def _without_ranks(groups: Groups) -> Candidate:
    """Return a job in which the workers are judged, or the driver if it has none."""
    workers = {group: tally for group, tally in groups.items() if group.actor}
    judged = workers or groups
    companions = {group: tally for group, tally in groups.items() if group not in judged}
    example = min(tally.example for tally in judged.values())
    pythons = sum(tally.pythons for tally in groups.values())
    return Candidate(judged, RankSet(), example, pythons, companions=companions)
