"""From a Slurm job's id to one snapshot of all the evidence that it has left."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Sequence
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


class _Saved(NamedTuple):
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
    earlier_runs = [found for found in saved if found.taken < (job.start or 0)]
    last_run = saved[len(earlier_runs) :]
    used = [found for found in _latest_look(last_run) if _shows_the_end(found, job, rules)]
    others = [*files.logs, *files.dumps]
    if earlier_runs and not used and job.state in _DID_NOT_FAIL:  # it hung, was requeued, and is well since
        used, others = _latest_look(earlier_runs), []
    try:
        snapshot = _read(job, used, [*others, *more], rules, tell)
    except NoEvidence as error:
        if not saved:
            raise NoEvidence(error.cause, _remedy(job)) from error
        used = _latest_look(saved)
        snapshot = _read(job, used, [], rules, tell)
    _tell_used(used, saved, tell)
    return _as_of(job, snapshot)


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
        return f"{name} has been on {job.nodes} since {_clock(job.start)}. It is {job.state}."
    return f"{name} ran on {job.nodes} from {_clock(job.start)} to {_clock(job.end)}. It ended as {job.state}."


def _saved_for(job: JobRecord, paths: list[Path]) -> list[_Saved]:
    """Return the snapshots that were taken of this job, oldest first."""
    saved = []
    for path in paths:
        try:
            snapshot = snapshot_file.load(path)
            found = _Saved(_taken(snapshot.job.taken), path, snapshot)
        except (StacktreeError, ValueError):  # damaged, or made from files
            continue
        if _is_of(job, found):
            saved.append(found)
    return sorted(saved, key=lambda found: found.taken)


def _is_of(job: JobRecord, found: _Saved) -> bool:
    """A snapshot that was taken by pid or by host has no job id. It is known by its time and its hosts."""
    sampled = found.snapshot.job
    if sampled.slurm_id:
        return job.id == sampled.id.partition("+")[0] or job.raw_id == sampled.slurm_id
    if not job.start or not job.start <= found.taken <= (job.end or time.time()):
        return False
    hosts = {node.host.partition(".")[0] for node in found.snapshot.nodes}
    return bool(hosts) and hosts <= {host.partition(".")[0] for host in slurm_nodes.expand(job.nodes)}


def _latest_look(saved: list[_Saved]) -> list[_Saved]:
    """Return the latest snapshot. `run` saves one on each node, so those of the job's other nodes come with it."""
    if not saved or saved[-1].snapshot.job.whole:
        return saved[-1:]
    latest = saved[-1]
    same_name = [found for found in saved if found.snapshot.job.name == latest.snapshot.job.name]
    return [found for found in same_name if found.taken > latest.taken - _LAST_HOUR]


def _shows_the_end(found: _Saved, job: JobRecord, rules: Rules) -> bool:
    """Stacks from a time when the job was well would outweigh the log of its hang."""
    status = analyze(found.snapshot, rules).verdict.status
    is_recent = found.taken > (job.end or time.time()) - _LAST_HOUR
    return status == "hung" or (is_recent and status != "progressing")


def _read(job: JobRecord, saved: list[_Saved], others: list[Path | str], rules: Rules, tell: Tell) -> Snapshot:
    if not saved and not others:
        raise NoEvidence(f"Found no log, snapshot or Flight Recorder dump of job {job.id}.")
    return read([*(found.path for found in saved), *others], tell, rules.lines)


def _remedy(job: JobRecord) -> str:
    if job.state == "RUNNING":
        return f"The job still runs, so sample it: stacktree attach --job {job.id}"
    return f"If its files are elsewhere, add them: stacktree report --job {job.id} PATH"


def _as_of(job: JobRecord, snapshot: Snapshot) -> Snapshot:
    """Return the snapshot under the job's name. Its processes may be gone, so no advice may lead to them."""
    about = snapshot.job
    if not about.slurm_id:
        about = replace(about, name=f"job {job.id}", id=job.id, label=job.id)
    is_still_there = job.state == "RUNNING" and about.taken and _taken(about.taken) >= (job.start or 0)
    if not is_still_there:
        about = replace(about, target=None)
    return replace(snapshot, job=about)


def _taken(text: str) -> float:
    return datetime.fromisoformat(text).timestamp()


def _tell_found(files: JobFiles, saved: list[_Saved], tell: Tell) -> None:
    snapshots = [found.path.parent for found in saved]
    for noun, paths in (("log", files.logs), ("snapshot", snapshots), ("Flight Recorder dump", files.dumps)):
        if paths:
            tell(f"Found {count(len(paths), noun)}: {_listed(paths)}")
    if files.doubtful:
        tell(f"Left out {_listed(files.doubtful)}: another job may have written there. To use a file, add its path.")
    for folder in files.unfinished:
        tell(f"{folder} is too large to search in full. If a file is missing, add its path.")


def _tell_used(used: list[_Saved], saved: list[_Saved], tell: Tell) -> None:
    if len(used) == len(saved):
        return
    if used:
        tell(f"Using the snapshot of {_clock(used[-1].taken)}. For the others, use `stacktree compare`.")
    else:
        tell("No snapshot shows the job's last hang, so none is used.")


def _listed(paths: list[Path]) -> str:
    here = f"{Path.cwd()}{os.sep}"
    return listing([str(path).removeprefix(here) for path in paths])


def _clock(seconds: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M", time.localtime(seconds))
