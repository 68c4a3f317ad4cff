"""From a Slurm job's id to one snapshot of all the evidence that it has left."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Iterable, Sequence
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from stacktree.analysis import Rules, analyze
from stacktree.fanout.transports import slurm_nodes
from stacktree.fanout.transports.slurm_client import SlurmClient
from stacktree.fanout.transports.slurm_history import JobRecord, find_record
from stacktree.fanout.transports.slurm_jobs import JobId
from stacktree.flow.job_files import JobFiles
from stacktree.model import snapshot_file
from stacktree.model.errors import NoEvidence, StacktreeError
from stacktree.model.snapshot import Snapshot
from stacktree.readers import read
from stacktree.util.words import count, listing

_SLURM_SECONDS = 30
_LAST_HOUR = 3600
_DID_NOT_FAIL = ("PENDING", "RUNNING", "COMPLETED")

Tell = Callable[[str], None]


class _SavedSnapshot(NamedTuple):
    taken: float
    path: Path
    snapshot: Snapshot


def evidence_of(
    job_id: str, rules: Rules, tell: Tell, cluster: str | None = None, more: Sequence[str] = ()
) -> Snapshot:
    """Return the evidence of the job's last hang, and tell where it was found. `more` are paths to read as well."""
    job = _look_up(JobId.parse(job_id).job, cluster, tell)
    files = JobFiles(job)
    saved = _saved_for(job, files.snapshots)
    _tell_found(files, saved, tell)
    used, others = _choose(job, saved, files, rules)
    try:
        snapshot = _read(job, used, [*others, *more], rules, tell)
    except NoEvidence as error:
        if not saved:
            raise NoEvidence(error.cause, _remedy(job)) from error
        used = _latest_look(saved)
        snapshot = _read(job, used, [], rules, tell)
    _tell_used(used, saved, tell)
    return _named_after(job, snapshot)


def _choose(
    job: JobRecord, saved: list[_SavedSnapshot], files: JobFiles, rules: Rules
) -> tuple[list[_SavedSnapshot], list[Path]]:
    """Return the snapshots, and the logs and dumps, that show the job's last hang."""
    start = job.start or 0
    earlier_runs = [found for found in saved if found.taken < start]
    last_run = saved[len(earlier_runs) :]
    used = [found for found in _latest_look(last_run) if _shows_the_end(found, job, rules)]
    last_run_is_healthy = not used and job.state in _DID_NOT_FAIL
    if earlier_runs and last_run_is_healthy:  # it hung and was requeued
        return _latest_look(earlier_runs), []
    return used, [*files.logs, *files.dumps]


def _look_up(job_id: str, cluster: str | None, tell: Tell) -> JobRecord:
    client = SlurmClient(_SLURM_SECONDS, cluster)
    try:
        client.ask("scontrol", "--version")
    except StacktreeError as error:
        tell(f"{error.cause} Looking for files with {job_id} in their names, in this folder.")
        return JobRecord(job_id, job_id)
    job = find_record(client, job_id)
    if job is None:
        tell(f"Slurm knows no job {job_id}. Looking for files with {job_id} in their names, in this folder.")
        return JobRecord(job_id, job_id)
    tell(_history(job))
    return job


def _history(job: JobRecord) -> str:
    name = f"Job {job.id} ({job.name})"
    if not job.start or not job.nodes:
        return f"{name} is {job.state}."
    if not job.end:
        return f"{name} has been on {job.nodes} since {_local_time(job.start)}. It is {job.state}."
    return (
        f"{name} ran on {job.nodes} from {_local_time(job.start)} to {_local_time(job.end)}. It ended as {job.state}."
    )


def _saved_for(job: JobRecord, paths: list[Path]) -> list[_SavedSnapshot]:
    """Return the snapshots that were taken of this job, oldest first."""
    saved = []
    for path in paths:
        try:
            snapshot = snapshot_file.load(path)
            found = _SavedSnapshot(_timestamp(snapshot.job.taken), path, snapshot)
        except (StacktreeError, ValueError):  # damaged, or made from files
            continue
        if _belongs_to(job, found):
            saved.append(found)
    return sorted(saved, key=lambda found: found.taken)


def _belongs_to(job: JobRecord, found: _SavedSnapshot) -> bool:
    """Return whether the snapshot is of this job.

    One that was taken by pid or by host has no job id. It is known by its time and its hosts.
    """
    sampled = found.snapshot.job
    if sampled.slurm_id:
        return job.id == sampled.id.partition("+")[0] or job.raw_id == sampled.slurm_id
    if not _was_running_at(job, found.taken):
        return False
    hosts = _short_names(node.host for node in found.snapshot.nodes)
    return bool(hosts) and hosts <= _short_names(slurm_nodes.expand(job.nodes))


def _was_running_at(job: JobRecord, moment: float) -> bool:
    if not job.start:
        return False
    return job.start <= moment <= _end_or_now(job)


def _end_or_now(job: JobRecord) -> float:
    return job.end or time.time()


def _short_names(hosts: Iterable[str]) -> set[str]:
    return {host.partition(".")[0] for host in hosts}


def _latest_look(saved: list[_SavedSnapshot]) -> list[_SavedSnapshot]:
    """Return the latest snapshot. `run` saves one on each node, so those of the job's other nodes come with it."""
    if not saved or saved[-1].snapshot.job.whole:
        return saved[-1:]
    latest = saved[-1]
    same_name = [found for found in saved if found.snapshot.job.name == latest.snapshot.job.name]
    return [found for found in same_name if found.taken > latest.taken - _LAST_HOUR]


def _shows_the_end(found: _SavedSnapshot, job: JobRecord, rules: Rules) -> bool:
    """Return whether the snapshot is worth using. Stacks of the healthy job would outweigh the log of its hang."""
    status = analyze(found.snapshot, rules).verdict.status
    if status == "hung":
        return True
    is_recent = found.taken > _end_or_now(job) - _LAST_HOUR
    return is_recent and status != "progressing"


def _read(job: JobRecord, saved: list[_SavedSnapshot], others: list[Path | str], rules: Rules, tell: Tell) -> Snapshot:
    if not saved and not others:
        raise NoEvidence(f"Found no log, snapshot or Flight Recorder dump of job {job.id}.")
    snapshots = [found.path for found in saved]
    return read([*snapshots, *others], tell, rules.lines)


def _remedy(job: JobRecord) -> str:
    if job.state == "RUNNING":
        return f"The job still runs, so sample it: stacktree attach --job {job.id}"
    return f"If its files are elsewhere, add them: stacktree report --job {job.id} PATH"


def _named_after(job: JobRecord, snapshot: Snapshot) -> Snapshot:
    """Return the snapshot under the job's name. Its processes may be gone, so no advice may lead to them."""
    about = snapshot.job
    if not about.slurm_id:
        about = replace(about, name=f"job {job.id}", id=job.id, label=job.id)
    if not _still_runs(job, about.taken):
        about = replace(about, target=None)
    return replace(snapshot, job=about)


def _still_runs(job: JobRecord, taken: str) -> bool:
    """Return whether the run that was sampled at this time is the one that runs now."""
    if job.state != "RUNNING" or not taken:
        return False
    return _timestamp(taken) >= (job.start or 0)


def _timestamp(text: str) -> float:
    return datetime.fromisoformat(text).timestamp()


def _tell_found(files: JobFiles, saved: list[_SavedSnapshot], tell: Tell) -> None:
    snapshots = [found.path.parent for found in saved]
    for noun, paths in (("log", files.logs), ("snapshot", snapshots), ("Flight Recorder dump", files.dumps)):
        if paths:
            tell(f"Found {count(len(paths), noun)}: {_listed(paths)}")
    if files.doubtful:
        tell(f"Ignored {_listed(files.doubtful)}, which may be from another job. To use such a file, add its path.")
    for folder in files.unfinished:
        tell(f"{folder} is too large to search in full. If a file is missing, add its path.")


def _tell_used(used: list[_SavedSnapshot], saved: list[_SavedSnapshot], tell: Tell) -> None:
    if len(used) == len(saved):
        return
    if used:
        tell(f"Using the snapshot of {_local_time(used[-1].taken)}. For the others, use `stacktree compare`.")
    else:
        tell("No snapshot shows the job's last hang, so none is used.")


def _listed(paths: list[Path]) -> str:
    here = f"{Path.cwd()}{os.sep}"
    return listing([str(path).removeprefix(here) for path in paths])


def _local_time(seconds: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M", time.localtime(seconds))
