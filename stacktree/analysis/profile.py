"""Which rank the others wait for in a job that runs: the one that itself waits least, by more than chance explains."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cache
from math import log, sqrt
from typing import NamedTuple

from stacktree.analysis.explain.verdict import reference
from stacktree.analysis.observe.case import Case, located
from stacktree.analysis.observe.cohorts import Cohort, Member, who
from stacktree.analysis.observe.rollcall import problems
from stacktree.analysis.observe.threads import ThreadChooser
from stacktree.analysis.rules import Rules
from stacktree.model.profile import Balance, Excess, Profile, RankTime, Shares
from stacktree.model.snapshot import Node, Process, Snapshot
from stacktree.model.stacks import Sample, View
from stacktree.model.tree import Location
from stacktree.util.words import fold_hosts, sentence

MIN_GAP = 0.08  # of the time; a smaller one is not worth a name
_FALSE_ALARMS = 0.005  # bounds the chance that sampling alone names a rank of a balanced job
_MIN_SAMPLES = 20
_NOTICEABLE = 0.2  # a gap this large is not called balanced, even if it may be chance
_MAX_LINES = 3


class Moment(NamedTuple):
    use: str  # a field of `Shares`
    lines: tuple[Location, ...]  # the user's own, outermost first


class Tally(NamedTuple):
    """The samples of one rank, or of several together."""

    moments: Counter[Moment]

    @classmethod
    def of_all(cls, tallies: Iterable[Tally]) -> Tally:
        moments: Counter[Moment] = Counter()
        for tally in tallies:
            moments.update(tally.moments)
        return cls(moments)

    @property
    def samples(self) -> int:
        return self.moments.total()

    def share(self, *uses: str) -> float:
        return sum(number for moment, number in self.moments.items() if moment.use in uses) / (self.samples or 1)

    @property
    def waiting(self) -> float:
        """With NCCL, a rank waits for its peers by waiting for the device."""
        return self.share("peers", "device")


class Timed(NamedTuple):
    member: Member
    node: Node
    tally: Tally


def profile(snapshot: Snapshot, rules: Rules) -> Profile:
    case = Case(snapshot, rules)
    ranks = sorted(_timed(case), key=lambda each: each.member.order())
    by_wait = sorted((each for each in ranks if each.tally.samples >= _MIN_SAMPLES), key=lambda x: x.tally.waiting)
    usual = Tally.of_all(each.tally for each in by_wait[len(by_wait) // 2 :])
    slow = _waiting_least(by_wait, usual)
    theirs, named = Tally.of_all(each.tally for each in slow), {id(each) for each in slow}
    rest = Tally.of_all(each.tally for each in by_wait if id(each) not in named)
    lines, members = _excesses(theirs, rest), [each.member for each in slow]
    status, summary = _accusation(members, theirs, rest, lines) if slow else _acquittal(by_wait, usual)
    return Profile(
        job=snapshot.job.name,
        seconds=case.window,
        status=status,
        summary=summary,
        suspects=who(members).ranks,
        hosts=fold_hosts(member.host for member in members),
        lines=lines,
        ranks=tuple(_row(each, id(each) in named) for each in sorted(ranks, key=lambda each: id(each) not in named)),
        problems=problems(snapshot, case.roll, case.cohorts),
    )


def _timed(case: Case) -> Iterable[Timed]:
    everyone = list(case.snapshot.processes())
    chooser = ThreadChooser(case.reader, {sample.view for _, process in everyone for sample in process.samples})

    @cache
    def moment(view: View, gpu_runtime: bool | None) -> Moment | None:
        alone = Member("", Process(samples=(Sample(view),), gpu_runtime=gpu_runtime))
        return _moment(case, Cohort([alone], case.reader, chooser, case.interval))

    for node, process in everyone:
        moments = Counter(filter(None, (moment(sample.view, process.gpu_runtime) for sample in process.samples)))
        if moments:
            yield Timed(Member(node.host, process), node, Tally(moments))


def _moment(case: Case, cohort: Cohort) -> Moment | None:
    if not cohort.thread.frames:
        return None
    activity = cohort.activity
    if activity.waits:
        return Moment(activity.role, ())
    use = "data" if cohort.state == "data-loading" else "other" if activity.block else "compute"
    own = tuple(dict.fromkeys(each for each in case.reader.locations(cohort.thread) if not each.library))
    return Moment(use, own or case.reader.locations(cohort.thread))


def _waiting_least(by_wait: Sequence[Timed], usual: Tally) -> list[Timed]:
    """Those that stand out from the half that waits most."""
    lower_half = by_wait[: len(by_wait) // 2]
    return [each for each in lower_half if _shows(usual.waiting, each.tally.waiting, each.tally, usual, len(by_wait))]


def _shows(high: float, low: float, one: Tally, usual: Tally, ranks: int) -> bool:
    """A test of two proportions. Every rank is a chance to err, so the bar rises with their number."""
    pooled = (low * one.samples + high * usual.samples) / (one.samples + usual.samples)
    spread = sqrt(max(pooled * (1 - pooled), 0) * (1 / one.samples + 1 / usual.samples))
    return high - low >= max(MIN_GAP, spread * sqrt(2 * log(ranks / _FALSE_ALARMS)))


def _excesses(slow: Tally, rest: Tally) -> tuple[Excess, ...]:
    """The deepest lines that still hold most of what their callers do: a caller has all the time of its callees."""
    here, there = _inclusive(slow), _inclusive(rest)
    gaps = {path: share - there.get(path, 0) for path, share in here.items()}
    found: list[tuple[Location, ...]] = []
    while len(found) < _MAX_LINES and (most := max(gaps.values(), default=0)) >= MIN_GAP * (1 if found else 0.5):
        best = max((path for path in gaps if gaps[path] >= 0.6 * most), key=lambda path: (len(path), gaps[path]))
        found.append(best)
        gaps = {path: gap for path, gap in gaps.items() if path[: len(best)] != best[: len(path)]}
    return tuple(Excess(path[-1], here[path], there.get(path, 0)) for path in found)


def _inclusive(tally: Tally) -> dict[tuple[Location, ...], float]:
    counts: Counter[tuple[Location, ...]] = Counter()
    for moment, number in tally.moments.items():
        for depth in range(len(moment.lines)):
            counts[moment.lines[: depth + 1]] += number
    samples = tally.samples
    return {path: number / samples for path, number in counts.items()}


def _accusation(slow: list[Member], theirs: Tally, rest: Tally, lines: Sequence[Excess]) -> tuple[Balance, str]:
    one = len(slow) == 1
    waits = f"they wait {rest.waiting:.0%} of the time, and {'it' if one else 'these'} {theirs.waiting:.0%}"
    summary = sentence(f"the other ranks wait for {located(slow)}: {waits}")
    if lines:
        place = lines[0].location
        summary += f" The difference is spent at {place.place()} in {place.function}."
    return "uneven", summary


def _acquittal(by_wait: Sequence[Timed], usual: Tally) -> tuple[Balance, str]:
    if len(by_wait) < 2:
        return "unknown", f"It takes two ranks with {_MIN_SAMPLES} samples each to compare them."
    least = by_wait[0].tally
    if not usual.waiting:
        return "balanced", "No rank was seen to wait for another."
    spread = f"the ranks wait {least.waiting:.0%} to {by_wait[-1].tally.waiting:.0%} of the time"
    if usual.waiting - least.waiting >= _NOTICEABLE:
        return "unknown", f"No rank can be named: {spread}, which may be chance in so few samples. Raise --duration."
    return "balanced", f"No rank holds up the others: {spread}."


def _row(timed: Timed, slow: bool) -> RankTime:
    member, node, tally = timed
    gpu = node.gpu_state.gpu_of(member.process.pid) if node.gpu_state else None
    return RankTime(reference(member), tally.samples, Shares(*map(tally.share, Shares._fields)), slow, node.load, gpu)
