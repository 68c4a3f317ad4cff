"""Which processes of this node belong to the job."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence

from stacktree.agent import proc
from stacktree.agent.discover import environment
from stacktree.agent.parallel import gather

_STEP_DAEMON = re.compile(r"slurmstepd: \[(?P<job>\d+)\.(?P<step>\w+)")
_STEP_CGROUP = re.compile(r"/(?P<job>[^/\n]+)/step_(?P<step>\w+)")


def machine_id() -> str:
    """Return what two agents share if they see the same processes, or "" if that cannot be told."""
    boot = proc.read("/proc/sys/kernel/random/boot_id").strip()
    namespace = proc.link("/proc/self/ns/pid")
    if not boot or not namespace:
        return ""
    return f"{os.uname().nodename} {boot} {namespace} {os.getuid()}"


def by_pid(table: proc.ProcessTable, pids: Sequence[int]) -> dict[int, str]:
    """Return the roots of the selection, each with its Slurm step, which here is none."""
    children = [child for pid in pids for child in table.children[pid]]
    possible_roots = table.stats.keys() - table.family(children)
    return {pid: "" for pid in pids if pid in possible_roots}


def by_slurm_job(table: proc.ProcessTable, job_ids: Sequence[str], seconds: float) -> dict[int, str]:
    """Return the roots of the selection, each with its step. Ranks that came in over ssh are in step `extern`."""
    daemons = [pid for pid, stat in table.stats.items() if stat.name == "slurmstepd"]
    roots = {}
    settled = set(daemons)  # we know whether these are the job's
    for daemon in daemons:
        title = _STEP_DAEMON.match(" ".join(proc.command_line(daemon)))
        if not title or title["step"] == "extern":
            continue
        settled.update(table.family([daemon]))
        if title["job"] in job_ids:
            roots.update(dict.fromkeys(table.children[daemon], title["step"]))
    rest = [pid for pid in table.stats if pid not in settled]
    return roots | _roots_outside_steps(table, rest, job_ids, seconds)


def _roots_outside_steps(
    table: proc.ProcessTable, pids: list[int], job_ids: Sequence[str], seconds: float
) -> dict[int, str]:
    """Return the job's roots among processes that descend from no step's daemon, by their cgroup or environment."""
    folders = _job_cgroups(job_ids)
    steps = gather(lambda pid: _step_of(pid, job_ids, folders), list(filter(is_mine, pids)), seconds)
    in_job = [pid for pid in pids if steps.get(pid)]
    return {pid: steps[pid] for pid in by_pid(table, in_job)}


def with_descendants(table: proc.ProcessTable, roots: dict[int, str]) -> dict[int, str]:
    """Return every process of the selection, each with its step."""
    return {pid: step for root, step in roots.items() for pid in table.family([root])}


def is_mine(pid: int) -> bool:
    """Return whether the process is the user's. To root, every process is."""
    try:
        return os.getuid() in (0, os.stat(f"/proc/{pid}").st_uid)
    except OSError:
        return False


def _job_cgroups(job_ids: Sequence[str]) -> set[str]:
    """Return the names that the job's cgroup may have. From Slurm 26.05 it has no job id, but our own is inside."""
    folders = {f"job_{job}" for job in job_ids}
    own = _STEP_CGROUP.search(proc.read("/proc/self/cgroup"))
    if own and os.environ.get("SLURM_JOB_ID") in job_ids:
        folders.add(own["job"])
    return folders


def _step_of(pid: int, job_ids: Sequence[str], folders: set[str]) -> str:
    """Return the process's step, or "" if it is not the job's."""
    cgroup = _STEP_CGROUP.search(proc.read(f"/proc/{pid}/cgroup"))
    if cgroup and cgroup["step"] != "extern":
        if cgroup["job"] in folders:
            return cgroup["step"]
        if cgroup["job"].startswith("job_"):
            return ""
    env = environment.initial(pid)
    if env.get("SLURM_JOB_ID") not in job_ids:
        return ""
    return env.get("SLURM_STEP_ID", "extern")
