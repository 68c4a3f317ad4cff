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
from stacktree.model.report import Confidence, Report
from stacktree.model.snapshot import Snapshot
from stacktree.model.states import State
from stacktree.util.words import fold_hosts, sentence, subject

_SUREST_FIRST = get_args(Confidence)
# How seldom chance alone may pick the same host each time.
_CHANCE_FOR: dict[Confidence, float] = {"high": 0.02, "medium": 0.25}


def hang_in(name: str, snapshot: Snapshot, rules: Rules) -> Hang:
    report = analyze(snapshot, rules)
    verdict = report.verdict
    suspects = [rank_class for rank_class in report.classes if rank_class.suspect]
    sites = [rank_class.site for rank_class in suspects or report.classes if rank_class.site]
    operation, number = _collective(report)
    step = report.progress.values[0].value if report.progress else None
    is_located = any(process.host and process.pid for process in verdict.processes)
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
        suspects=Members(verdict.suspects, Members.union(rank_class.members for rank_class in suspects).unranked),
        hosts=frozenset(snapshot.job.machines(verdict.host_names)),
        job_hosts=frozenset(snapshot.job.machines(node.host for node in snapshot.nodes)),
        host_is_faulty=bool(verdict.exclude),
        identity=(verdict.processes, step, number, *sites) if is_located else name,
    )


def _collective(report: Report) -> tuple[str, int | None]:
    if report.collectives:
        return report.collectives[0].operation, report.collectives[0].number
    waiting = [rank_class for rank_class in report.classes if rank_class.state is State.COLLECTIVE]
    largest = max(waiting, key=lambda rank_class: len(rank_class.members), default=None)
    return largest.label if largest else "", None


def compare(given: Sequence[Hang]) -> Comparison:
    """Return what the hangs point at. A pattern counts if more than half of them show it."""
    hangs, remarks = _distinct_hangs(given)
    at_one_line = _majority(hangs, _lines)
    on_one_host = _majority(hangs, lambda hang: hang.hosts)
    points_at_job = bool(at_one_line) and not _shared_hosts(at_one_line)
    points_at_host = bool(on_one_host) and (not _at_one_line(on_one_host) or _all_faulty(on_one_host))
    if len(hangs) < 2:
        found = _cannot_tell("There are fewer than two different hangs to compare.")
    elif points_at_host and (not points_at_job or len(on_one_host) > len(at_one_line)):
        found = _the_host(on_one_host, len(hangs))
    elif points_at_job:
        found = _the_job(at_one_line, len(hangs))
    elif at_one_line:
        found = _line_and_host(at_one_line, len(hangs))
    else:
        found = _nothing_in_common(hangs)
    return replace(found, hangs=tuple(given), evidence=(*found.evidence, *remarks))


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
    return most if len(most) > max(1, len(hangs) / 2) else []


def _shared_hosts(hangs: list[Hang]) -> frozenset[str]:
    return frozenset.intersection(*(hang.hosts for hang in hangs))


def _at_one_line(hangs: list[Hang]) -> bool:
    return len(_majority(hangs, _lines)) == len(hangs)


def _all_faulty(hangs: list[Hang]) -> bool:
    return all(hang.host_is_faulty for hang in hangs)


def _the_job(hangs: list[Hang], total: int) -> Comparison:
    line = _lines(hangs[0])[0]
    placed = [hang for hang in hangs if hang.hosts]
    same_step = _same(hang.step for hang in hangs)
    same_call = _same(hang.number for hang in hangs)
    confidence: Confidence = "medium"
    if len(placed) < 2 or _shared_hosts(placed):
        confidence = "low"
        evidence = [f"{_share(hangs, total)} at {line}.", "The suspects' hosts are not known for all of them."]
    else:
        evidence = [f"{_share(hangs, total)} at {line}, on different hosts."]
        if len(hangs) == total and (len(placed) > 2 or same_step or same_call):
            confidence = "high"
    step = f"Read {line}, and check what it waits for."
    if same_step:
        evidence.append(f"Each is at step {hangs[0].step:,}.")
        step = f"Check the batch of step {hangs[0].step:,}, and any code that runs only at that step."
    elif same_call:
        evidence.append(f"Each is in collective #{hangs[0].number:,}.")
    if _same_ranks(hangs):
        evidence.append(sentence(f"each time the suspect is {subject(hangs[0].suspects)}"))
    return Comparison(
        hangs=(),
        cause="code-or-data",
        confidence=_lowest(confidence, hangs),
        summary="The hangs point at the code or the data, not at a host.",
        evidence=tuple(evidence),
        next_steps=(step,),
    )


def _the_host(hangs: list[Hang], total: int) -> Comparison:
    hosts = fold_hosts(_shared_hosts(hangs))
    where = f"{_share(hangs, total)} on {hosts}"
    if _all_faulty(hangs):
        confidence: Confidence = "high"
        evidence = [f"{where}.", "Each shows a fault of the host itself."]
    else:
        chance = _chance_of_one_host(hangs, total)
        if chance >= 1:
            return _cannot_tell(f"{where}, but the job has too few other hosts for that to mean anything.")
        confidence = next((level for level, most in _CHANCE_FOR.items() if chance <= most), "low")
        evidence = [
            f"{where}, at different lines." if all(hang.site for hang in hangs) else f"{where}.",
            f"Chance alone would do that about {_odds(chance)}.",
        ]
        if _same_ranks(hangs):
            confidence = _SUREST_FIRST[min(_SUREST_FIRST.index(confidence) + 1, 2)]
            evidence.append(f"But the suspect is always {subject(hangs[0].suspects)}, whose own work may be the cause.")
    return Comparison(
        hangs=(),
        cause="host",
        confidence=_lowest(confidence, hangs),
        summary=f"The hangs point at {hosts}.",
        evidence=tuple(evidence),
        hosts=hosts,
        next_steps=(f"Run the job without {hosts}.", "Test the host with `stacktree check gpu`, and read its `dmesg`."),
    )


def _chance_of_one_host(hangs: list[Hang], total: int) -> float:
    """Return an upper bound on how often so many of the hangs would share a host, if it played no part."""
    shares = sorted(len(hang.hosts) / len(hang.job_hosts | hang.hosts) for hang in hangs)
    first = min(len(hang.hosts) for hang in hangs)
    return math.comb(total, len(hangs)) * first * math.prod(shares[1:])


def _odds(chance: float) -> str:
    return f"1 time in {round(1 / chance):,}" if chance <= 0.5 else "half of the time or more"


def _line_and_host(hangs: list[Hang], total: int) -> Comparison:
    hosts = fold_hosts(_shared_hosts(hangs))
    found = _cannot_tell(f"{_share(hangs, total)} at {_lines(hangs[0])[0]}, and on {hosts}. Either may be the cause.")
    return replace(
        found, next_steps=(f"Run the job without {hosts}. If it hangs at that line again, the host is cleared.",)
    )


def _nothing_in_common(hangs: list[Hang]) -> Comparison:
    if all(hang.site and hang.hosts for hang in hangs):
        found = _cannot_tell("The hangs share no line and no host. They may have different causes.")
        step = "Check what all hosts share: the file system, and the network (`stacktree check collectives`)."
    else:
        found = _cannot_tell("The hangs share no line and no host, but some do not show theirs.")
        step = "Run the job under `stacktree watch`, which saves both for the next hang."
    return replace(found, next_steps=(step,))


def _cannot_tell(reason: str) -> Comparison:
    summary = "Cannot tell whether the job or a host is at fault."
    return Comparison(hangs=(), cause="unknown", confidence="low", summary=summary, evidence=(reason,))


def _share(hangs: list[Hang], total: int) -> str:
    if len(hangs) < total:
        return f"{len(hangs)} of the {total} hangs are"
    return "Both hangs are" if total == 2 else f"All {total} hangs are"


def _same(numbers: Iterable[int | None]) -> bool:
    distinct = set(numbers)
    return len(distinct) == 1 and None not in distinct


def _same_ranks(hangs: list[Hang]) -> bool:
    return bool(hangs[0].suspects.ranks) and all(hang.suspects == hangs[0].suspects for hang in hangs)


def _lowest(confidence: Confidence, hangs: list[Hang]) -> Confidence:
    """A comparison is no surer than the verdicts that it rests on."""
    return max([confidence, *(hang.confidence for hang in hangs)], key=_SUREST_FIRST.index)
