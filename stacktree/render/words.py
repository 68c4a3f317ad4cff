"""The phrases that the screen, the picture and the page share."""

from __future__ import annotations

import re
from collections.abc import Sequence

from stacktree.model.ranks import Members, RankSet
from stacktree.model.report import Problem, RankClass, Report, Wait
from stacktree.model.tree import Location
from stacktree.render.safe import clip
from stacktree.util.words import subject


def count(number: int, noun: str, plural: str = "") -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def who(members: Members, width: int = 40) -> str:
    """`rank 3`, `ranks 0-2,4 (4)`, `pid 12`"""
    text = clip(members.brief(width), 2 * width)
    if not members.ranks:
        return text or "nobody"
    if len(members.ranks) == 1:
        return f"rank {text}"
    evident = text.endswith(")") or members.unranked or len(members) <= 8 or text == f"0-{len(members) - 1}"
    return f"ranks {text}" if evident else f"ranks {text} ({len(members):,})"


def function(location: Location, width: int = 60) -> str:
    """A long name loses its qualifiers before anything else, as does a library's nested function."""
    name = location.function[:1000]
    name = name.rpartition(".<locals>.")[2] if location.library else name
    while len(name) > width and (qualifier := re.match(r"(\w+|<locals>)(\.|::)(?=.)", name)):
        name = name[qualifier.end() :]
    return name


def frame(location: Location) -> str:
    """`train.py:53 main`"""
    return f"{location.place()} {function(location)}".strip()


def label(rank_class: RankClass) -> str:
    return clip(rank_class.label, 32) + (" (suspect)" if rank_class.suspect else "")


def scope(report: Report) -> list[str]:
    """`job 4242, 512 of 512 ranks on 64 nodes;` and `nothing moved in 3 samples over 2 s`"""
    job, window = ", ".join(filter(None, (report.job, report.coverage))), report.verdict.window
    return [f"{job};", window] if job and window else [job or window]


def headline(report: Report) -> str:
    return report.verdict.headline or report.verdict.summary


def problem(gap: Problem) -> str:
    """Return the reason, after the ranks and hosts that it does not name itself."""
    unnamed = gap.ranks and not gap.reason.endswith(f" {subject(gap.ranks)}.")
    ranks = who(Members(gap.ranks)) if unnamed else ""
    about = " on ".join(filter(None, (ranks, clip(gap.hosts, 60))))
    return f"{about}: {gap.reason}" if about else gap.reason


def other_classes(classes: Sequence[RankClass]) -> str:
    """`9,994 more classes, 12 of them suspect: ranks 6-9999 (9,994)`"""
    suspects = sum(each.suspect for each in classes)
    share = "" if not suspects else ", suspect too" if suspects == len(classes) else f", {suspects:,} of them suspect"
    members = Members.union(each.members for each in classes)
    return f"{count(len(classes), 'more class', 'more classes')}{share}: {who(members, 24)}"


def tree_title(report: Report) -> str:
    """Says every way in which the tree is less than the whole job."""
    options = report.options
    merged = f"{report.sample_count} samples merged" if report.sample_count > 1 else ""
    parts = (
        "Call tree by function" if options.by == "function" else "Call tree",
        f"sample {options.sample} of {report.sample_count}" if options.sample else merged,
        "all threads" if options.all_threads else "",
        f"only {who(Members(options.ranks))}" if isinstance(options.ranks, RankSet) else "",
        f"only stacks that match {options.focus}" if options.focus else "",
        f"without frames that match {options.hide}" if options.hide else "",
    )
    return ", ".join(filter(None, parts))


def moment(taken: str) -> str:
    """`2026-12-25 04:12:07 UTC` for `2026-12-25T04:12:07+00:00`"""
    return re.sub(r"(?<=\d)T(?=\d)", " ", taken, count=1).replace("+00:00", " UTC")


def waits_title(waits: Sequence[Wait]) -> str:
    return "Who waits for whom, in a cycle" if any(wait.in_cycle for wait in waits) else "Who waits for whom"


def is_sentence(step: str) -> bool:
    """Otherwise the next step is a command, or ends in one."""
    return not is_command(step) and step.endswith(".")


def is_command(step: str) -> bool:
    """Otherwise the next step starts as a sentence does."""
    return not re.match(r"[A-Z][a-z]*[ ,:]", step)
