"""The phrases that the screen, the picture and the page share."""

from __future__ import annotations

import re
from collections.abc import Sequence

from stacktree.model.ranks import Members
from stacktree.model.report import Problem, RankClass, Report, WaitEdge
from stacktree.model.tree import Location
from stacktree.render.safe import clip
from stacktree.util.words import count, subject

_QUALIFIER = re.compile(r"(\w+|<locals>)(\.|::)(?=.)")
_EASY_TO_COUNT = 8  # ranks


def who(members: Members, width: int = 40) -> str:
    """Return `rank 3`, `ranks 8-23 (16)` or `pid 12`."""
    text = clip(members.brief(width), 2 * width)
    if not members.ranks:
        return text or "nobody"
    if len(members.ranks) == 1:
        return f"rank {text}"
    if _needs_size(members, text):
        return f"ranks {text} ({len(members):,})"
    return f"ranks {text}"


def _needs_size(members: Members, text: str) -> bool:
    """Return whether a reader could not tell from `text` how many they are."""
    if members.unranked or len(members) <= _EASY_TO_COUNT:
        return False
    has_its_size = text.endswith(")")
    starts_at_zero = text == f"0-{len(members) - 1}"
    return not has_its_size and not starts_at_zero


def function(location: Location, width: int = 60) -> str:
    """Return the function's name. A long one loses its qualifiers, and so does a library's nested function."""
    name = location.function[:1000]
    if location.library:
        name = name.rpartition(".<locals>.")[2]
    while len(name) > width:
        qualifier = _QUALIFIER.match(name)
        if not qualifier:
            break
        name = name[qualifier.end() :]
    return name


def frame(location: Location) -> str:
    """Return `train.py:53 main`."""
    return f"{location.place()} {function(location)}".strip()


def label(rank_class: RankClass) -> str:
    text = clip(rank_class.label, 32)
    return f"{text} (suspect)" if rank_class.suspect else text


def scope(report: Report) -> list[str]:
    """Return the clauses of the first line: `job 4242, 512 of 512 ranks on 64 nodes;` and what moved."""
    # Without "attached to", the job's pid could be taken for the suspect's, which the headline has.
    name = f"attached to {report.job}" if report.attached_by_pid else report.job
    job = ", ".join(filter(None, (name, report.coverage)))
    window = report.verdict.window
    if job and window:
        return [f"{job};", window]
    return [job or window]


def headline(report: Report) -> str:
    return report.verdict.headline or report.verdict.summary


def problem(gap: Problem) -> str:
    """Return the reason, after the ranks and hosts that it does not name itself."""
    unnamed = gap.ranks and not gap.reason.endswith(f" {subject(gap.ranks)}.")
    ranks = who(Members(gap.ranks)) if unnamed else ""
    about = " on ".join(filter(None, (ranks, clip(gap.hosts, 60))))
    return f"{about}: {gap.reason}" if about else gap.reason


def other_classes(classes: Sequence[RankClass]) -> str:
    """Return `9,994 more classes, 12 of them suspect: ranks 6-9999 (9,994)`."""
    text = count(len(classes), "more class", "more classes")
    suspects = sum(rank_class.suspect for rank_class in classes)
    if suspects == len(classes):
        text += ", also suspect"
    elif suspects:
        text += f", {suspects:,} of them suspect"
    members = Members.union(rank_class.members for rank_class in classes)
    return f"{text}: {who(members, 24)}"


def tree_title(report: Report) -> str:
    """Return a title that tells every way in which the tree is less than the whole job."""
    options = report.options
    parts = ["Call tree by function" if options.by == "function" else "Call tree"]
    if options.sample:
        parts.append(f"sample {options.sample} of {report.sample_count}")
    elif report.sample_count > 1:
        parts.append(f"{report.sample_count} samples merged")
    if options.all_threads:
        parts.append("all threads")
    if options.ranks is not None:
        parts.append(f"only {who(Members(options.ranks))}")
    if options.focus:
        parts.append(f"only stacks that match {options.focus}")
    if options.hide:
        parts.append(f"without frames that match {options.hide}")
    return ", ".join(parts)


def timestamp(taken: str) -> str:
    """Return `2026-12-25 04:12:07 UTC` for `2026-12-25T04:12:07+00:00`."""
    return re.sub(r"(?<=\d)T(?=\d)", " ", taken, count=1).replace("+00:00", " UTC")


def waits_title(waits: Sequence[WaitEdge]) -> str:
    return "Who waits for whom, in a cycle" if any(wait.in_cycle for wait in waits) else "Who waits for whom"
