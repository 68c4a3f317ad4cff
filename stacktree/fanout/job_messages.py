"""What the user is told about the choice of a job: which processes were left out, or why none was found."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from stacktree.fanout.job_selection import Candidate
from stacktree.fanout.transports.base import Transport
from stacktree.model.errors import StacktreeError
from stacktree.util.words import brief_hosts

MAX_NOTES = 10  # of each kind


def notes_on_choice(transport: Transport, chosen: Candidate, others: list[Candidate]) -> Iterator[str]:
    for other in others[:MAX_NOTES]:
        yield _note_on_other_job(transport, other, chosen)
    if len(others) > MAX_NOTES:
        yield f"{len(others) - MAX_NOTES:,} more groups of processes are not shown."
    for sibling in chosen.siblings[:MAX_NOTES]:
        yield _note_on_ray_sibling(sibling)
    if chosen.unnumbered:
        yield "Some processes are shown by pid. Their launcher's numbers are not ranks of the whole job."


def _note_on_other_job(transport: Transport, other: Candidate, chosen: Candidate) -> str:
    what = f"ranks {other.ranks.brief()}" if other.ranks else "Python processes of unknown rank"
    job = transport.job(other.steps, alone=False)
    if job.slurm_id and set(other.steps).isdisjoint(chosen.steps):
        return f"Not shown: {job.name}, with {what}. Attach to it with {job.again}."
    host, pid, label = other.example
    remedy = "Choose it with --match."
    if job.slurm_id:
        remedy = "To see it, attach on that host with --pid and the pid of its launcher."
    return f"Not shown: another job, with {what}, for example pid {pid} on {host} (`{label}`). {remedy}"


def _note_on_ray_sibling(sibling: Candidate) -> str:
    note = f"Not analysed: another group of this Ray job, with ranks {sibling.ranks.brief()}."
    actor = min(group.actor for group in sibling.groups)
    if actor:
        note += f" Choose it with --match ray::{actor}."
    return note


def no_rank_error(transport: Transport, problems: Mapping[str, str], found: list[Candidate]) -> StacktreeError:
    """Return the error for a job without ranks. `problems` are by host; `found` are the jobs in other steps."""
    wanted = transport.wanted_step
    job = transport.job([wanted] if wanted else [], alone=not wanted)
    if problems:
        host = min(problems)
        more = f" (and {len(problems) - 1:,} more nodes)" if len(problems) > 1 else ""
        what = f"any rank of {job.name}" if job.id else "any rank"  # other jobs are named after their hosts
        return StacktreeError(f"Could not sample {what}. {host}{more}: {problems[host].rstrip('.')}.")

    remedy = "Check that the ranks have started and are still running."
    if found:
        remedy = f"Try {transport.job(found[0].steps, alone=False).again}."
    selection = transport.selection()
    if "match" not in selection:
        return StacktreeError(f"Found no Python process in {job.name}.", remedy)
    place = f"in {job.name}" if job.id else f"on {brief_hosts(transport.hosts)}"
    which = f"that matches {selection['match']!r}" if selection["match"] else "of yours"
    return StacktreeError(f"Found no Python process {which} {place}.", remedy)
