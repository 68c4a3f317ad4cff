"""What several hangs have in common. One line on different hosts points at the job, and one host at that host."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import get_args

from msgspec.structs import replace

from stacktree.analysis import Rules, analyze
from stacktree.model.comparison import Comparison, Hang
from stacktree.model.ranks import Members
from stacktree.model.report import Confidence, RankClass, Report, Verdict
from stacktree.model.snapshot import Snapshot
from stacktree.model.states import State
from stacktree.model.tree import Location
from stacktree.util.words import fold_hosts, sentence, subject

_SUREST_FIRST = get_args(Confidence)
# How seldom chance alone may pick the same host each time.
_CHANCE_FOR: dict[Confidence, float] = {"high": 0.02, "medium": 0.25}


def hang_in(name: str, snapshot: Snapshot, rules: Rules) -> Hang:
    """Return what a comparison needs to know of the hang in one snapshot."""
    report = analyze(snapshot, rules)
    verdict = report.verdict
    suspects = [rank_class for rank_class in report.classes if rank_class.suspect]
    unranked = Members.union(rank_class.members for rank_class in suspects).unranked
    sites = _sites(suspects or report.classes)
    operation, number = _collective(report)
    step = report.progress.values[0].value if report.progress else None
    return Hang(
        name=name,
        taken=report.taken,
        status=verdict.status,
        kind=verdict.kind,
        confidence=verdict.confidence,
        step=step,
        site=sites[0] if sites else None,
        operation=operation,
        number=number,
        suspects=Members(verdict.suspects, unranked),
        hosts=frozenset(snapshot.job.machines(verdict.host_names)),
        job_hosts=frozenset(snapshot.job.machines(node.host for node in snapshot.nodes)),
        host_is_faulty=bool(verdict.exclude),
        identity=(verdict.processes, step, number, *sites) if _names_a_process(verdict) else name,
    )


def _sites(classes: Sequence[RankClass]) -> list[Location]:
    return [rank_class.site for rank_class in classes if rank_class.site]


def _names_a_process(verdict: Verdict) -> bool:
    """Return whether a suspect's host and pid are known. Only then can two snapshots be known to show one hang."""
    return any(process.host and process.pid for process in verdict.processes)


def _collective(report: Report) -> tuple[str, int | None]:
    """Return the name of the collective that ranks wait in, and its number if that is known."""
    if report.collectives:
        first = report.collectives[0]
        return first.operation, first.number
    waiting = [rank_class for rank_class in report.classes if rank_class.state is State.COLLECTIVE]
    if not waiting:
        return "", None
    largest = max(waiting, key=lambda rank_class: len(rank_class.members))
    return largest.label, None


def compare(given: Sequence[Hang]) -> Comparison:
    """Return what the hangs point at. A pattern counts if more than half of them show it."""
    hangs, remarks = _distinct_hangs(given)
    found = _find_pattern(hangs)
    return replace(found, hangs=tuple(given), evidence=(*found.evidence, *remarks))


def _find_pattern(hangs: list[Hang]) -> Comparison:
    total = len(hangs)
    if total < 2:
        return _cannot_tell("A comparison needs at least two different hangs.")
    at_one_line = _majority(hangs, _lines)
    on_one_host = _majority(hangs, lambda hang: hang.hosts)
    points_at_job = bool(at_one_line) and not _shared_hosts(at_one_line)
    job_fits_better = points_at_job and len(at_one_line) >= len(on_one_host)
    if _points_at_host(on_one_host) and not job_fits_better:
        return _the_host(on_one_host, total)
    if points_at_job:
        return _the_job(at_one_line, total)
    if at_one_line:
        return _line_and_host(at_one_line, total)
    return _nothing_in_common(hangs)


def _points_at_host(on_one_host: list[Hang]) -> bool:
    """Return whether hangs on one host point at it. If they share a line too, the host must show a fault."""
    if not on_one_host:
        return False
    return not _at_one_line(on_one_host) or _all_faulty(on_one_host)


def _distinct_hangs(given: Sequence[Hang]) -> tuple[list[Hang], list[str]]:
    """Return the hangs that count, and why the others do not."""
    hangs: dict[Hashable, Hang] = {}
    remarks = []
    for hang in given:
        if hang.status == "progressing":
            remarks.append(f"{hang.name} shows no hang, so it does not count.")
        elif hang.identity in hangs:
            remarks.append(f"{hang.name} shows the same hang as {hangs[hang.identity].name}, so it counts once.")
        else:
            hangs[hang.identity] = hang
    return list(hangs.values()), remarks


def _lines(hang: Hang) -> list[str]:
    """Return the hang's line, if it has one. The folder is left out: each run may have its own copy of the code."""
    return [f"{hang.site.place()} {hang.site.function}"] if hang.site else []


def _majority(hangs: list[Hang], features: Callable[[Hang], Iterable[str]]) -> list[Hang]:
    """Return the hangs that share the commonest feature, if they are several and more than half."""
    sharing = defaultdict(list)
    for hang in hangs:
        for feature in sorted(features(hang)):
            sharing[feature].append(hang)
    most = max(sharing.values(), key=len, default=[])
    is_majority = len(most) > 1 and 2 * len(most) > len(hangs)
    return most if is_majority else []


def _shared_hosts(hangs: list[Hang]) -> frozenset[str]:
    return frozenset.intersection(*(hang.hosts for hang in hangs))


def _at_one_line(hangs: list[Hang]) -> bool:
    return len(_majority(hangs, _lines)) == len(hangs)


def _all_faulty(hangs: list[Hang]) -> bool:
    return all(hang.host_is_faulty for hang in hangs)


def _the_job(hangs: list[Hang], total: int) -> Comparison:
    """Return the comparison that blames the code or the data, for hangs at one line."""
    line = _lines(hangs[0])[0]
    if _on_different_hosts(hangs):
        confidence = _confidence_in_job(hangs, total)
        evidence = [f"{_share(hangs, total)} at {line}, on different hosts."]
    else:
        confidence = "low"
        evidence = [f"{_share(hangs, total)} at {line}.", "In some hangs, the suspects' hosts are unknown."]
    next_step = f"Read {line}, and check what it waits for."
    if _same_step(hangs):
        evidence.append(f"Each of these hangs is at step {hangs[0].step:,}.")
        next_step = f"Check the batch of step {hangs[0].step:,}, and any code that runs only at that step."
    elif _same_collective(hangs):
        evidence.append(f"Each of these hangs is in collective #{hangs[0].number:,}.")
    if _same_ranks(hangs):
        evidence.append(sentence(f"each time the suspect is {subject(hangs[0].suspects)}"))
    return Comparison(
        hangs=(),
        cause="code-or-data",
        confidence=_lowest(confidence, hangs),
        summary="The hangs point at the code or the data, not at a host.",
        evidence=tuple(evidence),
        next_steps=(next_step,),
    )


def _with_hosts(hangs: list[Hang]) -> list[Hang]:
    return [hang for hang in hangs if hang.hosts]


def _on_different_hosts(hangs: list[Hang]) -> bool:
    with_hosts = _with_hosts(hangs)
    return len(with_hosts) > 1 and not _shared_hosts(with_hosts)


def _confidence_in_job(hangs: list[Hang], total: int) -> Confidence:
    """Return how surely hangs at one line, on different hosts, point at the job."""
    if len(hangs) < total:
        return "medium"
    same_moment = _same_step(hangs) or _same_collective(hangs)
    if same_moment or len(_with_hosts(hangs)) > 2:
        return "high"
    return "medium"


def _the_host(hangs: list[Hang], total: int) -> Comparison:
    """Return the comparison that blames a host, unless chance explains why the hangs share it."""
    hosts = fold_hosts(_shared_hosts(hangs))
    where = f"{_share(hangs, total)} on {hosts}"
    if _all_faulty(hangs):
        confidence: Confidence = "high"
        evidence = [f"{where}.", "Each of these hangs shows a fault of the host itself."]
    else:
        chance = _chance_of_one_host(hangs, total)
        if chance >= 1:
            return _cannot_tell(f"{where}. The job has so few hosts that this may be chance.")
        confidence = _confidence_for(chance)
        if all(hang.site for hang in hangs):
            where += ", at different lines"
        evidence = [f"{where}.", f"Chance alone would do that about {_odds(chance)}."]
        if _same_ranks(hangs):
            confidence = "medium" if confidence == "high" else "low"
            suspects = subject(hangs[0].suspects)
            evidence.append(f"But the suspect is always {suspects}. Its code or data may be the cause, not the host.")
    return Comparison(
        hangs=(),
        cause="host",
        confidence=_lowest(confidence, hangs),
        summary=f"The hangs point at {hosts}.",
        evidence=tuple(evidence),
        hosts=hosts,
        next_steps=(f"Run the job without {hosts}.", "Test the host with `stacktree check gpu`, and read its `dmesg`."),
    )


def _confidence_for(chance: float) -> Confidence:
    for confidence, highest_chance in _CHANCE_FOR.items():
        if chance <= highest_chance:
            return confidence
    return "low"


def _chance_of_one_host(hangs: list[Hang], total: int) -> float:
    """Return an upper bound on how often so many of the hangs would share a host, if it played no part."""
    shares = sorted(len(hang.hosts) / len(hang.job_hosts | hang.hosts) for hang in hangs)
    fewest_hosts = min(len(hang.hosts) for hang in hangs)
    return math.comb(total, len(hangs)) * fewest_hosts * math.prod(shares[1:])


def _odds(chance: float) -> str:
    return f"1 time in {round(1 / chance):,}" if chance <= 0.5 else "half of the time or more"


def _line_and_host(hangs: list[Hang], total: int) -> Comparison:
    hosts = fold_hosts(_shared_hosts(hangs))
    line = _lines(hangs[0])[0]
    return _cannot_tell(
        f"{_share(hangs, total)} at {line}, and on {hosts}. Either may be the cause.",
        f"Run the job without {hosts}. If it hangs at that line again, the host is not the cause.",
    )


def _nothing_in_common(hangs: list[Hang]) -> Comparison:
    all_located = all(hang.site and hang.hosts for hang in hangs)
    if all_located:
        return _cannot_tell(
            "The hangs share no line and no host. They may have different causes.",
            "Check what all hosts share: the file system, and the network (`stacktree check collectives`).",
        )
    return _cannot_tell(
        "The hangs share no known line or host. In some hangs, the line or the host is unknown.",
        "Run the job under `stacktree watch`. It saves the line and the host of the next hang.",
    )


def _cannot_tell(reason: str, *next_steps: str) -> Comparison:
    return Comparison(
        hangs=(),
        cause="unknown",
        confidence="low",
        summary="Cannot tell whether the job or a host is at fault.",
        evidence=(reason,),
        next_steps=next_steps,
    )


def _share(hangs: list[Hang], total: int) -> str:
    """Return `2 of the 3 hangs are`, `Both hangs are` or `All 3 hangs are`."""
    if len(hangs) < total:
        return f"{len(hangs)} of the {total} hangs are"
    return "Both hangs are" if total == 2 else f"All {total} hangs are"


def _same_step(hangs: list[Hang]) -> bool:
    return _known_and_equal(hang.step for hang in hangs)


def _same_collective(hangs: list[Hang]) -> bool:
    return _known_and_equal(hang.number for hang in hangs)


def _known_and_equal(numbers: Iterable[int | None]) -> bool:
    distinct = set(numbers)
    return len(distinct) == 1 and None not in distinct


def _same_ranks(hangs: list[Hang]) -> bool:
    first = hangs[0].suspects
    return bool(first.ranks) and all(hang.suspects == first for hang in hangs)


def _lowest(confidence: Confidence, hangs: list[Hang]) -> Confidence:
    """Return the lowest of these confidences. A comparison is no surer than the verdicts that it rests on."""
    of_verdicts = [hang.confidence for hang in hangs]
    return max([confidence, *of_verdicts], key=_SUREST_FIRST.index)
