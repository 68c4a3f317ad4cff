"""What part a process plays in Ray. Titles tell the daemons and the actors, and open log files tell the job."""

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


class Part(NamedTuple):
    kind: Literal["daemon", "driver", "worker"]
    job: str = ""  # the cluster's session and the job's id, which are the same on every node
    actor: str = ""  # a worker's class, or the function of its task


def part_of(stat: proc.Stat, argv: Sequence[str], has_library: bool) -> Part | None:
    """Return the process's part, or None if it has none. `has_library`: it may have loaded Ray's."""
    if stat.forked:  # a loader worker has the title and the files of its parent
        return None
    command = " ".join(argv)
    title = _TITLE.match(command)
    if stat.name in _DAEMON_NAMES or _DAEMON_COMMAND.match(command) or (title and _SERVICE.fullmatch(title[1])):
        return Part("daemon")
    log = _core_log(stat.pid) if has_library else None
    if log and log["job"]:
        return Part("driver", f"{log['session']}:{log['job']}")
    if log:
        return Part("worker", f"{log['session']}:{_job_of_worker(stat.pid)}", title[1] if title else "worker")
    return Part("worker", _UNKNOWN_JOB, title[1]) if title else None


def _core_log(pid: int) -> re.Match[str] | None:
    for number in proc.numbered(f"/proc/{pid}/fd"):
        if log := _CORE_LOG.fullmatch(proc.link(f"/proc/{pid}/fd/{number}")):
            return log
    return None


def _job_of_worker(pid: int) -> str:
    """A worker that was started ahead of need writes its job's id to its output with its first task."""
    path = f"/proc/{pid}/fd/1"
    output = _WORKER_OUTPUT.fullmatch(proc.link(path))
    if not output:
        return _UNKNOWN_JOB
    if output["job"] != _NO_JOB_YET:
        return output["job"]
    line = _JOB_LINE.search(proc.read(path, 1 << 16))
    return line[1] if line else _NO_JOB_YET
