"""What to do next. A step is a sentence or a shell command."""

from __future__ import annotations

import shlex

from stacktree.analysis.explain import timeouts
from stacktree.analysis.explain.commands import attach_again, native_stack, on_host
from stacktree.analysis.explain.conclusion import Conclusion
from stacktree.analysis.facts.certainty import OWN_DEVICE, POLLS
from stacktree.analysis.observe.case import Case
from stacktree.analysis.observe.cohorts import Member
from stacktree.analysis.observe.helpers import awaited
from stacktree.analysis.solve.status import LONG_WAIT
from stacktree.model.depth import NOT_PYTHON
from stacktree.model.report import Kind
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
_FORM_SUBGROUPS = ("new_group", "new_subgroups", "new_subgroups_by_enumeration", "split_group")
_EVERY_GROUP = "Make every rank create every group, in the same order, even the groups that it is not in."
_SAME_TASKS = "Make the driver call every actor of the group, and check that no task has raised or returned early."
_WHAT_IS_POLLED = "Find what the larger side waits for, and which rank was to provide it."
_CHECK_HARDWARE = "If it stays so, check the network and the GPUs: stacktree check collectives, stacktree check gpu."
_CHECK_OWN_DEVICE = "Read the suspect's log for a CUDA error, and its host's kernel log for Xid errors (dmesg)."
_NEXT_TIME = "To get stacks before a timeout ends the job, run it under stacktree watch or stacktree run --stall."
_WITHOUT_TORCH = "Check that every rank passes the same communicator, root and count. --native shows MPI's own frames."


def next_steps(conclusion: Conclusion, bad_hosts: str) -> tuple[str, ...]:
    case = conclusion.case
    job = case.snapshot.job
    steps = _on_the_suspect(case, conclusion)
    undecided = conclusion.status in ("unknown", "stalled") and case.window < LONG_WAIT
    some_stack_was_read = any(cohort.thread.frames for cohort in case.cohorts)
    if undecided and job.target and some_stack_was_read:
        longer = attach_again(job, "--patience", f"{LONG_WAIT:.0f}s")
        steps.insert(0 if conclusion.confidence == "low" else len(steps), longer)
    if not case.depths and job.target and conclusion.status != "progressing":
        steps = _with_deeper_flags(case, conclusion, steps)
    steps += _remedies(conclusion)
    if bad_hosts:
        flag = f" with --exclude={shlex.quote(bad_hosts)}" if job.slurm_id else f" without {bad_hosts}"
        steps.append(Unbroken(f"To rule out the hardware, run the job again{flag}"))
    return tuple(steps)


def _remedies(conclusion: Conclusion) -> list[str]:
    case, solution, kind = conclusion.case, conclusion.solution, conclusion.kind
    if solution.fault and solution.fault.advice:
        return list(solution.fault.advice)
    if kind == "mismatch" and any(POLLS in end.caveats for end in solution.ends):
        return [_WHAT_IS_POLLED]
    if (
        kind == "straggler"
        and solution.ends
        and all(end.cohort and end.cohort.state is State.IDLE for end in solution.ends)
    ):
        return [_SAME_TASKS] if conclusion.facts.waits else []
    if kind == "rendezvous":
        if case.cohorts and all(cohort.activity.operation in _FORM_SUBGROUPS for cohort in case.cohorts):
            return [_EVERY_GROUP]
        # A rank that is late for the rendezvous has started well enough.
        return [] if conclusion.suspects else [_BY_KIND[kind]]
    if kind == "all-waiting" and _in_mpi(case):
        return [_WITHOUT_TORCH]
    if kind == "all-waiting" and any(not wait.is_open for wait in solution.unexplained):
        return [_CHECK_HARDWARE]
    if any(OWN_DEVICE in end.caveats for end in solution.ends):
        return [_CHECK_OWN_DEVICE]
    if after_timeouts := timeouts.advice(case, kind):
        return after_timeouts
    remedies = [_BY_KIND[kind]] if kind in _BY_KIND else []
    if not case.sample_count and not case.snapshot.job.target and kind in ("straggler", "all-waiting"):
        remedies.insert(0, _NEXT_TIME)
    return remedies


def _in_mpi(case: Case) -> bool:
    """torch.distributed's calls have frames in its library. A call that the user's own line ends in is mpi4py's."""
    threads = (cohort.thread for cohort in case.cohorts if cohort.state is State.COLLECTIVE and cohort.thread.frames)
    return any(not case.reader.locate(thread.frames[-1]).library for thread in threads)


def _with_deeper_flags(case: Case, conclusion: Conclusion, steps: list[str]) -> list[str]:
    job = case.snapshot.job
    if any(cohort.view.problem == NOT_PYTHON for cohort in case.cohorts):
        return [attach_again(job, "--gdb"), *steps]
    on_gpus = any(cohort.first.process.gpu_runtime for cohort in case.cohorts)
    undecided = conclusion.confidence == "low" and not case.snapshot.ledger.entries
    return [*steps, attach_again(job, "--ras", "--native")] if on_gpus and undecided else steps


def _on_the_suspect(case: Case, conclusion: Conclusion) -> list[str]:
    job = case.snapshot.job
    if not conclusion.suspects or not job.target or conclusion.kind in ("mismatch", "deadlock", "gpu-fault"):
        return []
    member = min(conclusion.suspects, key=Member.order)
    cohort = next(cohort for cohort in case.cohorts if any(each is member for each in cohort.members))
    pid = member.process.pid
    if cohort.state is State.STOPPED:
        return [on_host(job, member.host, ["kill", "-CONT", str(pid)])]
    if cohort.state is State.TRACED:
        return [on_host(job, member.host, ["grep", "TracerPid", f"/proc/{pid}/status"])]
    if cohort.activity.block is State.DISK_WAIT:  # a pausing dump would hang on it
        return [on_host(job, member.host, ["ls", "-l", f"/proc/{pid}/fd"])]
    if cohort.stance == "out":
        return []
    if cohort.view.problem and not cohort.thread.frames:  # py-spy has just failed on it
        return [] if case.depths else [attach_again(job, "--gdb")]
    helper = next((helper for helper in awaited(case, cohort, member) if helper.glimpse.thread.frames), None)
    if helper and helper.host and helper.pid:
        return [] if helper.activity.block is State.RAY_TASK else [native_stack(job, helper.host, helper.pid)]
    child = helper.pid if helper else None
    if not child and any(each.kind == "native" for each in case.depths.stack(cohort, member)):
        return []
    return [native_stack(job, member.host, child or pid)] if pid else []
