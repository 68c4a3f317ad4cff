"""A process's role in Ray. Titles tell the daemons and the actors, and open log files tell the job."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Literal, NamedTuple

from stacktree.agent import proc

RAYLET = "raylet"
IDLE = "IDLE"  # the title of a worker that holds no actor and runs no task
_DAEMON_NAMES = (RAYLET, "gcs_server")
_DAEMON_COMMAND = re.compile(
    r"ray-dashboard|\S*python\S* (-u )?"
    r"(\S*/ray (start|symmetric-run|job)\b|\S*/ray/(autoscaler|dashboard|_private)/|-m ray\.(util\.client|scripts)\.)"
)
# The agents, and the actors that Ray Train, Data, Serve and Jobs keep for themselves.
_SERVICE = re.compile(
    r"DashboardAgent|RuntimeEnvAgent|(IDLE|SPILL|RESTORE|DELETE)_\w+|JobSupervisor|ServeController|ProxyActor"
    r"|TrainController|TrainStateActor|SynchronizationActor|PlacementGroupCleaner|PreemptionWatcher|DatasetManager"
    r"|BackendExecutor|AutoscalingRequester|ActorLocationTracker|_(Stats|Queue|AutoscalingCoordinator)Actor"
)
_TITLE = re.compile(r"ray::([^.\s(]{1,80})")
_CORE_LOG = re.compile(r".*/(?P<session>session_[^/]{1,60})/logs/python-core-(?:driver-(?P<job>\w{8})|worker-)[^/]*")
_WORKER_OUTPUT = re.compile(r".*/logs/worker-\w+-(?P<job>\w{8})-\d+\.out")
_JOB_LINE = re.compile(r"^:job_id:(\w{8})", re.MULTILINE)
_NO_JOB_YET = "ffffffff"
_UNKNOWN_JOB = "unknown"


class RayRole(NamedTuple):
    kind: Literal["daemon", "driver", "worker"]
    job: str = ""  # the cluster's session and the job's id, which are the same on every node
    actor: str = ""  # a worker's class, or the function of its task


def role_of(stat: proc.Stat, argv: Sequence[str], has_library: bool) -> RayRole | None:
    """Return the process's role, or None if it has none. `has_library`: it may have loaded Ray's."""
    if stat.forked:  # a loader worker has the title and the files of its parent
        return None
    command = " ".join(argv)
    title = _TITLE.match(command)
    actor = title[1] if title else ""
    if _is_daemon(stat.name, command) or _SERVICE.fullmatch(actor):
        return RayRole("daemon")
    log = _core_log(stat.pid) if has_library else None
    if log is None:
        return RayRole("worker", _UNKNOWN_JOB, actor) if actor else None
    if log["job"]:
        return RayRole("driver", f"{log['session']}:{log['job']}")
    return RayRole("worker", f"{log['session']}:{_job_of_worker(stat.pid)}", actor or "worker")


def _is_daemon(name: str, command: str) -> bool:
    return name in _DAEMON_NAMES or bool(_DAEMON_COMMAND.match(command))


def _core_log(pid: int) -> re.Match[str] | None:
    for path in proc.descriptor_paths(pid):
        if log := _CORE_LOG.fullmatch(proc.link(path)):
            return log
    return None


def _job_of_worker(pid: int) -> str:
    """Return the id of the worker's job, from the name of its output file.

    A worker that was started ahead of need writes the id into that file instead, with its first task.
    """
    path = f"/proc/{pid}/fd/1"
    output = _WORKER_OUTPUT.fullmatch(proc.link(path))
    if not output:
        return _UNKNOWN_JOB
    if output["job"] != _NO_JOB_YET:
        return output["job"]
    line = _JOB_LINE.search(proc.read(path, 1 << 16))
    return line[1] if line else _NO_JOB_YET
