"""Whether a job has stood still for its patience. `run` ends a job on this answer, so a doubt is never a stall."""

from __future__ import annotations

from enum import Enum
from typing import NamedTuple

from stacktree.analysis.facts.progress import job_moves, progress_of
from stacktree.analysis.facts.types import Progress
from stacktree.analysis.observe.case import Case
from stacktree.analysis.observe.cohorts import Cohort, who, who_in
from stacktree.analysis.observe.motion import BULK_BYTES, busy_ms, changed_locals, computes_or_streams
from stacktree.analysis.observe.work import CHECKS_ON_OTHERS, loop_around, sign_of_work, wakes_from_sleep
from stacktree.analysis.rules import Rules
from stacktree.model.depth import NOT_PYTHON
from stacktree.model.snapshot import Loop, OtherWork, Process, Snapshot
from stacktree.model.stacks import Sample
from stacktree.model.states import State
from stacktree.util.words import are, brief_hosts, says, sentence, subject

_BUSY_SHARE = 0.1  # of a core. A launcher that polls its ranks takes less


class JobState(Enum):
    MOVING = "moving"
    QUIET = "quiet"  # it is not seen to move, but the evidence covers less than the patience
    DOUBTFUL = "doubtful"  # a working job could look like this
    UNSEEN = "unseen"  # the look has failed
    STALLED_IN_PART = "stalled in part"  # the ranks that we see stand still, and others are out of sight
    STALLED = "stalled"


class Decision(NamedTuple):
    state: JobState
    reason: str = ""  # why it is not simply moving or stalled


class _Doubt(NamedTuple):
    """A reason to think that the job may work."""

    text: str
    works: bool = False  # something surely works


def decide(snapshot: Snapshot, rules: Rules) -> Decision:
    """Return what the snapshot shows. The stall time is its `job.patience`."""
    case = Case(snapshot, rules)
    if not _living(case):
        return _without_ranks(snapshot)
    if job_moves(case) or _others_work(case):
        return Decision(JobState.MOVING)
    waiters = [cohort for cohort in case.cohorts if _waits(cohort)]
    doubts = _doubts(case, waiters)
    something_works = any(doubt.works for doubt in doubts)
    if something_works and not waiters:
        return Decision(JobState.MOVING)
    return _without_movement(case, waiters, doubts)


def _living(case: Case) -> list[Cohort]:
    return [cohort for cohort in case.cohorts if cohort.state is not State.DEAD]


def _without_movement(case: Case, waiters: list[Cohort], doubts: list[_Doubt]) -> Decision:
    """Return the decision for a job that is not seen to move."""
    if case.sample_count < 2 or case.window < case.snapshot.job.patience:
        return Decision(JobState.QUIET)
    if failure := _failed_look(case):
        return Decision(JobState.UNSEEN, failure)
    if doubts:
        return Decision(JobState.DOUBTFUL, _explain(doubts, waiters))
    if unseen := _out_of_sight(case):
        return Decision(JobState.STALLED_IN_PART, unseen)
    return Decision(JobState.STALLED)


def _without_ranks(snapshot: Snapshot) -> Decision:
    """Return the decision for a command that runs no Python now. Whatever its processes do counts."""
    others = snapshot.others
    if not others and snapshot.notes:
        return Decision(JobState.UNSEEN, " ".join(snapshot.notes))
    in_window = others[1:]  # the first was measured before the window began
    if any(map(_did_anything, in_window)):
        return Decision(JobState.MOVING)
    seconds = sum(spent.seconds for spent in in_window)
    if not in_window or seconds < snapshot.job.patience:
        return Decision(JobState.QUIET)
    if others[-1].prompts:
        return Decision(JobState.DOUBTFUL, "The command waits for input on the terminal.")
    return Decision(JobState.STALLED)


def _did_anything(spent: OtherWork) -> bool:
    return bool(spent.cpu_ms or spent.io_bytes or spent.commands)


def _others_work(case: Case) -> bool:
    """Return whether the processes beside the ranks work. Beside waiting ranks, light work is a monitor's."""
    others = case.snapshot.others[1:]
    if any(map(_is_heavy, others)):
        return True
    if any(map(_waits, case.cohorts)):
        return False
    if any(spent.commands for spent in others):
        return True
    others_write = any(spent.io_bytes for spent in others)
    ranks_write = any(_does_io(process) for _, process in case.snapshot.processes())  # a launcher relays that
    return others_write and not ranks_write


def _is_heavy(spent: OtherWork) -> bool:
    least_ms = max(_BUSY_SHARE * 1000 * spent.seconds, busy_ms(spent.seconds))
    return spent.cpu_ms > least_ms or spent.io_bytes >= BULK_BYTES


def _does_io(process: Process) -> bool:
    """Return whether the process or a descendant reads or writes anything."""
    return any(map(_shows_io, process.samples)) or any(map(_does_io, process.children))


def _shows_io(sample: Sample) -> bool:
    for position in range(len(sample.view.threads)):
        usage = sample.usage_of(position)
        if usage and usage.io_bytes:
            return True
    return bool(sample.in_background().io_bytes)


def _waits(cohort: Cohort) -> bool:
    """Return whether it waits for peers. With a call unfinished on its GPU, it does so at any line."""
    if cohort.wait_status == "unsure":
        return cohort.has_gpu and cohort.record.stuck_in_call
    return cohort.wait_status == "waiting" and not cohort.advanced


def _doubts(case: Case, waiters: list[Cohort]) -> list[_Doubt]:
    """Return the reasons to think that the job may work."""
    rest = [cohort for cohort in case.cohorts if not _waits(cohort)]
    found = [_about_waiter(case, cohort, all_wait=not rest) for cohort in waiters]
    for cohort in rest:
        doubt = _about_rank(case, cohort, peers_wait=bool(waiters))
        found.append(doubt)
        if doubt is None or not doubt.works:
            found.append(_about_helpers(case, cohort))
    if _awaits_requests(case):
        found.append(_Doubt("the server is waiting for requests"))
    if _prompts(case):
        found.append(_Doubt("a process waits for input on the terminal"))
    return list(filter(None, found))


def _about_waiter(case: Case, cohort: Cohort, all_wait: bool) -> _Doubt | None:
    progress = progress_of(case, cohort)
    if progress is Progress.WORKING:
        return _Doubt(f"{are(cohort.who)} transferring data{case.at(cohort)}", works=True)
    if cohort.arrived:
        return _Doubt(f"{subject(cohort.who)} began to wait only recently")
    if progress is Progress.UNKNOWN and all_wait:
        return _Doubt(f"{are(cohort.who)} {case.doing(cohort)}. No step counter shows whether the job moves")
    return None


def _about_rank(case: Case, cohort: Cohort, peers_wait: bool) -> _Doubt | None:
    """Return the doubt about the rank's own thread."""
    if cohort.state in (State.DEAD, State.STOPPED) or cohort.gil_holder:
        return None
    if cohort.state is State.TRACED:
        return _Doubt(f"{are(cohort.who)} held by a debugger")
    if wakes_from_sleep(cohort) and not computes_or_streams(cohort.thread_samples, case.interval):
        return _about_poller(case, cohort, peers_wait)
    if cohort.advanced or cohort.motion in ("moving", "busy"):
        return _Doubt(f"{are(cohort.who)} working{case.at(cohort)}", works=True)
    if cohort.motion == "still" or _only_checks_on_others(case, cohort):
        return None
    works = progress_of(case, cohort) is Progress.WORKING
    return _Doubt(f"{says(cohort.who, 'keeps', 'keep')} waking up{case.at(cohort)}", works)


def _only_checks_on_others(case: Case, cohort: Cohort) -> bool:
    """Return whether it wakes only to see if another thread or process is done."""
    awaits_others = cohort.activity.block in CHECKS_ON_OTHERS or cohort.state is State.IDLE
    return awaits_others and not changed_locals(cohort.thread_samples, case.reader)


def _about_poller(case: Case, cohort: Cohort, peers_wait: bool) -> _Doubt | None:
    """Return None for a loop that gets nowhere. One that makes attempts counts as that only while peers wait."""
    loops = _loops_around_sleeps(case, cohort)
    only_polls = loops <= {"idles", "retries"}
    if not only_polls or changed_locals(cohort.thread_samples, case.reader):
        works = cohort.motion == "moving"
        return _Doubt(f"{are(cohort.who)} running a loop{case.at(cohort)}", works)
    if "retries" in loops and not peers_wait:
        return _Doubt(f"{says(cohort.who, 'keeps', 'keep')} retrying{case.at(cohort)}. No other rank is waiting")
    return None


def _loops_around_sleeps(case: Case, cohort: Cohort) -> set[Loop | None]:
    loops = set()
    for thread_sample in cohort.thread_samples:
        if case.reader.activity(thread_sample.thread).block is State.SLEEP:
            loops.add(loop_around(case, thread_sample.thread))
    return loops


def _about_helpers(case: Case, cohort: Cohort) -> _Doubt | None:
    """Return the doubt about the threads and processes that may work for the ranks."""
    if cohort.state in (State.DEAD, State.STOPPED, State.TRACED):
        return None
    for member in cohort.members:
        if sign := sign_of_work(case, cohort, member):
            rank = subject(who([member]))
            return _Doubt(f"{rank} is {case.doing(cohort)}. Its {sign.worker} may be working", sign.sure)
    return None


def _awaits_requests(case: Case) -> bool:
    """Return whether every rank is a server that has nothing to do."""
    return all(case.reader.rules.awaits_requests(cohort.thread.frames) for cohort in _living(case))


def _prompts(case: Case) -> bool:
    """Return whether any process of the job waits for input on a terminal."""
    others = case.snapshot.others
    if others and others[-1].prompts:
        return True
    for _, rank in case.snapshot.processes():
        for process in (rank, *rank.children):
            for thread in process.samples[-1].view.threads:
                if thread.main and thread.wchan == "n_tty_read":
                    return True
    return False


def _explain(doubts: list[_Doubt], waiters: list[Cohort]) -> str:
    """Return who waits, and the strongest doubt."""
    strongest = max(doubts, key=lambda doubt: doubt.works)
    reason = sentence(strongest.text)
    if not waiters:
        return reason
    waiting = sentence(f"{are(who_in(waiters))} waiting")
    return f"{waiting} {reason}"


def _failed_look(case: Case) -> str:
    """Return why some ranks could not be read, or "". A node that is silent is a finding, not a failure."""
    for cohort in case.cohorts:
        if cohort.state is State.UNREADABLE and cohort.view.problem != NOT_PYTHON:
            return sentence(f"{subject(cohort.who)} cannot be read: {cohort.view.problem}")
    for node in case.roll.lost_nodes:
        if node.reach != "silent":
            return sentence(f"{node.host} cannot be sampled: {node.problem}")
    return ""


def _out_of_sight(case: Case) -> str:
    """Return which nodes or ranks were not seen, or ""."""
    if not case.partial:
        return ""
    if case.roll.lost_nodes:
        return f"There is no answer from {brief_hosts(node.host for node in case.roll.lost_nodes)}."
    if case.roll.not_asked:
        return sentence(f"{are(case.roll.not_asked)} not among the processes that were sampled")
    return ""
