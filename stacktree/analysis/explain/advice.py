"""What to do next. A step is a sentence or a shell command."""

from __future__ import annotations

import shlex
from itertools import pairwise

from stacktree.analysis.observe.case import LONG_WINDOW, Case, Finding
from stacktree.analysis.observe.cohorts import Member
from stacktree.analysis.observe.helpers import awaited
from stacktree.model.depth import NOT_PYTHON
from stacktree.model.report import Kind
from stacktree.model.snapshot import Job

_BY_KIND: dict[Kind, str] = {
    "mismatch": "Make every rank run the same collectives in the same order: look for a branch or a loop count that "
    "depends on the rank or its data.",
    "deadlock": "Order the sends and receives so that each has its partner, or post them together "
    "(batch_isend_irecv, Sendrecv).",
    "dead-rank": "Read the end of that rank's log, and the host's kernel log (dmesg) for an out-of-memory kill.",
    "exiting": "Read that rank's log for an exception. It may not be printed until shutdown ends.",
    "rendezvous": "Check that every rank starts, with the same MASTER_ADDR, MASTER_PORT and WORLD_SIZE.",
    "unreachable": "Check the node's console or ask its administrator; its ranks cannot be read from here.",
    "all-blocked": "Check the file system, server or lock that this line uses.",
    "all-waiting": "To tell a mismatch from a fault of the network or a GPU, add the ranks' Flight Recorder dumps: "
    "stacktree report SNAPSHOT DUMPS.",
}
_WITHOUT_TORCH = "Check that every rank passes the same communicator, root and count. --native shows MPI's own frames."


def next_steps(case: Case, finding: Finding, bad_hosts: str) -> tuple[str, ...]:
    job = case.snapshot.job
    steps = [*_on_the_suspect(case, finding), *finding.advice]
    if finding.status in ("unknown", "stalled") and job.again and case.window < LONG_WINDOW:
        longer = f"stacktree attach {job.again} --samples 5 --interval {LONG_WINDOW / 4 + 1:.0f}"
        steps.insert(0 if finding.confidence == "low" else len(steps), longer)
    if not case.depths and job.again and finding.status != "progressing":
        steps = _with_deeper_flags(case, finding, steps)
    # A rank that is late for the rendezvous has started well enough.
    if not finding.advice and finding.kind in _BY_KIND and not (finding.kind == "rendezvous" and finding.suspects):
        steps.append(_WITHOUT_TORCH if finding.kind == "all-waiting" and _in_mpi(case) else _BY_KIND[finding.kind])
    if bad_hosts:
        flag = f" with --exclude={shlex.quote(bad_hosts)}" if job.slurm_id else f" without {bad_hosts}"
        steps.append(f"To rule out the hardware, run the job again{flag}")
    return tuple(steps)


def _in_mpi(case: Case) -> bool:
    """torch.distributed's calls have frames in its library. A call that the user's own line ends in is mpi4py's."""
    threads = (group.thread for group in case.groups if group.state == "collective" and group.thread.frames)
    return any(not case.reader.locate(thread.frames[-1]).library for thread in threads)


def _with_deeper_flags(case: Case, finding: Finding, steps: list[str]) -> list[str]:
    again = case.snapshot.job.again
    if any(group.view.problem == NOT_PYTHON for group in case.groups):
        return [f"stacktree attach {again} --gdb", *steps]
    on_gpus = any(group.first.process.gpu_runtime for group in case.groups)
    undecided = finding.confidence == "low" and not case.snapshot.ledger.entries
    return [*steps, f"stacktree attach {again} --ras --native"] if on_gpus and undecided else steps


def look_deeper(job: Job, host: str, pid: int | None) -> str:
    return _on_host(job, host, ["py-spy", "dump", "--native", "--pid", str(pid)]) if pid and job.again else ""


def _on_the_suspect(case: Case, finding: Finding) -> list[str]:
    job = case.snapshot.job
    if not finding.suspects or not job.again or finding.kind in ("mismatch", "deadlock", "gpu-fault"):
        return []
    member = min(finding.suspects, key=Member.order)
    group = next(group for group in case.groups if any(each is member for each in group.members))
    pid = member.process.pid
    if group.state == "stopped":
        return [_on_host(job, member.host, ["kill", "-CONT", str(pid)])]
    if group.state == "traced":
        return [_on_host(job, member.host, ["grep", "TracerPid", f"/proc/{pid}/status"])]
    if group.activity.block == "disk-wait":  # a pausing dump would hang on it
        return [_on_host(job, member.host, ["ls", "-l", f"/proc/{pid}/fd"])]
    if group.stance == "out":
        return []
    if group.view.problem and not group.thread.frames:  # py-spy has just failed on it
        return [] if case.depths else [f"stacktree attach {job.again} --gdb"]
    child = next((helper.pid for helper in awaited(case, group, member) if helper.glimpse.thread.frames), None)
    if not child and any(each.kind == "native" for each in case.depths.stack(group, member)):
        return []
    return [look_deeper(job, member.host, child or pid)] if pid else []


def _on_host(job: Job, host: str, command: list[str]) -> str:
    """The way that the user came: a site that needed --via or --exec may allow no other."""
    flags = dict(pairwise(_words(job.again)))
    if "--exec" in flags:
        return shlex.join([*(word.replace("{host}", host) for word in _words(flags["--exec"])), *command])
    if job.slurm_id and flags.get("--via") != "ssh":
        # A step inherits the job's request for GPUs, which one node may be unable to meet.
        step = ["--overlap", "--gres=none", "-N1", "-n1", "-w", host]
        return shlex.join(["srun", "--jobid", job.slurm_id, *step, *command])
    return shlex.join(command if job.origin == "local" else ["ssh", host, *command])


def _words(line: str) -> list[str]:
    try:
        return shlex.split(line)
    except ValueError:  # only in a snapshot that was edited
        return []
