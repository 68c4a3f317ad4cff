"""Which rank the others wait for in a job that runs: the one that itself waits least, by more than chance explains."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from math import log, sqrt
from typing import NamedTuple

from stacktree.analysis.explain.conclusion import Conclusion
from stacktree.analysis.explain.verdict import reference, verdict_of
from stacktree.analysis.facts.progress import anyone_works
from stacktree.analysis.observe.case import Case, located
from stacktree.analysis.observe.cohorts import Cohort, PlacedProcess, who
from stacktree.analysis.observe.rollcall import problems
from stacktree.analysis.observe.threads import ThreadChooser, views_of
from stacktree.analysis.rules import Rules
from stacktree.model.profile import Balance, Profile, RankTime, Shares, SlowLine
from stacktree.model.ranks import RankSet
from stacktree.model.report import Verdict
from stacktree.model.snapshot import Node, Process, Snapshot
from stacktree.model.stacks import Sample, View
from stacktree.model.states import State
from stacktree.model.tree import Location
from stacktree.util.words import duration, fold_hosts

_MIN_GAP = 0.08  # of the time; a smaller one is not worth a name
_FALSE_ALARMS = 0.005  # bounds the chance that sampling alone names a rank of a balanced job
_MIN_SAMPLES = 20
_NOTICEABLE_GAP = 0.2  # a gap this large is not called balanced, even if it may be chance
_MAX_LINES = 3
_MOST_OF_THE_GAP = 0.6  # a line with this much of the largest gap is named in place of its callers

CallPath = tuple[Location, ...]  # outermost first


class _TimeUse(NamedTuple):
    """What one sample found a rank doing."""

    category: str  # a field of `Shares`
    path: CallPath  # the user's own frames


class _Tally:
    """The samples of one rank, or of several together."""

    def __init__(self, counts: Counter[_TimeUse]) -> None:
        self.counts = counts
        self.samples = counts.total()
        # With NCCL, a rank waits for its peers by waiting for the device.
        self.waiting = self.share("peers", "device")

    def share(self, *categories: str) -> float:
        """Return the share of the samples that are in these categories."""
        matching = sum(number for use, number in self.counts.items() if use.category in categories)
        return matching / self.samples if self.samples else 0.0

    def shares_by_path(self) -> dict[CallPath, float]:
        """Return the share of the samples that are at or below each line."""
        counts: Counter[CallPath] = Counter()
        for use, number in self.counts.items():
            for depth in range(1, len(use.path) + 1):
                counts[use.path[:depth]] += number
        return {path: number / self.samples for path, number in counts.items()}


class _SampledRank(NamedTuple):
    member: PlacedProcess
    node: Node
    tally: _Tally


class _Diagnosis(NamedTuple):
    """The part of a `Profile` that says who is slow."""

    status: Balance
    summary: str
    suspects: RankSet = RankSet()
    hosts: str = ""
    lines: tuple[SlowLine, ...] = ()


def profile(snapshot: Snapshot, rules: Rules) -> Profile:
    """Return where each rank spends its time, and which ranks hold up the others."""
    case = Case(snapshot, rules)
    ranks = sorted(_sampled_ranks(case), key=lambda rank: rank.member.order())
    comparable = [rank for rank in ranks if rank.tally.samples >= _MIN_SAMPLES]
    by_waiting = sorted(comparable, key=lambda rank: rank.tally.waiting)

    # The half that waits most shows what is usual.
    middle = len(by_waiting) // 2
    usual = _combined(by_waiting[middle:])
    slow = [rank for rank in by_waiting[:middle] if _waits_less(rank.tally, usual, len(by_waiting))]

    if verdict := _verdict_if_stuck(case):
        diagnosis = _diagnose_stuck(verdict, case.window)
    elif slow:
        diagnosis = _diagnose_slow(slow, by_waiting)
    else:
        diagnosis = _diagnose_even(by_waiting, usual)
    return Profile(
        job=snapshot.job.name,
        seconds=case.window,
        status=diagnosis.status,
        summary=diagnosis.summary,
        suspects=diagnosis.suspects,
        hosts=diagnosis.hosts,
        lines=diagnosis.lines,
        ranks=_rows(ranks, slow),
        problems=problems(snapshot, case.roll, case.cohorts),
    )


def _verdict_if_stuck(case: Case) -> Verdict | None:
    """Return the verdict on a job that does not move. Shares of time say nothing about such a job."""
    advanced = any(cohort.advanced for cohort in case.cohorts)
    if advanced or not case.read_twice:
        return None
    conclusion = Conclusion(case)
    if anyone_works(case) and not conclusion.facts.waits:
        return None
    return verdict_of(conclusion)


def _sampled_ranks(case: Case) -> Iterator[_SampledRank]:
    """Yield each process that showed a stack, with the tally of its samples."""
    processes = list(case.snapshot.processes())
    chooser = ThreadChooser(case.reader, views_of(process for _, process in processes))

    @cache
    def time_use(view: View, gpu_runtime: bool | None) -> _TimeUse | None:
        alone = PlacedProcess("", Process(samples=(Sample(view),), gpu_runtime=gpu_runtime))
        return _time_use(case, Cohort([alone], case.reader, chooser, case.interval))

    for node, process in processes:
        counts: Counter[_TimeUse] = Counter()
        for sample in process.samples:
            if use := time_use(sample.view, process.gpu_runtime):
                counts[use] += 1
        if counts:
            yield _SampledRank(PlacedProcess(node.host, process), node, _Tally(counts))


def _time_use(case: Case, cohort: Cohort) -> _TimeUse | None:
    """Return what a cohort of one sample does, or None if it has no stack."""
    if not cohort.thread.frames:
        return None
    if cohort.activity.waits:
        return _TimeUse(cohort.activity.role, ())
    if cohort.state is State.DATA_LOADING:
        category = "data"
    elif cohort.activity.block:
        category = "other"
    else:
        category = "compute"
    locations = case.reader.locations(cohort.thread)
    own = tuple(dict.fromkeys(location for location in locations if not location.library))
    return _TimeUse(category, own or locations)


def _combined(ranks: Iterable[_SampledRank]) -> _Tally:
    counts: Counter[_TimeUse] = Counter()
    for rank in ranks:
        counts.update(rank.tally.counts)
    return _Tally(counts)


def _waits_less(one: _Tally, usual: _Tally, ranks: int) -> bool:
    """Return whether a rank waits less than is usual, by more than chance explains.

    This is a test of two proportions. Every rank is a chance to err, so the bar rises with their number.
    """
    pooled = (one.waiting * one.samples + usual.waiting * usual.samples) / (one.samples + usual.samples)
    variance = max(pooled * (1 - pooled), 0) * (1 / one.samples + 1 / usual.samples)
    by_chance = sqrt(variance) * sqrt(2 * log(ranks / _FALSE_ALARMS))
    return usual.waiting - one.waiting >= max(_MIN_GAP, by_chance)


def _slow_lines(slow: _Tally, others: _Tally) -> tuple[SlowLine, ...]:
    """Return the lines at which the slow ranks spend more time than the others, the largest gap first.

    A caller has all the time of its callees, so the deepest line with most of the gap is named.
    """
    here, elsewhere = slow.shares_by_path(), others.shares_by_path()
    gaps = {path: share - elsewhere.get(path, 0) for path, share in here.items()}
    lines: list[SlowLine] = []
    while gaps and len(lines) < _MAX_LINES:
        largest = max(gaps.values())
        least_to_name = _MIN_GAP if lines else _MIN_GAP / 2
        if largest < least_to_name:
            break
        candidates = [path for path, gap in gaps.items() if gap >= _MOST_OF_THE_GAP * largest]
        deepest = max(candidates, key=lambda path: (len(path), gaps[path]))
        lines.append(SlowLine(deepest[-1], here[deepest], elsewhere.get(deepest, 0)))
        gaps = {path: gap for path, gap in gaps.items() if not _one_calls_the_other(path, deepest)}
    return tuple(lines)


def _one_calls_the_other(one: CallPath, other: CallPath) -> bool:
    shorter = min(len(one), len(other))
    return one[:shorter] == other[:shorter]


def _diagnose_stuck(verdict: Verdict, seconds: float) -> _Diagnosis:
    summary = (
        f"The job did not move in {duration(seconds)}. {verdict.summary} "
        f"Confidence: {verdict.confidence}. For the full report, run stacktree attach."
    )
    return _Diagnosis("stuck", summary, verdict.suspects, verdict.hosts)


def _diagnose_slow(slow: list[_SampledRank], compared: list[_SampledRank]) -> _Diagnosis:
    slow_tallies = {rank.tally for rank in slow}
    theirs = _combined(slow)
    others = _combined(rank for rank in compared if rank.tally not in slow_tallies)
    lines = _slow_lines(theirs, others)
    members = [rank.member for rank in slow]
    summary = _summary_of_slow(members, theirs, others, lines)
    hosts = fold_hosts(member.host for member in members)
    return _Diagnosis("uneven", summary, who(members).ranks, hosts, lines)


def _summary_of_slow(slow: list[PlacedProcess], theirs: _Tally, others: _Tally, lines: Sequence[SlowLine]) -> str:
    subject = "It waits" if len(slow) == 1 else "The slow ranks wait"
    sentences = [
        f"The other ranks wait for {located(slow)}.",
        f"{subject} {theirs.waiting:.0%} of the time, and the others {others.waiting:.0%}.",
    ]
    if lines:
        location = lines[0].location
        sentences.append(f"The extra time is spent at {location.place()} in {location.function}.")
    return " ".join(sentences)


def _diagnose_even(by_waiting: Sequence[_SampledRank], usual: _Tally) -> _Diagnosis:
    """Return the diagnosis of a job in which no rank stands out."""
    if len(by_waiting) < 2:
        summary = f"There is too little to compare. At least two ranks need {_MIN_SAMPLES} samples each."
        return _Diagnosis("unknown", summary)
    if not usual.waiting:
        return _Diagnosis("balanced", "No rank was seen to wait for another.")
    least = by_waiting[0].tally.waiting
    most = by_waiting[-1].tally.waiting
    spread = f"The ranks wait {least:.0%} to {most:.0%} of the time."
    if usual.waiting - least >= _NOTICEABLE_GAP:
        return _Diagnosis("unknown", f"{spread} With so few samples, that may be chance. Raise --duration.")
    return _Diagnosis("balanced", f"No rank holds up the others. {spread}")


def _rows(ranks: list[_SampledRank], slow: list[_SampledRank]) -> tuple[RankTime, ...]:
    """Return a row for each rank, the slow ones first."""
    slow_tallies = {rank.tally for rank in slow}
    rows = [_row(rank, slow=rank.tally in slow_tallies) for rank in ranks]
    return tuple(sorted(rows, key=lambda row: not row.slow))


def _row(rank: _SampledRank, slow: bool) -> RankTime:
    member, node, tally = rank
    gpu = node.gpu_state.gpu_of(member.process.pid) if node.gpu_state else None
    shares = Shares(*(tally.share(category) for category in Shares._fields))
    return RankTime(reference(member), tally.samples, shares, slow, node.load, gpu)
