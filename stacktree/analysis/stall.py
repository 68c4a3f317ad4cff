"""Whether a job has stood still for its patience. `run` ends a job on this answer, so a doubt is never a stall."""

from __future__ import annotations

from enum import Enum
from typing import NamedTuple

from stacktree.analysis.facts.progress import job_moves, progress_of
from stacktree.analysis.facts.types import Progress
from stacktree.analysis.observe.case import Case
from stacktree.analysis.observe.cohorts import Cohort, who, who_in
from stacktree.analysis.observe.motion import changed_locals, thresholds
from stacktree.analysis.observe.work import CHECKS_ON_OTHERS, loop_around, sign_of_work, wakes_from_sleep
from stacktree.analysis.rules import Rules
from stacktree.model import states
from stacktree.model.depth import NOT_PYTHON
from stacktree.model.snapshot import OtherWork, Process, Snapshot
from stacktree.util.words import are, brief_hosts, says, sentence, subject

_BUSY_SHARE = 0.1  # of a core. A launcher that polls its ranks takes less


class State(Enum):
    MOVING = "moving"
    QUIET = "quiet"  # it is not seen to move, but the evidence covers less than the patience
    DOUBTFUL = "doubtful"  # a working job could look like this
    UNSEEN = "unseen"  # the look has failed
    STALLED_IN_PART = "stalled in part"  # the ranks that we see stand still, and others are out of sight
    STALLED = "stalled"


class Decision(NamedTuple):
    state: State
    reason: str = ""  # why it is not simply moving or stalled


class _Doubt(NamedTuple):
    text: str
    works: bool = False  # it surely works


def decide(snapshot: Snapshot, rules: Rules) -> Decision:
    """Return what the snapshot shows. The stall time is its `job.patience`."""
    case = Case(snapshot, rules)
    if all(cohort.state is states.State.DEAD for cohort in case.cohorts):
        return _without_ranks(snapshot)
    if job_moves(case) or _others_work(case):
        return Decision(State.MOVING)
    waiters = [cohort for cohort in case.cohorts if _waits(cohort)]
    doubts = _doubts(case, waiters)
    if not waiters and any(doubt.works for doubt in doubts):
        return Decision(State.MOVING)
    if case.sample_count < 2 or case.window < snapshot.job.patience:
        return Decision(State.QUIET)
    if failure := _failed_look(case):
        return Decision(State.UNSEEN, failure)
    if doubts:
        return Decision(State.DOUBTFUL, _explain(doubts, waiters))
    if case.partial and (unseen := _out_of_sight(case)):
        return Decision(State.STALLED_IN_PART, unseen)
    return Decision(State.STALLED)


def _without_ranks(snapshot: Snapshot) -> Decision:
    """Return the decision for a command that runs no Python now. Whatever its processes do counts."""
    others = snapshot.others
    if not others and snapshot.notes:
        return Decision(State.UNSEEN, " ".join(snapshot.notes))
    if any(spent.cpu_ms or spent.io_bytes or spent.commands for spent in others[1:]):
        return Decision(State.MOVING)
    if len(others) < 2 or sum(spent.seconds for spent in others[1:]) < snapshot.job.patience:
        return Decision(State.QUIET)
    if others[-1].prompts:
        return Decision(State.DOUBTFUL, "The command waits for input on the terminal.")
    return Decision(State.STALLED)


def _others_work(case: Case) -> bool:
    """Return whether the processes beside the ranks work. Beside waiting ranks, light work is a monitor's."""
    others = case.snapshot.others[1:]
    if any(map(_is_heavy, others)):
        return True
    if any(map(_waits, case.cohorts)):
        return False
    if any(spent.commands for spent in others):
        return True
    ranks_write = any(_does_io(process) for _, process in case.snapshot.processes())  # a launcher relays that
    return any(spent.io_bytes for spent in others) and not ranks_write


def _is_heavy(spent: OtherWork) -> bool:
    (least_ms,), _, (_, bulk_bytes) = thresholds(spent.seconds)
    return spent.cpu_ms > max(_BUSY_SHARE * 1000 * spent.seconds, least_ms) or spent.io_bytes >= bulk_bytes


def _does_io(process: Process) -> bool:
    for sample in process.samples:
        usages = filter(None, map(sample.usage_of, range(len(sample.view.threads))))
        if sample.in_background().io_bytes or any(usage.io_bytes for usage in usages):
            return True
    return any(map(_does_io, process.children))


def _waits(cohort: Cohort) -> bool:
    """Return whether it waits for peers. With a call unfinished on its GPU, it does so at any line."""
    has_call = cohort.record.steady and not cohort.record.idle
    behind_gpu = cohort.stance == "unsure" and cohort.has_gpu and has_call
    return behind_gpu or (cohort.stance == "waiting" and not cohort.advanced)


def _doubts(case: Case, waiters: list[Cohort]) -> list[_Doubt]:
    """Return the reasons to think that the job may work."""
    rest = [cohort for cohort in case.cohorts if not _waits(cohort)]
    found = [_about_waiter(case, cohort, all_wait=not rest) for cohort in waiters]
    for cohort in rest:
        found.append(_about_rank(case, cohort, peers_wait=bool(waiters)))
        if not (found[-1] and found[-1].works):
            found.append(_about_helpers(case, cohort))
    if _awaits_requests(case):
        found.append(_Doubt("the server is waiting for requests"))
    if _prompts(case):
        found.append(_Doubt("a process waits for input on the terminal"))
    return list(filter(None, found))


def _about_waiter(case: Case, cohort: Cohort, all_wait: bool) -> _Doubt | None:
    progress = progress_of(case, cohort)
    if progress is Progress.WORKING:
        return _Doubt(f"{says(cohort.who, 'moves', 'move')} data{case.at(cohort)}", works=True)
    if cohort.arrived:
        return _Doubt(f"{says(cohort.who, 'has', 'have')} only just begun to wait")
    if progress is Progress.UNKNOWN and all_wait:
        return _Doubt(f"{are(cohort.who)} {case.doing(cohort)}, perhaps in a loop that shows no counter")
    return None


def _about_rank(case: Case, cohort: Cohort, peers_wait: bool) -> _Doubt | None:
    """Return the doubt about the rank's own thread."""
    if cohort.state in (states.State.DEAD, states.State.STOPPED) or cohort.gil_holder:
        return None
    if cohort.state is states.State.TRACED:
        return _Doubt(f"{are(cohort.who)} held by a debugger")
    if wakes_from_sleep(cohort) and not _exerts_itself(case, cohort):
        return _about_poller(case, cohort, peers_wait)
    if cohort.advanced or cohort.motion in ("moving", "busy"):
        return _Doubt(f"{are(cohort.who)} at work{case.at(cohort)}", works=True)
    awaits_others = cohort.activity.block in CHECKS_ON_OTHERS or cohort.state is states.State.IDLE
    only_checks = awaits_others and not changed_locals(cohort.glimpses, case.reader)
    if cohort.motion == "still" or only_checks:
        return None
    works = progress_of(case, cohort) is Progress.WORKING
    return _Doubt(f"{says(cohort.who, 'keeps', 'keep')} waking up{case.at(cohort)}", works)


def _exerts_itself(case: Case, cohort: Cohort) -> bool:
    efforts = [glimpse.effort(case.interval) for glimpse in cohort.glimpses[1:]]
    return any(effort.busy or effort.bulk_io for effort in efforts)


def _about_poller(case: Case, cohort: Cohort, peers_wait: bool) -> _Doubt | None:
    """Return None for a loop that gets nowhere. One that makes attempts counts as that only while peers wait."""
    threads = [glimpse.thread for glimpse in cohort.glimpses]
    loops = {
        loop_around(case, thread) for thread in threads if case.reader.activity(thread).block is states.State.SLEEP
    }
    if changed_locals(cohort.glimpses, case.reader) or not loops <= {"idles", "retries"}:
        return _Doubt(f"{says(cohort.who, 'goes', 'go')} round a loop{case.at(cohort)}", cohort.motion == "moving")
    if "retries" in loops and not peers_wait:
        return _Doubt(f"{says(cohort.who, 'keeps', 'keep')} trying{case.at(cohort)}, and no other rank waits")
    return None


def _about_helpers(case: Case, cohort: Cohort) -> _Doubt | None:
    if cohort.state in (states.State.DEAD, states.State.STOPPED, states.State.TRACED):
        return None
    for member in cohort.members:
        if sign := sign_of_work(case, cohort, member):
            rank = subject(who([member]))
            return _Doubt(f"{rank} is {case.doing(cohort)}, and its {sign.worker} may be at work", sign.sure)
    return None


def _awaits_requests(case: Case) -> bool:
    living = [cohort for cohort in case.cohorts if cohort.state is not states.State.DEAD]
    return all(case.reader.rules.awaits_requests(cohort.thread.frames) for cohort in living)


def _prompts(case: Case) -> bool:
    if case.snapshot.others and case.snapshot.others[-1].prompts:
        return True
    for _, rank in case.snapshot.processes():
        for process in (rank, *rank.children):
            if any(thread.main and thread.wchan == "n_tty_read" for thread in process.samples[-1].view.threads):
                return True
    return False


def _explain(doubts: list[_Doubt], waiters: list[Cohort]) -> str:
    reason = sentence(max(doubts, key=lambda doubt: doubt.works).text)
    return f"{sentence(are(who_in(waiters)) + ' waiting')} {reason}" if waiters else reason


def _failed_look(case: Case) -> str:
    """Return why some ranks could not be read, or "". A node that is silent is a finding, not a failure."""
    for cohort in case.cohorts:
        if cohort.state is states.State.UNREADABLE and cohort.view.problem != NOT_PYTHON:
            return sentence(f"{subject(cohort.who)} cannot be read: {cohort.view.problem}")
    for node in case.roll.lost_nodes:
        if node.reach != "silent":
            return sentence(f"{node.host} cannot be sampled: {node.problem}")
    return ""


def _out_of_sight(case: Case) -> str:
    if case.roll.lost_nodes:
        return f"There is no answer from {brief_hosts(node.host for node in case.roll.lost_nodes)}."
    if case.roll.not_asked:
        return sentence(f"{are(case.roll.not_asked)} not among the processes that were sampled")
    return ""
