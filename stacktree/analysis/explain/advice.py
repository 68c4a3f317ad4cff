"""What to do next. A step is a sentence or a shell command."""

from __future__ import annotations

import shlex

from stacktree.analysis.explain import timeouts
from stacktree.analysis.explain.commands import attach_again, native_stack, on_host
from stacktree.analysis.explain.conclusion import Conclusion
from stacktree.analysis.facts.certainty import OWN_DEVICE, POLLS
from stacktree.analysis.observe.case import Case
from stacktree.analysis.observe.cohorts import Cohort, PlacedProcess
from stacktree.analysis.observe.helpers import Helper, awaited
from stacktree.analysis.solve.status import LONG_WAIT
from stacktree.model.depth import NOT_PYTHON
from stacktree.model.report import Kind
from stacktree.model.snapshot import Job
from stacktree.model.states import State
from stacktree.model.steps import Unbroken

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
_FORM_SUBGROUPS = frozenset({"new_group", "new_subgroups", "new_subgroups_by_enumeration", "split_group"})
_EVERY_GROUP = "Make every rank create every group, in the same order, even the groups that it is not in."
_SAME_TASKS = "Make the driver call every actor of the group, and check that no task has raised or returned early."
_WHAT_IS_POLLED = "Find what most of the ranks are polling for, and which rank should provide it."
_CHECK_HARDWARE = "If it stays so, check the network and the GPUs: stacktree check collectives, stacktree check gpu."
_CHECK_OWN_DEVICE = "Read the suspect's log for a CUDA error, and its host's kernel log for Xid errors (dmesg)."
_NEXT_TIME = "To get stacks before a timeout ends the job, run it under stacktree watch or stacktree run --stall."
_WITHOUT_TORCH = "Check that every rank passes the same communicator, root and count. --native shows MPI's own frames."


def next_steps(conclusion: Conclusion, bad_hosts: str) -> tuple[str, ...]:
    """Return the commands that look closer at the job, then the remedies."""
    job = conclusion.case.snapshot.job
    steps = _closer_looks(conclusion) if job.target else []
    steps += _remedies(conclusion)
    if bad_hosts:
        without = f"with --exclude={shlex.quote(bad_hosts)}" if job.slurm_id else f"without {bad_hosts}"
        steps.append(Unbroken(f"To rule out the hardware, run the job again {without}"))
    return tuple(steps)


def _closer_looks(conclusion: Conclusion) -> list[str]:
    case = conclusion.case
    steps = _on_the_suspect(case, conclusion)
    if _needs_a_longer_look(conclusion):
        longer = attach_again(case.snapshot.job, "--patience", f"{LONG_WAIT:.0f}s")
        if conclusion.confidence == "low":
            steps.insert(0, longer)
        else:
            steps.append(longer)
    if case.deep_looks or conclusion.status == "progressing":
        return steps
    return _with_deeper_flags(case, conclusion, steps)


def _needs_a_longer_look(conclusion: Conclusion) -> bool:
    case = conclusion.case
    if conclusion.status not in ("unknown", "stalled") or case.window >= LONG_WAIT:
        return False
    return any(cohort.thread.frames for cohort in case.cohorts)


def _remedies(conclusion: Conclusion) -> list[str]:
    case, fault, kind = conclusion.case, conclusion.solution.fault, conclusion.kind
    if fault and fault.advice:
        return list(fault.advice)
    if kind == "rendezvous":
        return _for_a_rendezvous(conclusion)
    if kind == "straggler" and conclusion.ends_at_idle_ranks:
        return [_SAME_TASKS] if conclusion.facts.waits else []
    special = _special_remedy(conclusion)
    if special:
        return [special]
    return timeouts.advice(case, kind) or _usual_remedies(case, kind)


def _for_a_rendezvous(conclusion: Conclusion) -> list[str]:
    operations = {cohort.activity.operation for cohort in conclusion.case.cohorts}
    if operations and operations <= _FORM_SUBGROUPS:
        return [_EVERY_GROUP]
    if conclusion.suspects:
        return []  # a rank that is late for the rendezvous has started well enough
    return [_BY_KIND["rendezvous"]]


def _special_remedy(conclusion: Conclusion) -> str:
    """Return the remedy for a case in which that of its kind would mislead, or ""."""
    if conclusion.kind == "mismatch" and conclusion.an_end_has(POLLS):
        return _WHAT_IS_POLLED
    if conclusion.kind == "all-waiting":
        if _in_mpi(conclusion.case):
            return _WITHOUT_TORCH
        if not all(wait.is_open for wait in conclusion.solution.unexplained):
            return _CHECK_HARDWARE
    if conclusion.an_end_has(OWN_DEVICE):
        return _CHECK_OWN_DEVICE
    return ""


def _usual_remedies(case: Case, kind: Kind) -> list[str]:
    remedies = []
    has_only_logs = not case.sample_count and not case.snapshot.job.target
    if has_only_logs and kind in ("straggler", "all-waiting"):
        remedies.append(_NEXT_TIME)
    if kind in _BY_KIND:
        remedies.append(_BY_KIND[kind])
    return remedies


def _in_mpi(case: Case) -> bool:
    """Return whether a rank is in an mpi4py collective. Unlike torch's, such a call ends in the user's own line."""
    for cohort in case.cohorts:
        frames = cohort.thread.frames
        if cohort.state is not State.COLLECTIVE or not frames:
            continue
        if not case.reader.locate(frames[-1]).library:
            return True
    return False


def _with_deeper_flags(case: Case, conclusion: Conclusion, steps: list[str]) -> list[str]:
    job = case.snapshot.job
    if any(cohort.view.problem == NOT_PYTHON for cohort in case.cohorts):
        return [attach_again(job, "--gdb"), *steps]
    on_gpus = any(cohort.first.process.gpu_runtime for cohort in case.cohorts)
    undecided = conclusion.confidence == "low" and not case.snapshot.ledger.entries
    if on_gpus and undecided:
        return [*steps, attach_again(job, "--ras", "--native")]
    return steps


def _on_the_suspect(case: Case, conclusion: Conclusion) -> list[str]:
    """Return the command to run on the first suspect, if one would tell more."""
    if not conclusion.suspects or conclusion.kind in ("mismatch", "deadlock", "gpu-fault"):
        return []
    member = min(conclusion.suspects, key=PlacedProcess.order)
    cohort = _cohort_with(case, member)
    words = _for_a_halted_process(cohort, member.process.pid)
    if words:
        return [on_host(case.snapshot.job, member.host, words)]
    command = _for_a_deeper_stack(case, cohort, member)
    return [command] if command else []


def _cohort_with(case: Case, member: PlacedProcess) -> Cohort:
    for cohort in case.cohorts:
        if any(other is member for other in cohort.members):
            return cohort
    raise LookupError(member.name)


def _for_a_halted_process(cohort: Cohort, pid: int | None) -> list[str]:
    """Return the words of a command, if the process is one that a pausing dump would hang on."""
    if cohort.state is State.STOPPED:
        return ["kill", "-CONT", str(pid)]
    if cohort.state is State.TRACED:
        return ["grep", "TracerPid", f"/proc/{pid}/status"]
    if cohort.activity.block is State.DISK_WAIT:
        return ["ls", "-l", f"/proc/{pid}/fd"]
    return []


def _for_a_deeper_stack(case: Case, cohort: Cohort, member: PlacedProcess) -> str:
    """Return a command that shows more of the suspect, or of the process that it waits for, or ""."""
    job = case.snapshot.job
    if cohort.wait_status == "out":
        return ""
    if cohort.view.problem and not cohort.thread.frames:  # py-spy has just failed on it
        return "" if case.deep_looks else attach_again(job, "--gdb")
    return _for_a_native_stack(case, cohort, member)


def _for_a_native_stack(case: Case, cohort: Cohort, member: PlacedProcess) -> str:
    job = case.snapshot.job
    helpers = [helper for helper in awaited(case, cohort, member) if helper.thread_sample.thread.frames]
    if helpers and helpers[0].pid:
        return _for_a_helper(job, helpers[0], member.host)
    if any(location.kind == "native" for location in case.deep_looks.stack(cohort, member)):
        return ""
    return native_stack(job, member.host, member.process.pid)


def _for_a_helper(job: Job, helper: Helper, host_of_rank: str) -> str:
    if helper.host and helper.activity.block is State.RAY_TASK:
        return ""  # a driver in `ray.get` only waits too
    return native_stack(job, helper.host or host_of_rank, helper.pid)
